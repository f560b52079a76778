"""What the run tells the training program, and what it hears of that program's progress."""

import contextlib
import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from fairseq_caps import files
from fairseq_caps.experiment.spec.flags import Flags
from fairseq_caps.experiment.spec.recipe import Pretrained


class Plan(BaseModel):
    model: Pretrained
    name: str  # of the model, without a path
    base: Path  # the run's copy of it
    data: Path
    flags: Flags
    seed: int
    tokens_per_update: int
    weights: str
    average: int
    ranks: int
    on_gpus: bool
    is_under_torchrun: bool
    checkpoints: Path
    out: Path  # the trained model's folder

    @property
    def summary(self) -> Path:
        """The last file that the program writes."""
        return self.checkpoints / ".summary.json"

    @property
    def progress_file(self) -> Path:
        return self.checkpoints / ".progress.json"

    def report_progress(self, entry: dict[str, Any], updates: int) -> None:
        print(json.dumps(entry))
        status = f"update {entry['step']:,}/{updates:,}, loss {entry['train']:.2f}"
        files.write_json(self.progress_file, [entry["step"] / updates, status])

    def progress(self) -> tuple[float, str] | None:
        """Give the share that is done, and a line on it; None before the first figures."""
        with contextlib.suppress(FileNotFoundError):
            share, status = json.loads(self.progress_file.read_bytes())
            return share, status
        return None

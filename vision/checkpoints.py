"""Checkpoints: tensors and plain values only, so that opening one runs no code."""

import dataclasses
import io
import os
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

import torch

from fairseq_caps import files
from fairseq_caps.errors import UsageError, check_format_version
from fairseq_caps.vision.formats import failing_as
from fairseq_caps.vision.networks import KINDS, Network
from fairseq_caps.vision.presets import TASKS
from fairseq_caps.vision.settings import Settings

FORMAT = "fairseq-caps vision"
FORMAT_VERSION = 2
# The settings that version 2 added, as they were in every training of version 1.
_BEFORE_VERSION_2 = {
    "optimizer": "adam",
    "weight_decay": 0.0,
    "ema_decay": 0.0,
    "cpu_precision": "fp32",
    "began_in_version_1": True,
}
BEST, LAST = "best.pt", "last.pt"


class Validation(TypedDict):
    step: int
    epoch: float
    lr: float
    training_loss: float  # the mean since the validation before
    images: int
    errors: int
    error_percent: float


def accuracy_percent(validation: Validation) -> float:
    return 100 * (validation["images"] - validation["errors"]) / validation["images"]


@dataclass
class Progress:
    step: int = 0
    seconds: float = 0.0
    loss_sum: float = 0.0  # since the last validation
    history: list[Validation] = dataclasses.field(default_factory=list)

    @property
    def best(self) -> Validation | None:
        """The validation with the fewest errors, and the latest of them if several tie."""
        return min(reversed(self.history), key=lambda entry: entry["errors"], default=None)

    def describe_shortfall(self, stop_at: float | None) -> str | None:
        """Say so if the best accuracy is short of `stop_at`: comparisons rest on reaching it."""
        accuracy = accuracy_percent(self.best) if self.best else 0
        if stop_at is None or accuracy >= stop_at:
            return None
        return f"reached {accuracy:.2f}% on validation, short of its --stop-at {stop_at:g}"


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    settings: Settings
    progress: Progress
    network: Network  # on the CPU, in evaluation mode; the moving average, if there is one
    optimizer: dict[str, Any] | None
    trained_weights: dict[str, Any] | None  # those that the optimiser moves, if not the network's


def load_model(path: str | os.PathLike[str]) -> Network:
    """Load a checkpoint's model, or a run folder's best, on the CPU and in evaluation mode."""
    return load(Path(path)).network


def save(
    path: Path,
    settings: Settings,
    progress: Progress,
    network: Network,
    optimizer: torch.optim.Optimizer | None = None,
    trained: Network | None = None,
) -> None:
    state = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "settings": dataclasses.asdict(settings),
        "progress": dataclasses.asdict(progress),
        "weights": dict(network.state_dict()),
        "optimizer": optimizer.state_dict() if optimizer else None,
        "trained_weights": dict(trained.state_dict()) if trained else None,
    }
    # torch's own writer would turn a full disk into an error that names neither it nor the file.
    buffer = io.BytesIO()
    torch.save(state, buffer)
    files.write_bytes(path, buffer.getvalue())


def load(path: Path) -> Checkpoint:
    if path.is_dir():
        if not (path / BEST).is_file():
            hint = f"; it has not validated yet, but you can name {path / LAST}"
            raise UsageError(f"{path} holds no {BEST}{hint if (path / LAST).is_file() else ''}")
        path /= BEST
    if not path.exists():
        raise UsageError(f"{path}: no such checkpoint or run folder")
    fault = f"{path} is truncated, damaged or not a checkpoint of {FORMAT}"
    with open(path, "rb") as file, failing_as(fault):
        if zipfile.ZipFile(file).testzip():  # torch itself does not notice flipped bits
            raise UsageError(fault)
        file.seek(0)
        state = torch.load(file, map_location="cpu", weights_only=True)
    if not isinstance(state, dict) or state.get("format") != FORMAT:
        raise UsageError(f"{path} is not a checkpoint of {FORMAT}")
    check_format_version(path, state.get("format_version"), FORMAT_VERSION)
    try:
        if state["format_version"] == 1:
            state |= {"settings": state["settings"] | _BEFORE_VERSION_2, "trained_weights": None}
        settings, progress = Settings(**state["settings"]), Progress(**state["progress"])
        if settings.task in TASKS:
            with torch.random.fork_rng(devices=[]):  # leave the caller's random numbers alone
                network = KINDS[settings.model](**settings.network)
            network.load_state_dict(state["weights"])
            to_resume = state["optimizer"], state["trained_weights"]
            return Checkpoint(path, settings, progress, network.eval(), *to_resume)
    except (KeyError, TypeError, ValueError, RuntimeError):
        raise UsageError(f"{path} is damaged: its settings and weights do not fit") from None
    raise UsageError(f"{path} is for the task {settings.task}; upgrade fairseq-caps")

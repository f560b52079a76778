"""One system with one seed, and its files. A stage is finished when its last file exists."""

import contextlib
import dataclasses
import re
from dataclasses import dataclass
from pathlib import Path

from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.spec import length
from fairseq_caps.experiment.spec.config import ResolvedConfig
from fairseq_caps.experiment.spec.flags import Flags
from fairseq_caps.experiment.store.records import Decoding, Launch, Losses, Summary

LOSSES = "loss.json"
SCORES = "scores"  # by the recipe's command, one number a line
AFTERWARDS = "afterwards"
LAST, BEST = "checkpoint_last.pt", "checkpoint_best.pt"

# As fairseq names its checkpoints, and as it and we name one that is being written.
_CHECKPOINT = re.compile(
    r"\.?checkpoint(\d+|_\d+_\d+|_last|_best|\.best_\w+_[\d.]+)\.pt(\.tmp|\.partial)?"
)
# In the order of their removal: the text vouches for those before it, and the record names it.
_OUTPUTS = (SCORES, "scores.log", LOSSES, "loss.log", "txt", "json", "log")


def own_checkpoints(folder: Path, pattern: str = "checkpoint*.pt") -> list[Path]:
    """Not a user's checkpoint_last.pt.bak or checkpoint_good.pt, nor fairseq's crash.pt."""
    return sorted(path for path in folder.glob(pattern) if _CHECKPOINT.fullmatch(path.name))


def log_of_rank(log: Path, rank: int) -> Path:
    return log.with_suffix(f".rank{rank}.log") if rank else log


@dataclass(frozen=True)
class Training:
    root: Path  # the run folder
    config: ResolvedConfig = dataclasses.field(compare=False, repr=False)
    system: str
    seed: int
    is_start: bool = False  # the baseline's first training, on which a recipe grafts
    afterwards: str | None = None  # the name of a later decoding, whose translations are meant

    def __str__(self) -> str:
        return f"{'the start of ' * self.is_start}{self.system} seed {self.seed}"

    @property
    def flags(self) -> Flags:
        return self.config.flags_of(self.system, start=self.is_start)

    @property
    def start(self) -> "Training | None":
        """The trained baseline that this goes on from, if the recipe grafts."""
        if self.config.recipe.graft is None or self.is_start:
            return None
        return dataclasses.replace(self, system=self.config.recipe.baseline, is_start=True)

    @property
    def grafted_onto(self) -> "Training | None":
        """The start, unless this is the baseline, which goes on from it without blocks."""
        return self.start if self.config.is_grafted(self.system) else None

    @property
    def is_extendable(self) -> bool:
        return not (self.is_start or length.obstacle(self.flags))

    @property
    def folder(self) -> Path:
        group = "start" if self.is_start else f"systems/{self.system}"
        return self.root / group / f"seed{self.seed}"

    @property
    def checkpoints(self) -> Path:
        return self.folder / "checkpoints"

    @property
    def log(self) -> Path:
        return self.folder / "train.log"

    @property
    def logs_of_other_ranks(self) -> list[Path]:
        return list(self.folder.glob("train.rank*.log"))

    @property
    def launch_file(self) -> Path:
        return self.folder / "launch.json"

    @property
    def summary_file(self) -> Path:
        return self.folder / "training.json"

    @property
    def model(self) -> Path:
        return self.folder / "model.pt"

    @property
    def resume_file(self) -> Path:
        """The one checkpoint that a finished training keeps, to be made longer."""
        return self.folder / "resume.pt"

    @property
    def grafted(self) -> Path:
        """The trained baseline with this system's blocks, until the training is finished."""
        return self.folder / "grafted.pt"

    @property
    def inspection(self) -> Path:
        return self.folder / "inspection"

    @property
    def translations(self) -> Path:
        if self.afterwards:
            return self.root / AFTERWARDS / self.afterwards / self.folder.relative_to(self.root)
        return self.folder / "translations"

    def output(self, set_name: str, suffix: str = "txt") -> Path:
        """A set's translation (txt), record (json), fairseq's output (log) or loss.json."""
        return self.translations / f"{set_name}.{suffix}"

    @property
    def trained(self) -> bool:
        return self.summary_file.exists()

    @property
    def diverged(self) -> bool:
        """Such a training is finished. It has no model, and its translations are empty."""
        return self.trained and self.summary().diverged

    @property
    def started(self) -> bool:
        return self.trained or bool(own_checkpoints(self.checkpoints))

    def has_translated(self, *set_names: str) -> bool:
        return self.trained and all(self.output(name).exists() for name in set_names)

    def translated_sets(self) -> list[str]:
        texts = self.translations.glob("*.txt")
        return sorted(path.stem for path in texts if path.with_suffix(".json").exists())

    def tested_sets(self, valid: str | None) -> set[str]:
        """Those whose scores can be known, from the run or from a later decoding."""
        return {name for one in (self, *self._later()) for name in one.translated_sets()} - {valid}

    def _later(self) -> list["Training"]:
        folders = self.root.glob(f"{AFTERWARDS}/*/")
        return [dataclasses.replace(self, afterwards=path.name) for path in folders]

    def launch(self) -> Launch:
        return Launch.read(self.launch_file)

    def summary(self) -> Summary:
        return Summary.read(self.summary_file)

    def decoding(self, set_name: str) -> Decoding:
        return Decoding.read(self.output(set_name, "json"))

    def is_scored(self, *set_names: str) -> bool:
        """Whether these sets are translated and, if the recipe has a command, scored by it."""
        due = set_names if self.config.recipe.score.command else ()
        return self.has_translated(*set_names) and self.has_external_scores(*due)

    def has_external_scores(self, *set_names: str) -> bool:
        return all(self.output(name, SCORES).exists() for name in set_names)

    def has_losses(self, *set_names: str) -> bool:
        return all(self.output(name, LOSSES).exists() for name in set_names)

    def losses(self, set_name: str) -> list[tuple[float, int]]:
        return Losses.read(self.output(set_name, LOSSES)).sentences

    def decode_flags(self, valid: str) -> Flags:
        """The recipe's, with the length penalty that was chosen for this on the validation set."""
        decode = self.config.recipe.decode
        if not decode.length_penalties:
            return decode.flags
        if not self.has_translated(valid):
            raise UsageError(f"{self} has no length penalty yet; let the run translate {valid}")
        return {**decode.flags, "--lenpen": (str(self.decoding(valid).length_penalty),)}

    def remove_translations(self) -> None:
        """With all that was made of them. Each has a record, unlike a file of the user's."""
        for name in self.translated_sets():
            for suffix in _OUTPUTS:
                self.output(name, suffix).unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            self.translations.rmdir()

    def clear_earlier_attempt(self) -> None:
        """Nothing of another attempt, or of a --reuse cut short, may pass for the next one's."""
        for one in (self, *self._later()):
            one.remove_translations()
        if self.log.exists():
            self.log.replace(self.log.with_suffix(".abandoned.log"))
        for path in self.logs_of_other_ranks:
            path.unlink()

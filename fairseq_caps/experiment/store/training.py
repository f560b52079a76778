"""One system with one seed, and its files. A stage is finished when its last file exists."""

import contextlib
import dataclasses
import re
from dataclasses import dataclass
from pathlib import Path

from fairseq_caps import files
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.spec import settings
from fairseq_caps.experiment.spec.config import ResolvedConfig
from fairseq_caps.experiment.spec.flags import Flags
from fairseq_caps.experiment.spec.recipe import Recipe
from fairseq_caps.experiment.spec.settings import Settings
from fairseq_caps.experiment.store import records
from fairseq_caps.experiment.store.records import FORMAT_VERSION
from fairseq_caps.records import read_json, read_versioned

LOSSES = "loss.json"
SCORES = "scores"  # by the external metric, one number a line
AFTERWARDS = "afterwards"  # the folder of the extra evaluations
RATES = "rates"  # the folder of the trainings that try out learning rates
LAST, BEST = "checkpoint_last.pt", "checkpoint_best.pt"

# The names of checkpoints, and of those that are still being written.
_CHECKPOINT = re.compile(
    r"\.?checkpoint(\d+|_\d+_\d+|_last|_best|\.best_\w+_[\d.]+)\.pt(\.tmp|\.partial)?"
)
_TRAINER_CHECKPOINT = re.compile(r"checkpoint-(\d+)")  # a folder, from transformers' Trainer
# In the order of their removal, so that what an interruption leaves is still consistent.
_OUTPUTS = (SCORES, "scores.log", LOSSES, "loss.log", "txt", "json", "log")


def list_checkpoints(folder: Path, pattern: str = "checkpoint*.pt") -> list[Path]:
    """List those that a training wrote, and not a user's checkpoint_good.pt or crash.pt."""
    return sorted(path for path in folder.glob(pattern) if _CHECKPOINT.fullmatch(path.name))


def list_trainer_checkpoints(folder: Path) -> dict[int, Path]:
    """List those of a pretrained model by their number of updates, the earliest first."""
    matches = filter(None, (_TRAINER_CHECKPOINT.fullmatch(path.name) for path in folder.glob("*")))
    return dict(sorted((int(match[1]), folder / match[0]) for match in matches))


def remove_checkpoints(folder: Path) -> None:
    """Delete what a training wrote into the folder. Keep the user's files."""
    for path in [*list_checkpoints(folder, "*"), folder / "crash.pt"]:
        path.unlink(missing_ok=True)
    for path in list_trainer_checkpoints(folder).values():
        files.remove(path)


def origin_in(root: Path, recipe: Recipe) -> Path | None:
    """Give the path of a run's copy of the model that its recipe starts from, if it names one."""
    if recipe.origin is None:
        return None
    return root / "start" / ("pretrained" if recipe.model else "model.pt")


def log_of_rank(log: Path, rank: int) -> Path:
    return log.with_suffix(f".rank{rank}.log") if rank else log


@dataclass(frozen=True)
class Training:
    root: Path  # the run folder
    config: ResolvedConfig = dataclasses.field(compare=False, repr=False)
    system: str
    seed: int
    is_start: bool = False  # the baseline's first training, onto which a recipe grafts
    evaluation: str | None = None  # the NAME of a `decode`, to use afterwards/NAME's translations
    trial_rate: str | None = None  # the learning rate that this training only tries out

    def __post_init__(self) -> None:
        if self.trial_rate:
            object.__setattr__(self, "config", self.config.with_rate(self.system, self.trial_rate))

    def __str__(self) -> str:
        if self.trial_rate:
            return f"{self.system} at --lr {self.trial_rate}"
        name = f"{self.system} seed {self.seed}"
        return f"the start of {name}" if self.is_start else name

    @property
    def flags(self) -> Flags:
        return self.config.flags_of(self.system, start=self.is_start)

    @property
    def start(self) -> "Training | None":
        """The trained baseline from which this training starts, if the recipe grafts."""
        if not self.config.recipe.trains_start or self.is_start:
            return None
        baseline = self.config.recipe.baseline
        return dataclasses.replace(self, system=baseline, is_start=True, trial_rate=None)

    @property
    def start_model(self) -> Path | None:
        """The weights from which it starts: its seed's start, or the recipe's own model."""
        return self.start.model if self.start else origin_in(self.root, self.config.recipe)

    @property
    def grafted_onto(self) -> Path | None:
        """Those weights, unless this is the baseline, which trains on without mergers."""
        return self.start_model if self.config.is_grafted(self.system) else None

    # Its files

    @property
    def folder(self) -> Path:
        if self.trial_rate:
            return self.root / RATES / self.system / f"lr-{self.trial_rate}"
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
    def settings_file(self) -> Path:
        return self.folder / "settings.json"

    @property
    def launch_file(self) -> Path:
        return self.folder / "launch.json"

    @property
    def summary_file(self) -> Path:
        return self.folder / "training.json"

    @property
    def model(self) -> Path:
        """A file for fairseq, and a folder for a pretrained model."""
        return self.folder / ("model" if self.config.recipe.model else "model.pt")

    @property
    def resume_file(self) -> Path:
        """The one checkpoint that a finished training keeps, so that it can be extended."""
        return self.folder / "resume.pt"

    @property
    def grafted(self) -> Path:
        """The trained baseline with this system's mergers. It goes when the training finishes."""
        return self.folder / "grafted.pt"

    @property
    def inspection(self) -> Path:
        return self.folder / "inspection"

    @property
    def translations(self) -> Path:
        if self.evaluation:
            return self.root / AFTERWARDS / self.evaluation / self.folder.relative_to(self.root)
        return self.folder / "translations"

    def output(self, set_name: str, suffix: str = "txt") -> Path:
        """Give the path of a set's translation, or of a file beside it."""
        return self.translations / f"{set_name}.{suffix}"

    # How far it has come

    @property
    def started(self) -> bool:
        """It has finished, or saved a checkpoint. This has nothing to do with a graft's `start`."""
        return self.trained or self.has_checkpoint

    @property
    def has_checkpoint(self) -> bool:
        folder = self.checkpoints
        return bool(list_checkpoints(folder) or list_trainer_checkpoints(folder))

    @property
    def trained(self) -> bool:
        return self.summary_file.exists()

    @property
    def diverged(self) -> bool:
        """A training that diverged is finished. It has no model, and its translations are empty."""
        return self.trained and self.summary().diverged

    def has_translated(self, *set_names: str) -> bool:
        return self.trained and all(self.output(name).exists() for name in set_names)

    def has_losses(self, *set_names: str) -> bool:
        return all(self.output(name, LOSSES).exists() for name in set_names)

    def has_external_scores(self, *set_names: str) -> bool:
        return all(self.output(name, SCORES).exists() for name in set_names)

    def is_scored(self, *set_names: str) -> bool:
        """Tell whether these sets are translated, and scored by the external metric if any."""
        if self.config.recipe.score.command and not self.has_external_scores(*set_names):
            return False
        return self.has_translated(*set_names)

    def translated_sets(self) -> list[str]:
        """List the sets by name. A user's own text file has no record beside it."""
        texts = self.translations.glob("*.txt")
        return sorted(path.stem for path in texts if path.with_suffix(".json").exists())

    def tested_sets(self, valid: str | None) -> set[str]:
        """List the test sets that it has translated, in the run or in an extra evaluation."""
        names = {name for view in self._evaluations() for name in view.translated_sets()}
        return names - {valid}

    def _evaluations(self) -> list["Training"]:
        """Give this training as the run sees it, and as each extra evaluation does."""
        folders = self.root.glob(f"{AFTERWARDS}/*/")
        return [self, *(dataclasses.replace(self, evaluation=path.name) for path in folders)]

    # Its records

    def launch(self) -> records.Launch:
        return read_json(self.launch_file, records.Launch)

    def summary(self) -> records.Summary:
        return read_json(self.summary_file, records.Summary)

    def decoding(self, set_name: str) -> records.Decoding:
        return read_json(self.output(set_name, "json"), records.Decoding)

    def losses(self, set_name: str) -> list[tuple[float, int]]:
        path = self.output(set_name, LOSSES)
        return read_versioned(path, records.Losses, FORMAT_VERSION).sentences

    def record_settings(self) -> None:
        """Store the settings that its weights depend on. launch.json must name its plugins."""
        record = records.TrainingSettings(format_version=FORMAT_VERSION, settings=self._settings())
        record.write(self.settings_file)

    def recorded_settings(self) -> Settings:
        """Read those settings. For an earlier release's training, derive them from run.json."""
        if not self.settings_file.exists():
            return self._settings()
        return read_versioned(self.settings_file, records.TrainingSettings, FORMAT_VERSION).settings

    def _settings(self) -> Settings:
        plugins = self.launch().plugins
        return settings.of_training(self.config, self.system, plugins, start=self.is_start)

    def length_penalty(self, valid: str) -> float | None:
        """Read the penalty that was chosen on the validation set, if the recipe lists some."""
        if not self.config.recipe.decode.length_penalties:
            return None
        if not self.has_translated(valid):
            raise UsageError(f"{self} has no length penalty yet; let the run translate {valid}")
        return self.decoding(valid).length_penalty

    def tuned_decode_flags(self, valid: str) -> Flags:
        """Give the recipe's decoding flags, with this training's length penalty."""
        search, penalty = self.config.recipe.decode.flags, self.length_penalty(valid)
        return search if penalty is None else {**search, "--lenpen": (str(penalty),)}

    # Removing its results

    def remove_translations(self) -> None:
        """Delete translations, with their scores and logs. Keep the user's files."""
        for name in self.translated_sets():
            for suffix in _OUTPUTS:
                self.output(name, suffix).unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            self.translations.rmdir()

    def clear_earlier_attempt(self) -> None:
        """Delete what an earlier attempt left, so that it cannot pass for the next one's."""
        for view in self._evaluations():
            view.remove_translations()
        if self.log.exists():
            self.log.replace(self.log.with_suffix(".abandoned.log"))
        for path in self.logs_of_other_ranks:
            path.unlink()

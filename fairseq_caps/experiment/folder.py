"""The run folder: where things are in it, and its record. docs/run.md describes the format.

Nothing in it depends on where it is. A stage is finished when its last file exists.
"""

import dataclasses
import json
import platform
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import fairseq_caps
from fairseq_caps import files
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment import flags, recipe
from fairseq_caps.experiment.flags import Flags
from fairseq_caps.experiment.hardware import Batch
from fairseq_caps.experiment.recipe import Recipe

FORMAT_VERSION = 1
RECORD = "run.json"
DATA = "data"


@dataclass(frozen=True)
class Setup:
    """All that decides a run's results, but for the text of its corpus."""

    recipe: Recipe
    extra_flags: Flags  # those after `--`
    batch: Batch

    def shared_flags(self, *, start: bool = False) -> Flags:
        """With `start`, those of the training that a graft starts from."""
        given = self.recipe.train_flags
        if self.recipe.graft_flags and not start:
            # Whichever of the two [graft] counts in, the start's length must not cap it.
            given = {k: v for k, v in given.items() if k not in ("--max-update", "--max-epoch")}
            given |= self.recipe.graft_flags
        fitted: Flags = {
            "--max-tokens": (str(self.batch.max_tokens),),
            "--update-freq": (str(self.batch.update_freq),),
            **({"--fp16": ()} if self.batch.fp16 else {}),
        }
        return {**given, **self.extra_flags, **fitted}

    def flags_of(self, system: str, *, start: bool = False) -> Flags:
        grafted = self.recipe.graft_flags is not None and system != self.recipe.baseline
        kept: Flags = {"--caps-keep-out-proj": ()} if grafted else {}
        return {**self.shared_flags(start=start), **self.recipe.systems[system], **kept}

    def start_of(self, training: "Training") -> "Training | None":
        """The trained baseline that `training` goes on from, if the recipe grafts."""
        if self.recipe.graft_flags is None or training.is_start:
            return None
        return Training(training.root, self.recipe.baseline, training.seed, is_start=True)

    def starts_of(self, trainings: "list[Training]") -> "list[Training]":
        return list(dict.fromkeys(filter(None, map(self.start_of, trainings))))


@dataclass(frozen=True)
class Training:
    """One system with one seed."""

    root: Path
    system: str
    seed: int
    is_start: bool = False  # the baseline's first training, on which a recipe grafts

    def __str__(self) -> str:
        return f"{'the start of ' * self.is_start}{self.system} seed {self.seed}"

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
    def launch(self) -> Path:
        """The hardware and versions that it was started with."""
        return self.folder / "launch.json"

    @property
    def model(self) -> Path:
        return self.folder / "model.pt"

    @property
    def grafted(self) -> Path:
        """The trained baseline with this system's blocks, until the training is finished."""
        return self.folder / "grafted.pt"

    @property
    def inspection(self) -> Path:
        return self.folder / "inspection"

    @property
    def summary(self) -> Path:
        return self.folder / "training.json"

    @property
    def translations(self) -> Path:
        return self.folder / "translations"

    def output(self, set_name: str, suffix: str = "txt") -> Path:
        """A set's translation (txt), its speed (json), or fairseq's output (log)."""
        return self.translations / f"{set_name}.{suffix}"

    @property
    def trained(self) -> bool:
        return self.summary.exists()

    @property
    def started(self) -> bool:
        return self.trained or any(self.checkpoints.glob("*.pt"))

    def has(self, *set_names: str) -> bool:
        return self.trained and all(self.output(name).exists() for name in set_names)

    def translated_sets(self) -> list[str]:
        return sorted(path.stem for path in self.translations.glob("*.txt"))


@dataclass(frozen=True)
class Run:
    """A run folder's record."""

    root: Path
    setup: Setup
    trainings: list[Training]  # those last asked for, and all that were ever started
    fingerprint: str | None  # of the prepared data; None until there is some
    valid: str | None  # the validation set's name

    @classmethod
    def open(cls, root: Path) -> "Run":
        path = root / RECORD
        if not path.is_file():
            raise UsageError(f"{root} is not a folder of fairseq-caps run: it has no {RECORD}")
        stored = read_json(path)
        try:
            if stored["format_version"] > FORMAT_VERSION:
                raise UsageError(
                    f"{root} has format version {stored['format_version']}, and this fairseq-caps "
                    f"reads up to {FORMAT_VERSION}; upgrade fairseq-caps"
                )
            setup = Setup(
                recipe.from_table(stored["recipe"], stored["recipe_name"], str(path)),
                flags.parse(stored["extra_flags"], str(path), {}),
                Batch(**stored["batch"]),
            )
            trainings = [Training(root, one["system"], one["seed"]) for one in stored["trainings"]]
            return cls(root, setup, trainings, stored["data_fingerprint"], stored["valid"])
        except (KeyError, TypeError):
            raise UsageError(f"{path} is damaged, or was not written by fairseq-caps") from None

    def save(self) -> None:
        record = {
            "format_version": FORMAT_VERSION,
            "versions": versions(),
            "recipe_name": self.setup.recipe.name,
            "recipe": self.setup.recipe.table,
            "extra_flags": flags.words(self.setup.extra_flags),
            "batch": dataclasses.asdict(self.setup.batch),
            "data_fingerprint": self.fingerprint,
            "valid": self.valid,
            "trainings": [{"system": one.system, "seed": one.seed} for one in self.trainings],
        }
        files.write_json(self.root / RECORD, record)

    @property
    def starts(self) -> list[Training]:
        """All that are on the disk, whichever seeds were last asked for."""
        if self.setup.recipe.graft_flags is None:
            return []
        seeds = (path.name.removeprefix("seed") for path in self.root.glob("start/seed*"))
        numbers = sorted(int(seed) for seed in seeds if seed.isdecimal())
        return [Training(self.root, self.setup.recipe.baseline, n, is_start=True) for n in numbers]

    @property
    def started(self) -> list[Training]:
        return [training for training in (*self.starts, *self.trainings) if training.started]

    def finished(self, system: str | None, seed: int | None) -> list[Training]:
        """The trained models that match. There is at least one."""
        trained = [one for group in self.by_system().values() for one in group if one.trained]
        if not trained:
            raise UsageError(f"{self.root} has no finished model yet")
        found = [
            one for one in trained if system in (None, one.system) and seed in (None, one.seed)
        ]
        if not found:
            raise UsageError(
                f"{self.root} has no such model; it has {', '.join(map(str, trained))}"
            )
        return found

    def by_system(self) -> dict[str, list[Training]]:
        """In the recipe's order, and by seed."""
        ordered = sorted(self.trainings, key=lambda training: training.seed)
        groups = {
            name: [training for training in ordered if training.system == name]
            for name in self.setup.recipe.systems
        }
        return {name: group for name, group in groups.items() if group}


def check_ours(root: Path) -> None:
    """Refuse a folder that holds someone's other files."""
    if root.exists() and not root.is_dir():
        raise UsageError(f"--out {root} is a file")
    if root.is_dir() and not (root / RECORD).exists():
        leftovers = {".lock", f".{RECORD}{files.PARTIAL}"}
        if any(entry.name not in leftovers for entry in root.iterdir()):
            raise UsageError(f"{root} is not empty and is not a run folder; give another --out")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError:
        raise UsageError(f"{path} is damaged: it is not JSON") from None


def versions() -> dict[str, str]:
    found = {"fairseq-caps": fairseq_caps.__version__, "python": platform.python_version()}
    for name in ("torch", "fairseq", "fairseq-fixed", "sacrebleu"):
        for distribution in metadata.distributions(name=name):
            found.setdefault(name, distribution.version)
    return found

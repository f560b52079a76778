"""The run folder and its record. docs/run.md describes the format.

Nothing in it depends on where it is.
"""

import math
from dataclasses import dataclass
from pathlib import Path

from fairseq_caps import files
from fairseq_caps.corpora import EvalSet, Prepared
from fairseq_caps.corpora.settings import RULES
from fairseq_caps.errors import UsageError, check_format_version
from fairseq_caps.experiment.spec import flags
from fairseq_caps.experiment.spec.config import RAW_TEXT_DEFAULTS, ResolvedConfig
from fairseq_caps.experiment.spec.recipe import Recipe
from fairseq_caps.experiment.store import records
from fairseq_caps.experiment.store.training import Training

FORMAT_VERSION = 1
RECORD = "run.json"
DATA = "data"

Groups = dict[str, list[Training]]  # by system


@dataclass(frozen=True)
class Run:
    root: Path
    config: ResolvedConfig
    # Those last asked for and, once the run is stored, all that were ever started.
    systems_and_seeds: list[tuple[str, int]]
    fingerprint: str | None = None  # of the prepared data; None until there is some
    valid: str | None = None  # the validation set's name
    text_rules: int = RULES  # by which its data is prepared, should it be lost
    extensions: tuple[records.Extension, ...] = ()
    command_folder: Path | None = None  # where [score] command starts
    afterwards: str | None = None  # if it stands for a later decoding of the run

    @classmethod
    def open(cls, root: Path) -> "Run":
        if not (path := root / RECORD).is_file():
            raise UsageError(f"{root} is not a folder of fairseq-caps run: it has no {RECORD}")
        check_format_version(root, records.Versioned.read(path).format_version, FORMAT_VERSION)
        stored = records.RunRecord.read(path)
        recipe = Recipe.from_table(stored.recipe, stored.recipe_name, str(path))
        if stored.defaults < RAW_TEXT_DEFAULTS:
            recipe = recipe.with_defaults(moses=True, paired_seeds=False)
        extra = flags.parse(stored.extra_flags, str(path), {})
        config = ResolvedConfig(recipe, extra, stored.batch, stored.plugins, stored.defaults)
        trainings = [(one.system, one.seed) for one in stored.trainings]
        data = stored.data_fingerprint, stored.valid, stored.text_rules
        home = Path(stored.command_folder) if stored.command_folder else None
        return cls(root.absolute(), config, trainings, *data, tuple(stored.extensions), home)

    @classmethod
    def begun_in(cls, root: Path) -> "Run | None":
        """The folder's run, if it has a checkpoint, and so settings that it must keep."""
        run = cls.open(root) if (root / RECORD).is_file() else None
        return run if run and run.started() else None

    def save(self) -> None:
        records.RunRecord(
            format_version=FORMAT_VERSION,
            versions=records.installed_versions(),
            recipe_name=self.recipe.name,
            recipe=self.recipe.table,
            extra_flags=flags.words(self.config.extra_flags),
            batch=self.config.batch,
            data_fingerprint=self.fingerprint,
            valid=self.valid,
            trainings=[records.SystemAndSeed(system=t.system, seed=t.seed) for t in self.trainings],
            plugins=self.config.plugins,
            text_rules=self.text_rules,
            extensions=list(self.extensions),
            defaults=self.config.defaults,
            command_folder=str(self.command_folder) if self.command_folder else None,
        ).write(self.root / RECORD)

    @property
    def recipe(self) -> Recipe:
        return self.config.recipe

    @property
    def trainings(self) -> list[Training]:
        return [
            Training(self.root, self.config, system, seed, afterwards=self.afterwards)
            for system, seed in self.systems_and_seeds
        ]

    @property
    def starts(self) -> list[Training]:
        """Those that `trainings` go on from."""
        return list(dict.fromkeys(one.start for one in self.trainings if one.start))

    @property
    def starts_and_trainings(self) -> list[Training]:
        return [*self.starts, *self.trainings]

    def starts_on_disk(self) -> list[Training]:
        """Whichever seeds were last asked for."""
        folders = self.root.glob("start/seed*") if self.recipe.graft else ()
        names = (path.name.removeprefix("seed") for path in folders)
        seeds = sorted(int(name) for name in names if name.isdecimal())
        return [Training(self.root, self.config, self.recipe.baseline, s, True) for s in seeds]

    def started(self) -> list[Training]:
        return [one for one in (*self.starts_on_disk(), *self.trainings) if one.started]

    def plugins_in_use(self) -> set[str]:
        return {name for one in self.started() for name in one.launch().plugins}

    def by_system(self) -> Groups:
        """In the recipe's order, and by seed."""
        ordered = sorted(self.trainings, key=lambda training: training.seed)
        groups = {name: [t for t in ordered if t.system == name] for name in self.recipe.systems}
        return {name: group for name, group in groups.items() if group}

    def scored_on(self, *set_names: str) -> Groups:
        """`by_system`, with only the trainings that have translated and scored these sets."""
        groups = self.by_system().items()
        done = {name: [t for t in group if t.is_scored(*set_names)] for name, group in groups}
        return {name: group for name, group in done.items() if group}

    def trained(self) -> list[Training]:
        return [one for group in self.by_system().values() for one in group if one.trained]

    def find_trained(self, system: str | None = None, seed: int | None = None) -> list[Training]:
        """The trained models that match. There is at least one."""
        if not (trained := [one for one in self.trained() if not one.diverged]):
            raise UsageError(f"{self.root} has no finished model yet")
        found = [t for t in trained if system in (None, t.system) and seed in (None, t.seed)]
        if not found:
            raise UsageError(
                f"{self.root} has no such model; it has {', '.join(map(str, trained))}"
            )
        return found

    def choose(self, system: str | None = None, seed: int | None = None) -> Training:
        """Of the trained models that match, the one with the lowest validation loss."""

        def loss(training: Training) -> float:
            value = training.summary().valid_loss
            return math.inf if value is None else value

        best = min(self.find_trained(system, seed), key=loss)
        if not best.model.is_file():
            raise UsageError(f"{best.model} is missing")
        return best

    def test_sets(self, data: Prepared) -> list[EvalSet]:
        """Those on which the systems are compared."""
        return [data.valid] if self.config.is_validation_only(data.valid.name) else [*data.tests]

    def open_data(self) -> Prepared:
        data = Prepared(self.root / DATA)
        if self.fingerprint not in (None, data.fingerprint):
            raise UsageError(
                f"{data.folder} is not the data on which this run's models were trained"
            )
        return data


def check_ours(root: Path) -> None:
    """Refuse a folder that holds someone's other files."""
    files.refuse_file(root, "--out")
    if root.is_dir() and not (root / RECORD).exists():
        leftovers = {".lock", f".{RECORD}{files.PARTIAL}"}
        if any(entry.name not in leftovers for entry in root.iterdir()):
            raise UsageError(f"{root} is not empty and is not a run folder; give another --out")

"""The run folder and its record. docs/run.md describes the format.

Nothing in the folder depends on where it is.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from fairseq_caps import files
from fairseq_caps.corpora import EvalSet, Prepared
from fairseq_caps.corpora.settings import PREPROCESSING_VERSION
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.spec import flags
from fairseq_caps.experiment.spec.config import RAW_TEXT_DEFAULTS, ResolvedConfig
from fairseq_caps.experiment.spec.recipe import TUNING_SEED, Recipe
from fairseq_caps.experiment.store import records
from fairseq_caps.experiment.store.training import Training
from fairseq_caps.records import read_versioned

RECORD = "run.json"
DATA = "data"

Groups = dict[str, list[Training]]  # by system


@dataclass(frozen=True)
class Run:
    """A view of a run folder: a configuration and some trainings. Only `save` stores it."""

    root: Path
    config: ResolvedConfig
    # Those last asked for and, once the run is stored, all that were ever started.
    systems_and_seeds: list[tuple[str, int]]
    fingerprint: str | None = None  # of the prepared data; None until there is some
    valid: str | None = None  # the validation set's name
    # Lost data is prepared again by this. It is `text_rules` in run.json, `rules` in the manifest.
    preprocessing_version: int = PREPROCESSING_VERSION
    extensions: tuple[records.Extension, ...] = ()
    command_folder: Path | None = None  # where [score] command starts
    evaluation: str | None = None  # the NAME of a `decode`, to use afterwards/NAME's translations

    @classmethod
    def open(cls, root: Path) -> "Run":
        if not (path := root / RECORD).is_file():
            raise UsageError(f"{root} is not a folder of fairseq-caps run: it has no {RECORD}")
        stored = read_versioned(path, records.RunRecord, records.FORMAT_VERSION)
        recipe = Recipe.from_table(stored.recipe, stored.recipe_name, str(path))
        if stored.defaults < RAW_TEXT_DEFAULTS:
            recipe = recipe.with_defaults(moses=True, paired_seeds=False)
        extra_flags = flags.parse(stored.extra_flags, str(path), {})
        config = ResolvedConfig(
            *(recipe, extra_flags, stored.batch, stored.plugins, stored.defaults),
            origin=stored.origin,
            architecture=flags.parse(stored.architecture, str(path), {}),
            rates=stored.rates,
        )
        return cls(
            root.absolute(),
            config,
            [(training.system, training.seed) for training in stored.trainings],
            fingerprint=stored.data_fingerprint,
            valid=stored.valid,
            preprocessing_version=stored.text_rules,
            extensions=tuple(stored.extensions),
            command_folder=Path(stored.command_folder) if stored.command_folder else None,
        )

    @classmethod
    def open_if_started(cls, root: Path) -> "Run | None":
        """Open the folder's run if it has a checkpoint, and so settings that it must keep."""
        run = cls.open(root) if (root / RECORD).is_file() else None
        return run if run and run.started() else None

    def save(self) -> None:
        records.RunRecord(
            format_version=records.FORMAT_VERSION,
            versions=records.installed_versions(),
            recipe_name=self.recipe.name,
            recipe=self.recipe.table,
            extra_flags=flags.words(self.config.extra_flags),
            batch=self.config.batch,
            data_fingerprint=self.fingerprint,
            valid=self.valid,
            trainings=[records.SystemAndSeed(system=t.system, seed=t.seed) for t in self.trainings],
            plugins=self.config.plugins,
            text_rules=self.preprocessing_version,
            extensions=list(self.extensions),
            defaults=self.config.defaults,
            command_folder=str(self.command_folder) if self.command_folder else None,
            origin=self.config.origin,
            architecture=flags.words(self.config.architecture),
            rates=self.config.rates,
        ).write(self.root / RECORD)

    @property
    def recipe(self) -> Recipe:
        return self.config.recipe

    @property
    def trainings(self) -> list[Training]:
        return [
            Training(self.root, self.config, system, seed, evaluation=self.evaluation)
            for system, seed in self.systems_and_seeds
        ]

    @property
    def starts(self) -> list[Training]:
        """The baselines from which the others start, if the recipe grafts."""
        starts = (training.start for training in (*self.trials, *self.trainings))
        return list(dict.fromkeys(filter(None, starts)))

    @property
    def trials(self) -> list[Training]:
        """The trainings that choose a learning rate, for each system that still needs one."""
        systems = dict.fromkeys(system for system, _ in self.systems_and_seeds)
        return self.trials_of(system for system in systems if system not in self.config.rates)

    def trials_of(self, systems: Iterable[str]) -> list[Training]:
        return [
            Training(self.root, self.config, system, TUNING_SEED, trial_rate=str(rate))
            for system in filter(self.recipe.is_tuned, systems)
            for rate in sorted(self.recipe.train.learning_rates)
        ]

    @property
    def all_trainings(self) -> list[Training]:
        """List the starts, the trials and the tested trainings, in the order that they need."""
        return [*self.starts, *self.trials, *self.trainings]

    def starts_on_disk(self) -> list[Training]:
        """List all starts in the folder, whichever seeds were last asked for."""
        folders = self.root.glob("start/seed*") if self.recipe.trains_start else ()
        names = (path.name.removeprefix("seed") for path in folders)
        seeds = sorted(int(name) for name in names if name.isdecimal())
        baseline = self.recipe.baseline
        return [Training(self.root, self.config, baseline, seed, is_start=True) for seed in seeds]

    def started(self) -> list[Training]:
        on_disk = [*self.starts_on_disk(), *self.trials_of(self.recipe.systems), *self.trainings]
        return [training for training in on_disk if training.started]

    def by_system(self) -> Groups:
        """Group the trainings in the recipe's order of systems, and sort each group by seed."""
        ordered = sorted(self.trainings, key=lambda training: training.seed)
        groups = {name: [t for t in ordered if t.system == name] for name in self.recipe.systems}
        return {name: group for name, group in groups.items() if group}

    def scored_on(self, *set_names: str) -> Groups:
        """Group by system the trainings that have translated and scored these sets."""
        groups = self.by_system().items()
        done = {name: [t for t in group if t.is_scored(*set_names)] for name, group in groups}
        return {name: group for name, group in done.items() if group}

    def trained(self) -> list[Training]:
        return [t for group in self.by_system().values() for t in group if t.trained]

    def find_trained(self, system: str | None = None, seed: int | None = None) -> list[Training]:
        """List the trained models that match, or raise an error if there is none."""
        if not (trained := [training for training in self.trained() if not training.diverged]):
            raise UsageError(f"{self.root} has no finished model yet")
        matches = [t for t in trained if system in (None, t.system) and seed in (None, t.seed)]
        if not matches:
            raise UsageError(
                f"{self.root} has no such model; it has {', '.join(map(str, trained))}"
            )
        return matches

    def best_model(self, system: str | None = None, seed: int | None = None) -> Training:
        """Choose, of the trained models that match, the one with the lowest validation loss."""

        def loss(training: Training) -> float:
            value = training.summary().valid_loss
            return math.inf if value is None else value

        best = min(self.find_trained(system, seed), key=loss)
        if not best.model.exists():
            raise UsageError(f"{best.model} is missing")
        return best

    def test_sets(self, data: Prepared) -> list[EvalSet]:
        """List the sets on which the systems are compared."""
        return [data.valid] if self.config.is_validation_only(data.valid.name) else [*data.tests]

    def open_data(self) -> Prepared:
        data = Prepared(self.root / DATA)
        if self.fingerprint not in (None, data.fingerprint):
            raise UsageError(
                f"{data.folder} is not the data on which this run's models were trained"
            )
        return data


def check_is_run_folder_or_empty(root: Path) -> None:
    files.refuse_file(root, "--out")
    if root.is_dir() and not (root / RECORD).exists():
        leftovers = {".lock", f".{RECORD}{files.PARTIAL}"}
        if any(entry.name not in leftovers for entry in root.iterdir()):
            raise UsageError(f"{root} is not empty and is not a run folder; give another --out")

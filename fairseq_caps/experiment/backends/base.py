"""The seam between the runner and a toolkit that trains and translates.

A back end checks a configuration, trains resumably, and loads a model. It alone builds the
toolkit's commands and reads its logs and checkpoints.
"""

import abc
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fairseq_caps.corpora import Prepared
from fairseq_caps.corpora.prepared import settings_of
from fairseq_caps.corpora.settings import Settings
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.launch.hardware import Slot
from fairseq_caps.experiment.launch.jobs import Job
from fairseq_caps.experiment.spec.config import ResolvedConfig
from fairseq_caps.experiment.spec.flags import Flags
from fairseq_caps.experiment.spec.recipe import Pretrained
from fairseq_caps.experiment.store import origin
from fairseq_caps.experiment.store.records import Summary
from fairseq_caps.experiment.store.run import Run
from fairseq_caps.experiment.store.training import Training
from fairseq_caps.inspection.stored import Inspection


class SavedModel(NamedTuple):
    """A model of a run, or an exported one."""

    weights: Path
    vocabulary: Path  # the folder with its dictionaries and subword model, or its pretrained model
    preprocessing: Settings
    pretrained: Pretrained | None = None

    @classmethod
    def of(cls, training: Training, data: Prepared) -> "SavedModel":
        pretrained = training.config.recipe.model
        vocabulary = training.start_model if pretrained and training.start_model else data.folder
        return cls(training.model, vocabulary, settings_of(data), pretrained)


class Hypothesis(NamedTuple):
    text: str
    is_cut: bool  # whether it ends only because it reached the limit of its length


class Prediction(NamedTuple):
    """The translations of one line."""

    hypotheses: list[Hypothesis]  # best first
    in_pieces: bool  # whether the line was too long for the model, and was translated in pieces


class SearchLog(NamedTuple):
    """Where a search writes its details, in the toolkit's own format."""

    path: Path
    references: Sequence[str]  # shown beside the translations; the search never sees them


class NoLossError(UsageError):
    """A model can translate a set, but cannot give its loss."""


class Model(abc.ABC):
    """A loaded model with its search. Raw text goes in, and plain text comes out."""

    beam: int
    max_source_length: int  # in subwords
    search_seconds: float  # how long the last search took, without splitting and joining text

    @abc.abstractmethod
    def predict(
        self,
        lines: Sequence[str],
        *,
        nbest: int = 1,
        length_penalty: float | None = None,
        log: SearchLog | None = None,
    ) -> list[Prediction]:
        """Translate each line. An empty line stays empty. `length_penalty` overrides the flags."""

    @abc.abstractmethod
    def predict_by_penalty(
        self, lines: Sequence[str], length_penalties: Sequence[float], log: SearchLog
    ) -> dict[float, list[Prediction]]:
        """Give what `predict` would with each of these penalties, if possible from one search."""

    @abc.abstractmethod
    def loss(self, pairs: Sequence[tuple[str, str]]) -> list[tuple[float, int]]:
        """Give the bits and tokens of each target. Both are 0 for a pair that is too long.

        A model that can give no loss raises `NoLossError`.
        """

    @abc.abstractmethod
    def reseed(self) -> None:
        """Restart the random numbers, so that a sampled set does not depend on earlier ones."""


class Trial(NamedTuple):
    """What a few timed updates and translations of a system predict for a whole training."""

    updates: int
    seconds_per_update: float
    starting_seconds: float  # before the first update
    training_seconds: float  # for all the updates, with validating and saving
    loading_seconds: float  # before the first translation
    translating_seconds: float  # for each token of a reference
    scoring_seconds: float  # likewise
    is_extendable: bool  # whether it will keep a checkpoint
    checkpoint_bytes: int
    model_bytes: int
    least_free_gpu_bytes: int | None


class Backend(abc.ABC):
    # Checking. Each method raises a UsageError for what would otherwise fail hours later.

    @abc.abstractmethod
    def check(self, run: Run, slot: Slot, earlier: Sequence[Run]) -> None:
        """Check the flags of every system. `earlier` are runs whose trainings this one keeps."""

    @abc.abstractmethod
    def check_decoding(self, search: Flags, where: str) -> None:
        """Check decoding flags as far as that needs no model. `where` names them in errors."""

    @abc.abstractmethod
    def check_data(self, run: Run, data: Prepared) -> None:
        """Check that the sentences fit the models, and say what becomes of those that do not."""

    # The model that a recipe starts from

    @abc.abstractmethod
    def identify(self, source: origin.Source) -> str:
        """Say which model this is, in words that change whenever its content does."""

    def architecture_of(self, checkpoint: Path) -> Flags:
        """Give the flags that build the checkpoint's architecture, if training needs any."""
        return {}

    @abc.abstractmethod
    def copy_origin(self, source: origin.Source, target: Path) -> None:
        """Store the model in a run folder."""

    # Training

    @abc.abstractmethod
    def train(self, training: Training, job: Job) -> Summary:
        """Train from the last intact checkpoint to the end, and write `training.model`.

        It must call `jobs.record_launch` before its first update, also on resuming, and keep its
        checkpoints in `training.checkpoints` under names that `has_checkpoint` knows. Divergence
        is no error: it sets `diverged`. The runner stores the summary.
        """

    # Training longer, which a back end need not offer

    def why_not_extendable(self, training: Training, longer: ResolvedConfig) -> str | None:
        """Say why resuming under `longer` would not equal an unbroken training, if it would not."""
        return "its trainings keep no checkpoint"

    def can_stop_sooner(self, training: Training, shorter: ResolvedConfig) -> bool:
        """Tell whether an unfinished training can still end as one started under `shorter`."""
        return False

    def prepare_extension(self, training: Training) -> None:
        """Put back the checkpoints from which `train` will resume a training that is extended."""
        raise NotImplementedError("no training of this back end is extendable")

    # Using a trained model

    @abc.abstractmethod
    def load(self, saved: SavedModel, search: Flags, *, cpu: bool = False) -> Model:
        """Load a model, onto a GPU if there is one and `cpu` is not set."""

    @abc.abstractmethod
    def export(self, saved: SavedModel, folder: Path) -> None:
        """Copy what translating needs, without a training's state or the paths of this machine."""

    @abc.abstractmethod
    def why_not_inspectable(self, training: Training) -> str | None:
        """Say why a model has no routing to inspect, in words that follow its name."""

    @abc.abstractmethod
    def inspect(
        self,
        saved: SavedModel,
        data: Prepared,
        sentence: str | None,
        cpu: bool,
        show: Callable[[float], None],
    ) -> Inspection:
        """Measure the routing on the validation set, and `show` the share that is done."""

    # Planning

    @abc.abstractmethod
    def shell_commands(
        self, training: Training, job: Job, port: int, splits: dict[str, str]
    ) -> Iterator[str]:
        """Give the lines of --dry-run. `splits` maps set names to splits, validation first."""

    @abc.abstractmethod
    def time_training(self, training: Training, job: Job, data: Prepared, scratch: Path) -> Trial:
        """Time a few updates in `scratch`, which has the run folder's data and plugins."""

    @abc.abstractmethod
    def updates_made(self, training: Training) -> int:
        """Tell roughly how far a training has come."""

    def gpu_bytes_if_small(self, train_flags: Flags, vocabulary: int) -> int | None:
        """Bound a training's GPU memory, if its model is so small that it leaves a GPU idle."""
        return None

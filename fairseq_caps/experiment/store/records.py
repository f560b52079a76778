"""The JSON files of a run folder. A field with a default is absent from some stored ones."""

import platform
from importlib import metadata
from pathlib import Path
from typing import Any, Literal, TypeVar

import pydantic

import fairseq_caps
from fairseq_caps import files
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.spec.batch import Batch
from fairseq_caps.experiment.spec.config import Plugins

Curve = list[tuple[int, float]]  # by update
Versions = dict[str, str]
_Record = TypeVar("_Record", bound="Record")


class Record(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="allow")  # a later release may add fields

    @classmethod
    def read(cls: type[_Record], path: Path) -> _Record:
        try:
            return cls.model_validate_json(path.read_bytes())
        except pydantic.ValidationError:
            raise UsageError(f"{path} is damaged, or was not written by fairseq-caps") from None

    def write(self, path: Path) -> None:
        files.write_json(path, self.model_dump())


class Versioned(Record):
    format_version: Any


class SystemAndSeed(Record):
    system: str
    seed: int


class Extension(Record):
    """A length at which the run stood before it was made longer."""

    length: str  # its flags
    tested: bool  # whether a test set had been translated
    folder: str  # that holds the results of then, from the run folder


class RunRecord(Versioned):
    """run.json"""

    versions: Versions
    recipe_name: str
    recipe: dict[str, Any]  # as it was written
    extra_flags: list[str]
    batch: Batch
    data_fingerprint: str | None
    valid: str | None
    trainings: list[SystemAndSeed]
    plugins: Plugins = {}
    text_rules: int = 1
    extensions: list[Extension] = []
    defaults: int = 1
    command_folder: str | None = None


class Launch(Record):
    """launch.json: what a training was started on."""

    ranks: int
    max_tokens: int  # the latest
    max_tokens_by_update: list[tuple[int, int]] = []  # each, with the updates made before it
    hardware: str
    precision: str | None = None
    versions: list[Versions]  # several, if it was resumed under others
    plugins: Plugins = {}
    control: str | None = None  # that its merger names; a report never imports a plugin to ask

    def sizes_before(self, updates: int) -> list[tuple[int, int]]:
        """The part of `max_tokens_by_update` that a checkpoint at so many updates holds."""
        sizes = self.max_tokens_by_update or [(0, self.max_tokens)]
        return [(after, size) for after, size in sizes if after < updates]


class Summary(Record):
    """training.json, which marks a training as finished."""

    updates: int
    averaged_updates: list[int]
    checkpoints_kept: bool
    out_of_memory_steps: int
    sentences_too_long: int
    parameters: int | None
    tokens_per_second: float | None
    valid_loss: float | None
    train_curve: Curve
    valid_curve: Curve
    entropy_curves: dict[str, Curve] = {}  # by position
    resume_name: str | None = None  # what resume.pt was called among the checkpoints
    diverged: bool = False  # after `updates`; it then has no model
    reused: bool = False
    tested_before: bool = False  # in the run that it was taken from, so that this one is not blind


class Decoding(Record):
    """translations/SET.json"""

    sentences_per_second: float | None
    length_penalty: float | None = None  # if it was chosen from the recipe's list
    bleu_by_length_penalty: list[tuple[float, float]] = []  # on the validation set
    in_pieces: list[int] = []  # the lines, from 1, that were too long for the model
    cut: list[int] = []  # those whose translation reached the limit of its length


class Losses(Versioned):
    """translations/SET.loss.json"""

    format_version: Literal[1] = 1
    # The bits and the tokens of each one's first reference; none of either if it was too long.
    sentences: list[tuple[float, int]]


def installed_versions() -> Versions:
    found = {"fairseq-caps": fairseq_caps.__version__, "python": platform.python_version()}
    for name in ("torch", "fairseq", "fairseq-fixed", "sacrebleu"):
        for distribution in metadata.distributions(name=name):
            found.setdefault(name, distribution.version)
    return found

"""The JSON files of a run folder. A field with a default is absent from some stored ones."""

import platform
from importlib import metadata
from typing import Any

from pydantic import Field

import fairseq_caps
from fairseq_caps.experiment.spec.batch import Batch
from fairseq_caps.experiment.spec.config import Plugins
from fairseq_caps.experiment.spec.settings import Settings
from fairseq_caps.records import Record, Versioned

FORMAT_VERSION = 1  # of run.json, settings.json and SET.loss.json

Curve = list[tuple[int, float]]  # by update
Versions = dict[str, str]


class SystemAndSeed(Record):
    system: str
    seed: int


class Extension(Record):
    """A length at which the run stood before it was extended."""

    length: str  # its flags
    tested: bool  # whether a test set had been translated
    folder: str  # with the results at that length, relative to the run folder


class RunRecord(Versioned):
    """run.json: the recipe, and all else that the whole run depends on."""

    versions: Versions
    recipe_name: str
    recipe: dict[str, Any]  # as it was written
    extra_flags: list[str]
    batch: Batch
    data_fingerprint: str | None
    valid: str | None
    trainings: list[SystemAndSeed]
    plugins: Plugins = Field(default={})
    text_rules: int = 1
    extensions: list[Extension] = Field(default=[])
    defaults: int = 1
    command_folder: str | None = None
    origin: str | None = None
    architecture: list[str] = Field(default=[])
    rates: dict[str, str] = Field(default={})


class TrainingSettings(Versioned):
    """settings.json: what a training's weights depend on."""

    settings: Settings


class Launch(Record):
    """launch.json: the hardware and software on which a training was started."""

    ranks: int
    max_tokens: int  # the latest
    max_tokens_by_update: list[tuple[int, int]] = Field(
        default=[]
    )  # each, with the updates made before it
    hardware: str
    precision: str | None = None
    versions: list[Versions]  # several, if it was resumed under others
    plugins: Plugins = Field(default={})
    control: str | None = None  # that its merger names; a report never imports a plugin to ask

    def sizes_before(self, updates: int) -> list[tuple[int, int]]:
        """Give the part of `max_tokens_by_update` that a checkpoint at so many updates holds."""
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
    entropy_curves: dict[str, Curve] = Field(default={})  # by position
    resume_name: str | None = None  # what resume.pt was called among the checkpoints
    diverged: bool = False  # after `updates`; it then has no model
    reused: bool = False
    tested_before: bool = False  # in the run that it was taken from, so that this one is not blind


class Decoding(Record):
    """translations/SET.json: how a set was translated."""

    sentences_per_second: float | None
    length_penalty: float | None = None  # if it was chosen from the recipe's list
    bleu_by_length_penalty: list[tuple[float, float]] = Field(default=[])  # on the validation set
    in_pieces: list[int] = Field(default=[])  # the lines, from 1, that were too long for the model
    cut: list[int] = Field(default=[])  # those whose translation reached the limit of its length
    settings: Settings | None = None  # that the translation depends on


class Losses(Versioned):
    """translations/SET.loss.json: the loss of each sentence's first reference."""

    sentences: list[tuple[float, int]]  # bits and tokens; both are 0 for a pair that is too long


def installed_versions(*, pretrained: bool = False) -> Versions:
    versions = {"fairseq-caps": fairseq_caps.__version__, "python": platform.python_version()}
    toolkit = ("transformers", "accelerate", "peft") if pretrained else ("fairseq", "fairseq-fixed")
    for name in ("torch", *toolkit, "sacrebleu"):
        for distribution in metadata.distributions(name=name):
            versions.setdefault(name, distribution.version)
    return versions

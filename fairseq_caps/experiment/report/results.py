"""Every figure of a report. report.json has these fields, and each page is drawn from them."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, InstanceOf, PlainSerializer, field_serializer

from fairseq_caps.corpora.ceiling import Ceiling
from fairseq_caps.experiment.spec.config import Plugins
from fairseq_caps.experiment.spec.recipe import Published
from fairseq_caps.experiment.store.records import Extension, Launch, Summary, Versions
from fairseq_caps.inspection.stored import Inspection
from fairseq_caps.scoring import Comparison
from fairseq_caps.scoring.measure import Measure
from fairseq_caps.scoring.results import MetricResult

FORMAT_VERSION = 1

Kind = Literal["endpoint", "control", "size", "set", "all", "published", "afterwards"]


@dataclass
class SetComparison:
    """The systems compared on one test set, or on the mean of several."""

    kind: Kind
    sets: list[str]
    against: str | None  # None if nothing is tested
    scores: Comparison

    def to_dict(self) -> dict[str, Any]:
        fields = {"kind": self.kind, "sets": self.sets, "against": self.against}
        return fields | self.scores.to_dict()


class LossComparison(BaseModel):
    """The loss on one set, or the mean of several. The baseline is first."""

    sets: list[str]
    paired_seeds: bool
    too_long: int  # sentences that are left out
    systems: dict[str, MetricResult]

    @field_serializer("systems")
    def _rows(self, systems: dict[str, MetricResult]) -> list[dict[str, Any]]:
        return [
            {"name": name, "loss": float(np.mean(result.seeds)), "loss_sd": result.sd}
            | {"loss_seeds": list(result.seeds)}
            | {key: getattr(result, key) for key in ("delta", "ci", "p", "p_holm", "seed_variance")}
            for name, result in systems.items()
        ]


@dataclass(frozen=True)
class Inspected:
    system: str
    seed: int
    folder: str  # from the run folder
    inspection: Inspection

    def to_dict(self) -> dict[str, Any]:
        return {"system": self.system, "seed": self.seed, **self.inspection}


def is_untrained(summary: Summary) -> bool:
    """Tell whether this is a pretrained model as it came, and so the same under every seed."""
    return not (summary.updates or summary.diverged)


class TrainingResult(Summary, Launch):
    system: str
    seed: int
    translated: list[str]
    sentences_per_second: float | None  # on the validation set, the one that all translate
    length_penalty: float | None  # if it was chosen on the validation set
    in_pieces: dict[str, list[int]]  # by set, the lines that were too long for the model
    cut: dict[str, list[int]]  # likewise, those whose translation reached the limit of its length

    @property
    def name(self) -> str:
        return f"{self.system} seed {self.seed}"


class SystemSummary(BaseModel):
    """Means over a system's seeds."""

    name: str
    flags: str
    trained_seeds: list[int]
    tested_seeds: list[int]
    parameters: int | None
    parameters_added: int | None
    tokens_per_second: float | None
    sentences_per_second: float | None
    valid_loss: float | None
    valid_loss_sd: float | None
    valid_bleu: float | None
    valid_bleu_sd: float | None
    valid_score: float | None  # in the endpoint's metric
    valid_score_sd: float | None


class Scan(BaseModel):
    winner: str | None


class Output(BaseModel):
    system: str
    seed: int
    text: str


class Example(BaseModel):
    """A sentence on which a system differs much from the baseline."""

    system: str
    set: str
    line: int
    chrf_delta: float
    source: str
    reference: str
    outputs: list[Output]  # the baseline's, then the system's


class PublishedFigures(Published):
    not_comparable: str | None  # why, if they cannot stand beside this run's


class RateChoice(BaseModel):
    scores: dict[str, float]  # on the validation set, by learning rate
    diverged: list[str]
    chosen: str | None


class Origin(BaseModel):
    """The user's checkpoint or the pretrained model, from which every training starts."""

    name: str
    identity: str  # its checksum, or its revision on the hub
    is_pretrained: bool
    prefix: str | None


class RunSettings(BaseModel):
    train_flags: str
    graft_flags: str | None
    extra_flags: str
    decode_flags: str
    length_penalties: list[float]
    learning_rates: list[float]
    origin: Origin | None
    paired_seeds: bool
    tokens_per_update: int
    average: int
    weights: str
    score_command: str | None
    plugins: Plugins


class DataSummary(BaseModel):
    """Parts of the prepared data's manifest, and the ceilings under the run's protocol."""

    corpus: str
    settings: dict[str, Any]
    train: dict[str, Any]
    ceilings: list[Ceiling]
    in_training: dict[str, int]  # by set, the source sentences that the training text has too
    sentences: dict[str, int]


_flattened = PlainSerializer(lambda record: record.to_dict())
_Comparisons = list[Annotated[InstanceOf[SetComparison], _flattened]]


class LaterDecoding(BaseModel):
    """A decoding that was made afterwards, by `decode`. It has no part in the verdict."""

    name: str
    flags: str  # over the recipe's
    comparisons: _Comparisons
    warnings: list[str]


class Results(BaseModel):
    format_version: int = FORMAT_VERSION
    verdict: str = ""
    recipe: str
    description: str
    notes: list[str]
    planned: int
    unfinished: list[str]
    protocol: str
    endpoint: list[str]
    metric: str
    metric_title: str
    lower_is_better: bool
    valid_set: str | None
    test_sets: list[str]
    baseline: str | None
    scan: Scan | None
    systems: list[SystemSummary]
    comparisons: _Comparisons = []  # the endpoint's is first
    afterwards: list[LaterDecoding] = []
    extensions: list[Extension]
    losses: list[LossComparison] = []
    examples: list[Example] = []
    published: PublishedFigures | None
    trainings: list[TrainingResult]
    starts: list[TrainingResult]
    rates: dict[str, RateChoice]  # by system
    inspections: list[Annotated[InstanceOf[Inspected], _flattened]]
    settings: RunSettings
    data: DataSummary | None
    versions: Versions
    warnings: list[str] = []

    @property
    def measure(self) -> Measure:
        """The metric that decides."""
        return Measure(self.metric, self.metric_title, self.lower_is_better)

    @property
    def winner(self) -> str | None:
        return self.scan.winner if self.scan else None

    @property
    def pretrained(self) -> Origin | None:
        origin = self.settings.origin
        return origin if origin and origin.is_pretrained else None

    @property
    def untrained(self) -> set[str]:
        return {training.system for training in self.trainings if is_untrained(training)}

    @property
    def is_validation_only(self) -> bool:
        return self.endpoint == [self.valid_set]

    @property
    def endpoint_scores(self) -> Comparison | None:
        """None until a training has been scored on the test sets."""
        return self.comparisons[0].scores if self.comparisons else None

    @property
    def is_tested(self) -> bool:
        """Whether the baseline and another system have scores, so that there is a test."""
        return bool(self.comparisons and self.comparisons[0].against)

    def of_kind(self, *kinds: str) -> list[SetComparison]:
        return [comparison for comparison in self.comparisons if comparison.kind in kinds]

    def by_test_set(self) -> list[tuple[str, Comparison]]:
        """List the scores on each test set and then on the means, with short titles."""
        titled = [(single.sets[0], single.scores) for single in self.of_kind("set")]
        if self.endpoint_scores and (len(self.endpoint) > 1 or not titled):
            titled.append(("Endpoint" if titled else self.endpoint[0], self.endpoint_scores))
        return titled + [(f"Mean of {len(mean.sets)}", mean.scores) for mean in self.of_kind("all")]

    def inspections_by_system(self) -> dict[str, list[Inspected]]:
        by_system: dict[str, list[Inspected]] = {}
        for inspected in self.inspections:
            by_system.setdefault(inspected.system, []).append(inspected)
        return by_system

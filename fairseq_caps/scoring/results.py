"""What a comparison gives. Later releases may add fields, so read them by name."""

import json
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, field
from typing import Any

from fairseq_caps.display import latex
from fairseq_caps.display.tables import markdown, terminal
from fairseq_caps.scoring import metrics, options, tables
from fairseq_caps.scoring.measure import Measure, flat_name

FORMAT_VERSION = 1

# A system has these fields even where numbers are compared in place of translations.
_WITHOUT_TEXT = {
    **dict.fromkeys(["bleu", "bleu_sd", "chrf", "chrf_sd"]),
    **dict.fromkeys(["chrf_delta", "chrf_ci", "chrf_p", "chrf_p_holm"]),
    **dict.fromkeys(["bleu_seeds", "chrf_seeds"], ()),
}


@dataclass(frozen=True)
class Notice:
    """A reason to doubt a score. `code` is stable; `message` is for people."""

    code: str
    message: str
    advice: str = ""  # on a command's flags; if there is any, `message` ends with it

    @classmethod
    def with_advice(cls, code: str, finding: str, advice: str) -> "Notice":
        return cls(code, f"{finding}; {advice}", advice)

    @property
    def finding(self) -> str:
        """The message without the advice, for readers who have no such flags."""
        return self.message.removesuffix(f"; {self.advice}") if self.advice else self.message


@dataclass(frozen=True, kw_only=True)
class MetricResult:
    """One system in one metric. From `delta` on, the fields are None for the baseline."""

    mean: float  # over the seeds and the test sets
    seeds: tuple[float, ...]
    sd: float | None  # the sample standard deviation over seeds; None with one seed
    delta: float | None = None  # this system minus the baseline
    ci: tuple[float, float] | None = None  # the 95% interval of `delta`, not corrected
    p: float | None = None  # two-sided
    p_holm: float | None = None  # corrected over the systems compared
    seed_variance: bool | None = None  # whether `ci` and `p` count the choice of seeds
    detectable: float | None = None  # the smallest true difference that is found 80% of the time
    detectable_limit: float | None = None  # the same, with any number of seeds
    seeds_needed: int | None = None  # to find 0.5 points; None if that cannot be said


class _FlatFields(ABC):
    """A result whose JSON fields, such as `chrf_p`, can also be read as attributes."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]: ...

    def __getattr__(self, name: str) -> Any:
        # pickle and copy look for their special methods before the object has any fields.
        if name.startswith("_") or name not in (fields := self.to_dict()):
            raise AttributeError(f"{type(self).__name__} has no field {name!r}")
        return fields[name]


@dataclass(frozen=True, kw_only=True)
class SystemResult(_FlatFields):
    """One system's scores, and their tests against the baseline's.

    `bleu`, `delta`, `ci`, `p` and `p_holm` are BLEU's; `chrf`, `chrf_delta` and so on are chrF's.
    Where numbers are compared in place of translations, `score` is their mean, the fields without
    a prefix test them, and `bleu` and `chrf` are None.
    """

    name: str
    by_metric: dict[str, MetricResult] = field(hash=False)
    hyp_length: float | None  # BLEU's token counts: summed over test sets, averaged over seeds
    ref_length: float | None
    length_difference: float | None = None  # from the baseline's `hyp_length`, as a share of it

    @property
    def seed_count(self) -> int:
        return len(next(iter(self.by_metric.values())).seeds)

    @property
    def length_ratio(self) -> float | None:
        return (self.hyp_length or 0) / self.ref_length if self.ref_length else None

    @property
    def differs_in_length(self) -> bool:
        return abs(self.length_difference or 0) > options.MUCH_LONGER

    def to_dict(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"name": self.name}
        if metrics.DEFAULT not in self.by_metric:
            fields |= _flatten(metrics.DEFAULT, self.by_metric[metrics.EXTERNAL]) | _WITHOUT_TEXT
        for metric, result in self.by_metric.items():
            fields |= _flatten(metric, result)
        lengths = ("hyp_length", "ref_length", "length_difference")
        return fields | {name: getattr(self, name) for name in lengths}


def _flatten(metric: str, result: MetricResult) -> dict[str, Any]:
    return {flat_name(metric, name): value for name, value in asdict(result).items()}


@dataclass(frozen=True, kw_only=True)
class LengthBucket(_FlatFields):
    """The sentences whose source has `low` to `high` units. `bleu[name]` is a system's score.

    `delta[name]` is its difference from the baseline's and `ci[name]` the 95% interval of that,
    with prefixes as in `SystemResult`. Both are empty if the bucket is too small.
    """

    low: int
    high: int | None  # inclusive; None for the last, open bucket
    unit: str  # "words", or "characters" for a source written without spaces
    sentences: int
    by_metric: dict[str, dict[str, float]]  # and then by system
    # Likewise, without the baseline.
    intervals: dict[str, dict[str, tuple[float, float]]] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return f"{self.low}+" if self.high is None else f"{self.low}-{self.high}"

    @property
    def is_too_small(self) -> bool:
        return self.sentences < options.FEW_SENTENCES

    def differences(self, metric: str) -> dict[str, float]:
        """Return the difference from the baseline of each system that has an interval."""
        scores = self.by_metric[metric]
        baseline = next(iter(scores.values()))
        return {name: scores[name] - baseline for name in self.intervals.get(metric, {})}

    def to_dict(self) -> dict[str, Any]:
        fields = asdict(self)
        scores = fields.pop("by_metric")
        del fields["intervals"]
        fields |= dict.fromkeys(["bleu", "chrf", "chrf_delta", "chrf_ci"]) | scores
        for metric in scores:
            tests = {"delta": self.differences(metric), "ci": self.intervals.get(metric, {})}
            fields |= {flat_name(metric, name): values for name, values in tests.items()}
            if metrics.DEFAULT not in scores:
                fields |= tests
        return fields


@dataclass(frozen=True, kw_only=True)
class FrequencyBucket:
    """Word accuracy by system's name, over the words seen `low` to `high` times in training."""

    low: int
    high: int | None  # inclusive; None for the last, open bucket
    words: int  # in the reference
    f_measure: dict[str, float]  # in percent, as the mean over the seeds

    @property
    def label(self) -> str:
        if self.high is None:
            return f"{self.low}+"
        return f"{self.low}-{self.high}" if self.high > self.low else str(self.low)


@dataclass(frozen=True, kw_only=True)
class Comparison(_FlatFields):
    """Systems against a baseline, which comes first. `comparison["name"]` finds one."""

    systems: tuple[SystemResult, ...]
    protocol: str
    protocol_description: str
    # By metric. Where the test sets' signatures differ, each of them, joined by "; ".
    signatures: dict[str, str] = field(hash=False)
    metric: str  # the one that decides, and whose test the tables show
    metric_title: str
    lower_is_better: bool
    test: str
    resamples: int
    seed: int
    paired_seeds: bool
    test_sets: int
    sentences: int
    by_length: tuple[LengthBucket, ...]  # empty without a source; empty buckets are left out
    by_frequency: tuple[FrequencyBucket, ...] = ()  # empty without the training text
    warnings: tuple[Notice, ...]

    def __getitem__(self, name: str) -> SystemResult:
        return {system.name: system for system in self.systems}[name]

    def __str__(self) -> str:
        return self.format()

    @property
    def metrics(self) -> tuple[str, ...]:
        return tuple(self.signatures)

    def measure(self, metric: str | None = None) -> Measure:
        """Describe one of the metrics, by default the one that decides."""
        if metric is None or metric == self.metric:
            return Measure(self.metric, self.metric_title, self.lower_is_better)
        return Measure.of(metric)

    def results(self, metric: str | None = None) -> dict[str, MetricResult]:
        """Return each system's result in one of the metrics, by default the one that decides."""
        return {system.name: system.by_metric[metric or self.metric] for system in self.systems}

    def to_dict(self) -> dict[str, Any]:
        """Return what `--format json` prints."""
        fields = asdict(self)
        signatures = fields.pop("signatures")
        return fields | {
            "systems": tuple(system.to_dict() for system in self.systems),
            "by_length": tuple(bucket.to_dict() for bucket in self.by_length),
            "metrics": self.metrics,
            # BLEU's own replaces the first of these, and chrF's the second, if there is text.
            "signature": signatures[self.metric],
            "chrf_signature": None,
            **{flat_name(metric, "signature"): text for metric, text in signatures.items()},
            "notes": tables.significance_notes(self),
            "format_version": FORMAT_VERSION,
        }

    def format(self, format: str = "table") -> str:
        """Write it as "table", "markdown", "latex", "json" or "csv"."""
        options.check_choice("--format", format, options.FORMATS)
        if format == "json":
            return json.dumps(self.to_dict(), indent=2, allow_nan=False)
        if format == "csv":
            return tables.as_csv(self)
        by_length = tables.length_table(self)
        notes = [*tables.power_notes(self), *([] if by_length else tables.small_bucket_notes(self))]
        scores = tables.score_table(self, notes=notes)
        shown = filter(None, [scores, by_length, tables.frequency_table(self)])
        render = {"table": terminal, "markdown": markdown, "latex": latex.table}[format]
        return "\n\n".join(map(render, shown))

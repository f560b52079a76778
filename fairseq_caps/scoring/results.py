"""What a comparison gives. Later releases may add fields, so read them by name."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

TEST_FACTS = ("delta", "ci", "p", "p_holm")
POWER_FACTS = ("detectable", "detectable_limit", "seeds_needed")

_Result = TypeVar("_Result", bound="_MetricFields")
_OF_TEXT: Any = None  # what a field is when numbers are compared in place of translations


@dataclass(frozen=True)
class Notice:
    """A reason to doubt a score. `code` is stable; `message` is for people."""

    code: str
    message: str
    advice: str = ""  # on a command's flags; if there is any, `message` ends with it

    @property
    def finding(self) -> str:
        """The message without the advice, for readers who have no such flags."""
        return self.message.removesuffix(f"; {self.advice}") if self.advice else self.message


def advise(code: str, finding: str, advice: str) -> Notice:
    return Notice(code, f"{finding}; {advice}", advice)


@dataclass(frozen=True, kw_only=True)
class _MetricFields:
    """A result with fields for each metric. Those it does not declare are read in the same way."""

    further_fields: dict[str, Any] = field(default_factory=dict, hash=False, repr=False)

    @classmethod
    def _from_fields(cls: type[_Result], **fields: Any) -> _Result:
        further = {key: fields.pop(key) for key in [*fields] if key not in cls.__dataclass_fields__}
        return cls(**fields, further_fields=further)

    if not TYPE_CHECKING:  # or a type checker would let every misspelt field pass

        def __getattr__(self, name):
            further = vars(self).get("further_fields", {})
            return further[name] if name in further else object.__getattribute__(self, name)


@dataclass(frozen=True, kw_only=True)
class SystemResult(_MetricFields):
    """One system's scores, each the mean over its seeds and the test sets.

    `delta`, `ci`, `p` and `p_holm` test its BLEU against the baseline's, and the `chrf_` fields its
    chrF. They are None for the baseline, as is `seed_variance`. Where numbers are compared in place
    of translations, the four test those, `score` is their mean, and BLEU and chrF are None.
    """

    name: str
    bleu: float = _OF_TEXT
    chrf: float = _OF_TEXT
    delta: float | None = None  # this system minus the baseline
    ci: tuple[float, float] | None = None  # 95% interval of `delta`, not corrected
    p: float | None = None  # two-sided
    p_holm: float | None = None  # corrected over the systems compared; `p` if there is one
    seed_variance: bool | None = None  # whether `ci` and `p` count the choice of seeds
    # Power, for BLEU: the smallest true difference that would be found 80% of the time; the same
    # with any number of seeds; and the seeds that 0.5 BLEU needs, None if that cannot be said.
    detectable: float | None = None
    detectable_limit: float | None = None
    seeds_needed: int | None = None
    bleu_seeds: tuple[float, ...] = ()
    bleu_sd: float | None = None  # sample standard deviation over seeds; None with one seed
    chrf_seeds: tuple[float, ...] = ()
    chrf_sd: float | None = None
    chrf_delta: float | None = None
    chrf_ci: tuple[float, float] | None = None
    chrf_p: float | None = None
    chrf_p_holm: float | None = None
    hyp_length: float = _OF_TEXT  # BLEU's token counts: summed over test sets, averaged over seeds
    ref_length: float = _OF_TEXT

    @property
    def seed_count(self) -> int:
        return len(self.bleu_seeds or self.further_fields["score_seeds"])

    @property
    def length_ratio(self) -> float | None:
        return self.hyp_length / self.ref_length if self.ref_length else None


@dataclass(frozen=True, kw_only=True)
class LengthBucket(_MetricFields):
    """Scores by system's name, over the sentences whose source has `low` to `high` units."""

    low: int
    high: int | None  # inclusive; None for the last, open bucket
    unit: str  # "words", or "characters" for a source written without spaces
    sentences: int
    bleu: dict[str, float] = _OF_TEXT
    chrf: dict[str, float] = _OF_TEXT

    @property
    def label(self) -> str:
        return f"{self.low}+" if self.high is None else f"{self.low}-{self.high}"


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
class ComparisonData(_MetricFields):
    """The fields of a `Comparison`, which is all that its tables and formats need."""

    systems: tuple[SystemResult, ...]
    protocol: str
    protocol_description: str
    signature: str  # BLEU's; where test sets' signatures differ, each of them, joined by "; "
    chrf_signature: str = _OF_TEXT
    metrics: tuple[str, ...] = ("bleu", "chrf")  # those that the systems have fields for
    metric: str = "bleu"  # whose test the tables show
    metric_title: str = "BLEU"
    lower_is_better: bool = False  # of `metric`
    test: str
    resamples: int
    seed: int
    paired_seeds: bool = False
    test_sets: int
    sentences: int
    by_length: tuple[LengthBucket, ...]  # empty without a source; empty buckets are left out
    by_frequency: tuple[FrequencyBucket, ...] = ()  # empty without the training text
    warnings: tuple[Notice, ...]

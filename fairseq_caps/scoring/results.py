"""What a comparison gives. Later releases may add fields, so read them by name."""

import dataclasses
from dataclasses import dataclass
from typing import Any

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Notice:
    """A reason to doubt a score. `code` is stable; `message` is for people."""

    code: str
    message: str


@dataclass(frozen=True, kw_only=True)
class SystemResult:
    """One system's scores, each the mean over its seeds and the test sets.

    `delta`, `ci`, `p` and `p_holm` test its BLEU against the baseline's, and the `chrf_` fields its
    chrF. They are None for the baseline, as is `seed_variance`.
    """

    name: str
    bleu: float
    chrf: float
    delta: float | None = None  # this system minus the baseline
    ci: tuple[float, float] | None = None  # 95% interval of `delta`, not corrected
    p: float | None = None  # two-sided
    p_holm: float | None = None  # corrected over the systems compared; `p` if there is one
    seed_variance: bool | None = None  # whether `ci` and `p` count the choice of seeds
    bleu_seeds: tuple[float, ...]
    bleu_sd: float | None  # sample standard deviation over seeds; None with one seed
    chrf_seeds: tuple[float, ...]
    chrf_sd: float | None
    chrf_delta: float | None = None
    chrf_ci: tuple[float, float] | None = None
    chrf_p: float | None = None
    chrf_p_holm: float | None = None
    hyp_length: float  # BLEU's token counts: summed over test sets, averaged over seeds
    ref_length: float


@dataclass(frozen=True, kw_only=True)
class LengthBucket:
    """Scores by system's name, over the sentences whose source has `low` to `high` units."""

    low: int
    high: int | None  # inclusive; None for the last, open bucket
    unit: str  # "words", or "characters" for a source written without spaces
    sentences: int
    bleu: dict[str, float]
    chrf: dict[str, float]

    @property
    def label(self) -> str:
        return f"{self.low}+" if self.high is None else f"{self.low}-{self.high}"


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Systems against a baseline, which comes first. `comparison["name"]` finds one."""

    systems: tuple[SystemResult, ...]
    protocol: str
    protocol_description: str
    signature: str  # BLEU's; where test sets' signatures differ, each of them, joined by "; "
    chrf_signature: str
    test: str
    resamples: int
    seed: int
    test_sets: int
    sentences: int
    by_length: tuple[LengthBucket, ...]  # empty without a source; empty buckets are left out
    warnings: tuple[Notice, ...]

    def __getitem__(self, name: str) -> SystemResult:
        return {system.name: system for system in self.systems}[name]

    def to_dict(self) -> dict[str, Any]:
        """What `--format json` prints."""
        from fairseq_caps.scoring.tables import notes

        return {**dataclasses.asdict(self), "notes": notes(self), "format_version": FORMAT_VERSION}

    def format(self, format: str = "table", *, metric: str = "bleu") -> str:
        """As "table", "markdown" or "latex", with `metric`'s test; or as "json" or "csv"."""
        from fairseq_caps.scoring.tables import render

        return render(self, format, metric)

    def __str__(self) -> str:
        return self.format()

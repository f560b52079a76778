"""One metric of a comparison: its name in tables, its direction, and its fields in the results."""

from typing import Any, NamedTuple

from fairseq_caps.scoring import metrics
from fairseq_caps.scoring.results import ComparisonData


class Measure(NamedTuple):
    name: str
    title: str
    lower_is_better: bool

    @classmethod
    def of(cls, name: str) -> "Measure":
        kind = metrics.load(name)
        return cls(name, kind.title, kind.lower_is_better)

    @classmethod
    def within(cls, result: ComparisonData, name: str | None = None) -> "Measure":
        """By default the one that decides."""
        if name is None or name == result.metric:
            return cls(result.metric, result.metric_title, result.lower_is_better)
        return cls.of(name)

    @property
    def is_outside(self) -> bool:
        return self.name == metrics.OUTSIDE

    @property
    def form(self) -> str:
        """COMET and its like run from 0 to 1, where ours run to 100."""
        return ".4f" if self.is_outside else ".2f"

    def amount(self, value: float, sign: str = "") -> str:
        """As in "+0.52 BLEU". Numbers that came with no name have none here."""
        is_named = self.title != metrics.load(metrics.OUTSIDE).title
        return f"{value:{sign}{self.form}}" + f" {self.title}" * is_named

    def field(self, fact: str = "") -> str:
        return metrics.load(self.name).field(fact)

    def read(self, result: object, fact: str = "") -> Any:
        return getattr(result, self.field(fact))

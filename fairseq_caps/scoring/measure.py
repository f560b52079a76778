"""How a metric is titled and printed, and what its fields are called in the results."""

from typing import Any, NamedTuple

from fairseq_caps.scoring import metrics

UNTITLED = "Score"  # the title of numbers that came with no name


class Measure(NamedTuple):
    name: str
    title: str
    lower_is_better: bool

    @classmethod
    def of(cls, name: str) -> "Measure":
        """Describe a built-in metric."""
        metric = metrics.load(name)
        return cls(name, metric.title, metric.lower_is_better)

    @property
    def is_external(self) -> bool:
        return self.name == metrics.EXTERNAL

    @property
    def format_spec(self) -> str:
        # COMET and its like run from 0 to 1, where ours run to 100.
        return ".4f" if self.is_external else ".2f"

    def amount(self, value: float, sign: str = "") -> str:
        """Write a value with its unit, as in "+0.52 BLEU"."""
        number = format(value, sign + self.format_spec)
        return number if self.title == UNTITLED else f"{number} {self.title}"

    def read(self, system: Any) -> float:
        """Return a `SystemResult`'s mean score in this metric."""
        return system.by_metric[self.name].mean


def flat_name(metric: str, field: str) -> str:
    """Name a metric's field as JSON, CSV and the public attributes do: chrf, chrf_sd, chrf_p.

    BLEU's test and signature have no prefix. Nor has `seed_variance`, which all metrics share.
    """
    if field == "mean":
        return metric
    if field == "seed_variance" or (metric == metrics.DEFAULT and field not in ("seeds", "sd")):
        return field
    return f"{metric}_{field}"

"""What a metric must offer, and the part that sacrebleu's metrics share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import sacrebleu.metrics.base
from numpy.typing import NDArray

from fairseq_caps.scoring.protocols import Protocol
from fairseq_caps.scoring.significance import Array


class Metric(ABC):
    """A score that is a function of counts, summed over the sentences."""

    title: ClassVar[str]  # as tables show it
    lower_is_better: ClassVar[bool] = False
    is_slow: ClassVar[bool] = False  # it is then computed only when asked for

    def __init__(self, protocol: Protocol) -> None:
        self.protocol = protocol

    @abstractmethod
    def count(self, hypotheses: Sequence[str], references: Sequence[str]) -> list[list[int]]:
        """For each translation of one sentence, equally many whole numbers, none negative."""

    @staticmethod
    @abstractmethod
    def score(sums: NDArray) -> Array:
        """(..., counts) -> (...). The sums may be of any numeric type."""

    @abstractmethod
    def signature(self, references: int | None) -> str:
        """How to get the same score again. `references` is their number, or None if it varies."""

    @staticmethod
    def details(sums: Array) -> dict[str, float]:
        """More fields for a system's result, given its sums."""
        return {}

    @classmethod
    def field(cls, fact: str = "") -> str:
        """What results call this metric's score (chrf), or a fact about it (chrf_sd, chrf_p)."""
        name = cls.__name__.lower()
        return f"{name}_{fact}" if fact else name

    @classmethod
    def read(cls, result: object, fact: str = "") -> Any:
        return getattr(result, cls.field(fact))


class SacrebleuMetric(Metric):
    """sacrebleu has no public interface to sentence statistics that reuses a reference."""

    scorer: sacrebleu.metrics.base.Metric

    def tokenize(self, text: str) -> str:
        return self.scorer._preprocess_segment(text)

    def count(self, hypotheses: Sequence[str], references: Sequence[str]) -> list[list[int]]:
        ngrams = self.scorer._extract_reference_info(list(map(self.tokenize, references)))
        texts = map(self.tokenize, hypotheses)
        return [self.scorer._compute_segment_statistics(text, ngrams) for text in texts]

    def signature(self, references: int | None, **departures: str) -> str:
        """`departures` is whatever we do that sacrebleu would not."""
        # sacrebleu sets this only when it reads a whole corpus itself.
        self.scorer.num_refs = references or -1
        signature = self.scorer.get_signature()
        for key, value in departures.items():
            signature.update(key, value)
        return signature.format()

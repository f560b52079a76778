"""What a metric must offer, and the part that sacrebleu's metrics share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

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
        """Count each translation of one sentence, as equally many whole numbers, none negative."""

    @staticmethod
    @abstractmethod
    def score(sums: NDArray) -> Array:
        """Turn summed counts of any numeric type into scores: (..., counts) -> (...)."""

    @abstractmethod
    def signature(self, references: int | None) -> str:
        """Say how to reproduce the score. `references` is their number, or None if it varies."""

    @classmethod
    def name(cls) -> str:
        return cls.__name__.lower()


class SacrebleuMetric(Metric):
    """One of sacrebleu's metrics, by its private methods: no public one reuses a reference."""

    scorer: sacrebleu.metrics.base.Metric

    def tokenize(self, text: str) -> str:
        return self.scorer._preprocess_segment(text)

    def count(self, hypotheses: Sequence[str], references: Sequence[str]) -> list[list[int]]:
        ngrams = self.scorer._extract_reference_info(list(map(self.tokenize, references)))
        texts = map(self.tokenize, hypotheses)
        return [self.scorer._compute_segment_statistics(text, ngrams) for text in texts]

    def signature(self, references: int | None, **departures: str) -> str:
        """Return sacrebleu's signature, with `departures` for what we do that it would not."""
        # sacrebleu sets this only when it reads a whole corpus itself.
        self.scorer.num_refs = references or -1
        signature = self.scorer.get_signature()
        for key, value in departures.items():
            signature.update(key, value)
        return signature.format()

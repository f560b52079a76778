"""What a metric must offer."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from numpy.typing import NDArray

from fairseq_caps.scoring.protocols import Protocol
from fairseq_caps.scoring.significance import Array


class Metric(ABC):
    """A score that is a function of counts, summed over the sentences."""

    title: ClassVar[str]  # as tables show it
    width: ClassVar[int]  # how many counts a sentence has

    def __init__(self, protocol: Protocol) -> None:
        self.protocol = protocol

    @abstractmethod
    def count(self, hypotheses: Sequence[str], references: Sequence[str]) -> list[list[int]]:
        """For each translation of one sentence, `width` whole numbers, none of them negative."""

    @staticmethod
    @abstractmethod
    def score(sums: NDArray) -> Array:
        """(..., width) -> (...). The sums may be of any numeric type."""

    @abstractmethod
    def signature(self, references: int | None) -> str:
        """How to get the same score again. `references` is their number, or None if it varies."""

    @staticmethod
    def details(sums: Array) -> dict[str, float]:
        """More fields for a system's result, given its (width,) sums."""
        return {}

    @classmethod
    def field(cls, fact: str = "") -> str:
        """What results call this metric's score (chrf), or a fact about it (chrf_sd, chrf_p)."""
        name = cls.__module__.rpartition(".")[2]
        return f"{name}_{fact}" if fact else name

"""The mean of numbers that another program gave the sentences, such as COMET's."""

import numpy as np
from numpy.typing import NDArray

from fairseq_caps.scoring.metrics._base import Metric
from fairseq_caps.scoring.significance import Array, Counts


class Score(Metric):
    """It counts nothing itself, so it has no instances."""

    title = "Score"

    @staticmethod
    def counts(numbers: list[list[float]]) -> Counts:
        """(seeds, sentences) -> (seeds, sentences, 2): each number, and a one to divide by."""
        found = np.array(numbers, dtype=np.float64)
        return np.stack([found, np.ones_like(found)], axis=-1)

    @staticmethod
    def score(sums: NDArray) -> Array:
        return sums[..., 0] / sums[..., 1]

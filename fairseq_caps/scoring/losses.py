"""The loss on held-out references, put to the same test as BLEU."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from fairseq_caps.scoring import differences, options
from fairseq_caps.scoring.results import MetricResult
from fairseq_caps.scoring.significance import Array, Counts

SentenceLosses = Sequence[tuple[float, int]]  # each sentence's bits, and its tokens
_UNITS_PER_BIT = 1000  # the tests resample whole numbers


def compare_losses(
    systems: Mapping[str, Sequence[Sequence[SentenceLosses]]], *, paired_seeds: bool
) -> dict[str, MetricResult]:
    """Test each system's bits per token against the first's, given them by set and then seed."""
    counts = [[_counts(seeds) for seeds in sets] for sets in systems.values()]
    settings = differences.Settings("bootstrap", options.RESAMPLES, options.SEED, paired_seeds)
    return dict(zip(systems, differences.against_first(counts, _per_token, settings), strict=True))


def _counts(seeds: Sequence[SentenceLosses]) -> Counts:
    return (np.array(seeds) * [_UNITS_PER_BIT, 1]).round().astype(np.int32)


def _per_token(sums: NDArray) -> Array:
    return sums[..., 0].astype(np.float64) / _UNITS_PER_BIT / sums[..., 1]

"""Paired tests on sentence statistics.

Shapes: R runs (one system with one seed), N sentences, K statistics, B resamples. Resampling is a
matrix product: (B, N) weights times (N, R·K) statistics gives every run's sums in every resample.
Seeds are averaged by `fmean`, so that the same seeds in another order differ by exactly zero.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairseq_caps.errors import UsageError

Array = NDArray[np.float64]
Counts = NDArray[np.int32]
Score = Callable[[NDArray], Array]  # sums (..., K) -> scores (...)

ALPHA = 0.05
# Differences this small are rounding. They count as ties, and ties count against significance.
_TIE = 1e-9
_BLOCK = 1 << 21  # numbers held at once, which bounds memory whatever B and N are
# Stands for K in sizing blocks. numpy's coin tosses depend on the size, and all metrics share them.
_NOMINAL_COLUMNS = 28


class Difference(NamedTuple):
    delta: float
    ci: tuple[float, float]
    p: float


def _weighted_sums(
    rows: Counts, resamples: int, draw: Callable[[int, int], NDArray]
) -> Iterator[NDArray]:
    """Blocks (b, R, K) of sums, under weights `draw(b, N)` whose rows add up to at most N."""
    runs, sentences, columns = rows.shape
    # Whole numbers below 2^24 are exact in float32, so the BLAS and its threads change nothing.
    exact: type[np.floating] = np.float32 if int(rows.max()) * sentences < 1 << 24 else np.float64
    matrix = rows.transpose(1, 0, 2).astype(exact, order="C").reshape(sentences, -1)  # (N, R·K)
    step = max(1, _BLOCK // max(sentences, runs * _NOMINAL_COLUMNS))
    for start in range(0, resamples, step):
        weights = draw(min(step, resamples - start), sentences).astype(exact)
        yield (weights @ matrix).reshape(-1, runs, columns)


def bootstrap(rows: Counts, score: Score, resamples: int, rng: np.random.Generator) -> Array:
    """(B, R): each run's scores on the same B resamples of the sentences."""

    def draw(count: int, sentences: int) -> NDArray:
        picks = rng.integers(sentences, size=(count, sentences))
        return np.stack([np.bincount(row, minlength=sentences) for row in picks])

    return np.concatenate([score(sums) for sums in _weighted_sums(rows, resamples, draw)])


def shuffled_differences(
    base: Counts, other: Counts, score: Score, resamples: int, rng: np.random.Generator
) -> Array:
    """(B,): the difference after swapping each sentence between the systems by a coin.

    With several seeds it is the mean over all pairs of runs, under the same coins.
    """
    rows = np.concatenate([base, other])
    totals = rows.sum(1, dtype=np.int64)  # (R, K)
    blocks = []
    for sums in _weighted_sums(rows, resamples, lambda *n: rng.integers(2, size=n, dtype=bool)):
        deltas = np.zeros(len(sums))
        for run in range(len(base)):
            moved = sums[:, len(base) :] - sums[:, [run]]  # (b, other's runs, K)
            deltas += (score(totals[len(base) :] - moved) - score(totals[run] + moved)).mean(1)
        blocks.append(deltas / len(base))
    return np.concatenate(blocks)


def two_sided_p(null: Array, delta: float) -> float:
    """The p of `delta` among draws under the null, itself counted as one of them."""
    return (1 + int(np.count_nonzero(np.abs(null) >= abs(delta) - _TIE))) / (1 + len(null))


def sentence_test(delta: float, resampled: Array) -> Difference:
    """The bootstrap's differences, shifted to a true difference of zero, stand for the null.

    The interval inverts the same test, so it leaves out zero just when p is at most 0.05.
    """
    errors = np.sort(np.abs(resampled - delta))
    margin = float(errors[-int(ALPHA * (len(errors) + 1))])
    return Difference(delta, (delta - margin, delta + margin), two_sided_p(errors, delta))


def seed_test(base: Array, other: Array, resampled: Array) -> Difference:
    """Welch's t on the seeds' scores, with the sentence bootstrap's variance added.

    Noise that is peculiar to one seed on one sentence is in both variances, which errs on the side
    of caution. A bootstrap over so few seeds would err far the other way.
    """
    from scipy.special import stdtr, stdtrit

    delta = fmean(other) - fmean(base)
    parts = [(float(side.var(ddof=1)) / len(side), len(side) - 1) for side in (base, other)]
    parts.append((float(resampled.var(ddof=1)), len(resampled) - 1))
    variance = sum(part for part, _ in parts)
    if variance < _TIE**2:
        return sentence_test(delta, resampled)
    freedom = variance**2 / sum(part**2 / degrees for part, degrees in parts)
    error = math.sqrt(variance)
    margin = error * float(stdtrit(freedom, 1 - ALPHA / 2))
    p = 2 * float(stdtr(freedom, -abs(delta) / error))
    return Difference(delta, (delta - margin, delta + margin), p)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down correction of a family of p-values, in the order given."""
    if not all(0 <= p <= 1 for p in p_values):
        raise UsageError(f"p-values lie between 0 and 1, unlike some of {list(p_values)}")
    corrected, highest = [0.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, min(1.0, (len(p_values) - rank) * p_values[index]))
        corrected[index] = highest
    return corrected

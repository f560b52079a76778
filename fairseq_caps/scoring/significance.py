"""Paired tests on sentence statistics.

Shapes: R runs (one system with one seed), N sentences, K statistics, B resamples. Resampling is a
matrix product: (B, N) weights times (N, R·K) statistics gives every run's sums in every resample.
Seeds are averaged by `fmean`, so that the same seeds in another order differ by exactly zero.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairseq_caps.errors import UsageError

Array = NDArray[np.float64]
Counts = NDArray[Any]  # whole numbers, but for the scores of another program
ScoreFunction = Callable[[NDArray], Array]  # sums (..., K) -> scores (...)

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
    """Yield blocks (b, R, K) of sums, under weights `draw(b, N)` whose rows sum to N at most."""
    runs, sentences, columns = rows.shape
    # Whole numbers below 2^24 are exact in float32, so the BLAS and its threads change nothing.
    is_small = rows.dtype.kind == "i" and int(rows.max()) * sentences < 1 << 24
    exact: type[np.floating] = np.float32 if is_small else np.float64
    matrix = rows.transpose(1, 0, 2).astype(exact, order="C").reshape(sentences, -1)  # (N, R·K)
    step = max(1, _BLOCK // max(sentences, runs * _NOMINAL_COLUMNS))
    for start in range(0, resamples, step):
        weights = draw(min(step, resamples - start), sentences).astype(exact)
        yield (weights @ matrix).reshape(-1, runs, columns)


def bootstrap(
    rows: Counts, score: ScoreFunction, resamples: int, rng: np.random.Generator
) -> Array:
    """Score every run on the same B resamples of the sentences, giving (B, R)."""

    def draw(count: int, sentences: int) -> NDArray:
        picks = rng.integers(sentences, size=(count, sentences))
        return np.stack([np.bincount(row, minlength=sentences) for row in picks])

    return np.concatenate([score(sums) for sums in _weighted_sums(rows, resamples, draw)])


def shuffled_differences(
    base: Counts, other: Counts, score: ScoreFunction, resamples: int, rng: np.random.Generator
) -> Array:
    """Draw B differences, each after swapping every sentence between the systems by a coin.

    With several seeds it is the mean over all pairs of runs, under the same coins.
    """
    rows = np.concatenate([base, other])
    totals = rows.sum(1, dtype=np.float64)  # (R, K)
    blocks = []
    for sums in _weighted_sums(rows, resamples, lambda *n: rng.integers(2, size=n, dtype=bool)):
        deltas = np.zeros(len(sums))
        for run in range(len(base)):
            moved = sums[:, len(base) :] - sums[:, [run]]  # (b, other's runs, K)
            deltas += (score(totals[len(base) :] - moved) - score(totals[run] + moved)).mean(1)
        blocks.append(deltas / len(base))
    return np.concatenate(blocks)


def two_sided_p(null: Array, delta: float) -> float:
    """Return the p of `delta` among draws under the null, itself counted as one of them."""
    return (1 + int(np.count_nonzero(np.abs(null) >= abs(delta) - _TIE))) / (1 + len(null))


def sentence_test(delta: float, resampled: Array) -> Difference:
    """Test a difference by the paired bootstrap, which counts only the choice of sentences.

    The bootstrap's differences, shifted to a true difference of zero, stand for the null. The
    interval inverts the same test, so it leaves out zero just when p is at most 0.05.
    """
    errors = np.sort(np.abs(resampled - delta))
    margin = float(errors[-int(ALPHA * (len(errors) + 1))])
    return Difference(delta, (delta - margin, delta + margin), two_sided_p(errors, delta))


def seed_test(base: Array, other: Array, resampled: Array) -> Difference:
    """Test the seeds' scores by Banerjee's bound on t, adding the sentence bootstrap's variance.

    Noise that is peculiar to one seed on one sentence is in both variances, which errs on the side
    of caution. A bootstrap over so few seeds would err far the other way.
    """
    delta, parts = fmean(other) - fmean(base), variance_parts(base, other, resampled)
    if sum(part for part, _ in parts) < _TIE**2:
        return sentence_test(delta, resampled)
    p = _level_of(lambda alpha: unpaired_margin(parts, alpha), abs(delta))
    margin = float(unpaired_margin(parts, ALPHA))
    return Difference(delta, (delta - margin, delta + margin), p)


def variance_parts(base: Array, other: Array, resampled: Array) -> list[tuple[float, int]]:
    """Return the variance and degrees of freedom of each side's seeds, and of the sentences."""
    parts = [(float(side.var(ddof=1)) / len(side), len(side) - 1) for side in (base, other)]
    return [*parts, (float(resampled.var(ddof=1)), len(resampled) - 1)]


def _level_of(margin: Callable[[float], float], size: float) -> float:
    """Find the level at which `size` is just significant, down to 1e-32."""
    if size <= margin(1):
        return 1.0
    if size >= margin(1e-32):
        return 1e-32
    return 10 ** -find_root(lambda digits: margin(10**-digits) - size, 1.0)


def unpaired_margin(parts: Sequence[tuple[Any, float]], alpha: float) -> Any:
    """Return the difference that is just significant, given variances and degrees of freedom.

    Banerjee's bound gives each variance its own t, and so holds its level whatever their ratio is.
    Welch's t would trust a few seeds that agree by luck.
    """
    from scipy.special import stdtrit

    return np.sqrt(sum(part * stdtrit(degrees, alpha / 2) ** 2 for part, degrees in parts))


def paired_seed_test(differences: Array, resampled: Array) -> Difference:
    """Test each seed's difference (R,), given the same in each resample (B, R)."""
    delta, seeds, means = fmean(differences), len(differences), resampled.mean(1)
    spread, scatter = float(differences.var(ddof=1)), seed_scatter(resampled)
    if spread + means.var() < _TIE**2:
        return sentence_test(delta, means)
    null = PairedNull(float(means.var(ddof=1)) - scatter / seeds, spread, scatter, seeds)
    margin = null.margin(ALPHA)
    return Difference(delta, (delta - margin, delta + margin), null.p(delta))


def seed_scatter(resampled: Array) -> float:
    """Estimate from scores (B, R) how much seeds vary through the choice of sentences alone."""
    return float((resampled - resampled.mean(0)).var(1, ddof=1).mean())


class PairedNull:
    """The distribution of a mean of paired differences whose truth is zero, for a generalised p.

    The variance is `sentences`, which all seeds share, plus a seed's own over their number. Few
    seeds give only a rough `spread`, so it is integrated out as Student's t does, but never taken
    below `scatter`. With no variance from the sentences, this is the paired t-test. Welch's degrees
    of freedom would trust a spread that came out small by luck.
    """

    def __init__(self, sentences: float, spread: float, scatter: float, seeds: int) -> None:
        ratios, self._weights = variance_ratios(seeds - 1)
        of_seeds = np.maximum(spread / ratios, scatter) / seeds
        self._errors = np.sqrt(np.maximum(sentences + of_seeds, _TIE**2))

    def p(self, delta: float) -> float:
        from scipy.special import ndtr

        return min(1.0, 2 * float(self._weights @ ndtr(-abs(delta) / self._errors)))

    def margin(self, alpha: float) -> float:
        return find_root(lambda delta: alpha - self.p(delta), float(np.median(self._errors)))


def find_root(rising: Callable[[float], float], guess: float) -> float:
    """Find the root of a rising function that is negative at zero."""
    from scipy.optimize import brentq

    while rising(guess) < 0:
        guess *= 2
    return float(brentq(rising, 0, guess))


@functools.cache
def variance_ratios(freedom: int, step: float = 0.1, reach: float = 25) -> tuple[Array, Array]:
    """Return a grid of ratios of a sample variance to the true one, with integration weights."""
    from scipy.special import chdtri, expit

    logits = np.arange(-reach, reach + step / 2, step)  # of quantiles, to reach far into the tails
    weights = expit(logits) * expit(-logits)
    return chdtri(freedom, expit(logits)) / freedom, weights / weights.sum()


def holm(p_values: Sequence[float]) -> list[float]:
    """Apply Holm's step-down correction to a family of p-values, keeping their order."""
    if not all(0 <= p <= 1 for p in p_values):
        raise UsageError(f"p-values must lie between 0 and 1, but these are {list(p_values)}")
    corrected, highest = [0.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, min(1.0, (len(p_values) - rank) * p_values[index]))
        corrected[index] = highest
    return corrected

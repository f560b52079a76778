"""What a comparison could have found, if the noise that it measured is the true noise."""

import bisect
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fairseq_caps.scoring import significance
from fairseq_caps.scoring.significance import Array

POWER = 0.8
TARGET = 0.5  # points of BLEU: the size of the published gains from merging heads
_MOST_SEEDS = 1 << 14  # beyond this, the test set counts as too small
_GRID = (0.5, 7.0)  # coarser than a p needs

SeedScores = tuple[Array, Array]  # a system's scores (R,), and those in each resample (B, R)


class Side(NamedTuple):
    """One system's seeds, or the differences of paired ones."""

    seeds: int
    spread: float  # the variance of their scores
    scatter: float  # the part of it that comes with the choice of sentences

    @classmethod
    def of(cls, scores: Array, resampled: Array) -> "Side":
        return cls(len(scores), float(scores.var(ddof=1)), significance.seed_scatter(resampled))


@dataclass(frozen=True)
class Noise:
    """The sources of chance in the difference between two systems."""

    sentences: float  # the variance that no number of seeds removes
    sides: tuple[Side, ...]  # none if seeds are not counted, one if they are paired, or else two

    @classmethod
    def of(cls, base: SeedScores, other: SeedScores, *, paired: bool) -> "Noise":
        # From pairs in any case, since what a seed shares with its twin is not the test set's.
        count = min(len(base[0]), len(other[0]))
        scores, resampled = (
            b[..., :count] - a[..., :count] for a, b in zip(base, other, strict=True)
        )
        pairs = Side.of(scores, resampled)
        shared = max(0.0, float(resampled.mean(1).var(ddof=1)) - pairs.scatter / count)
        return cls(shared, (pairs,) if paired else (Side.of(*base), Side.of(*other)))

    def detectable(self, alpha: float) -> float | None:
        """Return the smallest true difference that is found with `POWER`, if anything varied."""
        if not (error := self._standard_error()):
            return None
        margins = self._margins(alpha)
        return significance.find_root(lambda delta: self._power(delta, *margins) - POWER, error)

    def seeds_needed(self, alpha: float) -> int | None:
        """Return the seeds per system that find `TARGET` with `POWER`, if that can be said."""

        def is_enough(seeds: int) -> bool:
            noise = replace(self, sides=tuple(side._replace(seeds=seeds) for side in self.sides))
            return noise._power(TARGET, *noise._margins(alpha)) >= POWER

        if not (self.sides and self._standard_error() and is_enough(_MOST_SEEDS)):
            return None
        return bisect.bisect_left(range(_MOST_SEEDS), True, lo=2, key=is_enough)

    def _standard_error(self) -> float:
        of_seeds = sum(max(side.spread, side.scatter) / side.seeds for side in self.sides)
        return math.sqrt(self.sentences + of_seeds) if self.sentences + of_seeds > 1e-18 else 0.0

    def _power(self, delta: float, margins: Array, weights: Array) -> float:
        from scipy.special import ndtr

        return float((weights * ndtr((delta - margins) / self._standard_error())).sum())

    def _margins(self, alpha: float) -> tuple[Array, Array]:
        """Return the just significant difference for each spread of seeds, and its probability."""
        from scipy.special import ndtri

        if not self.sides:
            return np.array([self._standard_error() * ndtri(1 - alpha / 2)]), np.ones(1)
        grids = [significance.variance_ratios(side.seeds - 1, *_GRID) for side in self.sides]
        spreads = [
            max(side.spread, side.scatter) * ratios
            for side, (ratios, _) in zip(self.sides, grids, strict=True)
        ]
        if len(self.sides) == 1:
            seeds, _, scatter = self.sides[0]
            nulls = (significance.PairedNull(self.sentences, s, scatter, seeds) for s in spreads[0])
            return np.array([null.margin(alpha) for null in nulls]), grids[0][1]
        bootstrap = self.sentences + sum(side.scatter / side.seeds for side in self.sides)
        parts = [
            (spread / side.seeds, side.seeds - 1)
            for side, spread in zip(self.sides, np.ix_(*spreads), strict=True)
        ]
        margins = significance.unpaired_margin([*parts, (bootstrap, math.inf)], alpha)
        return margins, np.outer(grids[0][1], grids[1][1])

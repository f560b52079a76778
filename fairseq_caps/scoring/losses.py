"""The loss on held-out references, put to the same test as BLEU."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fairseq_caps.scoring import differences, options
from fairseq_caps.scoring.significance import Array, Counts

SentenceLosses = Sequence[tuple[float, int]]  # each sentence's bits, and its tokens
_STEPS = 1000  # to a bit, since the tests resample whole numbers


@dataclass(frozen=True)
class LossResult:
    """In bits a token, as means over the seeds and the sets. The baseline has no test."""

    name: str
    loss: float
    loss_sd: float | None
    loss_seeds: list[float]
    delta: float | None = None
    ci: tuple[float, float] | None = None
    p: float | None = None
    p_holm: float | None = None
    seed_variance: bool | None = None


def compare_losses(
    systems: Mapping[str, Sequence[Sequence[SentenceLosses]]], *, paired_seeds: bool
) -> list[LossResult]:
    """By system, then by set, then by seed. The first system is the baseline."""
    counts = [[_counts(seeds) for seeds in sets] for sets in systems.values()]
    settings = differences.Settings("bootstrap", options.RESAMPLES, options.SEED, paired_seeds)
    tests = differences.against_first(counts, _per_token, settings)
    found = []
    for name, own, test in zip(systems, counts, [None, *tests], strict=True):
        seeds = differences.seed_scores(own, _per_token)
        sd = float(seeds.std(ddof=1)) if len(seeds) > 1 else None
        facts = test.facts() if test else {}
        found.append(LossResult(name, float(seeds.mean()), sd, seeds.tolist(), **facts))
    return found


def _counts(seeds: Sequence[SentenceLosses]) -> Counts:
    return (np.array(seeds) * [_STEPS, 1]).round().astype(np.int32)


def _per_token(sums: NDArray) -> Array:
    return sums[..., 0].astype(np.float64) / _STEPS / sums[..., 1]

"""Each system's scores, its difference from the baseline, and which test that gets."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairseq_caps.scoring import metrics, significance
from fairseq_caps.scoring.measure import Measure
from fairseq_caps.scoring.metrics.bleu import Bleu
from fairseq_caps.scoring.options import FEW_SENTENCES, Settings
from fairseq_caps.scoring.power import Noise, SeedScores
from fairseq_caps.scoring.results import MetricResult, Notice, SystemResult
from fairseq_caps.scoring.scores import Scores
from fairseq_caps.scoring.significance import Array, Counts, Difference, ScoreFunction

_UNITS_PER_BIT = 1000  # of a loss, since the tests resample whole numbers

SetCounts = Sequence[Counts]  # one system in one metric: (seeds, sentences, counts) for each set


class System:
    """One system on all the test sets. `seeds` and each metric's `counts` have an item per set."""

    def __init__(self, name: str, sets: Sequence[Scores]) -> None:
        by_set = [scores._statistics(name) for scores in sets]
        self.name, self.seeds = name, [scores._shape(name)[0] for scores in sets]
        self.counts = {metric: [counts[metric] for counts in by_set] for metric in by_set[0]}

    def differing_sentences(self, other: "System") -> int:
        """Count the sentences on which the two systems differ in any metric."""
        a, b = (np.dstack([*map(np.hstack, side.counts.values())]) for side in (self, other))
        return _differing_sentences(a, b)


def _differing_sentences(a: Counts, b: Counts) -> int:
    return int((~np.isclose(a.mean(0), b.mean(0), rtol=1e-12, atol=0)).any(-1).sum())


def against_baseline(
    systems: Sequence[System], settings: Settings, measure: Measure
) -> Iterator[SystemResult]:
    """Test each system against the first in every metric, with the power of BLEU and `measure`."""
    base, *others = systems
    differing = [base.differing_sentences(other) for other in others]
    columns = {}
    for metric in base.counts:
        name = metric.name()
        is_external = name == metrics.EXTERNAL
        columns[name] = _against_first(
            [system.counts[metric] for system in systems],
            metric.score,
            settings,
            differing=None if is_external else differing,
            with_power=name in (metrics.DEFAULT, measure.name),
            in_points=not is_external,
        )
    lengths = [
        Bleu.lengths(system.counts[Bleu]) if Bleu in system.counts else (None, None)
        for system in systems
    ]
    base_length = lengths[0][0]
    for index, (system, (length, ref_length)) in enumerate(zip(systems, lengths, strict=True)):
        yield SystemResult(
            name=system.name,
            by_metric={name: results[index] for name, results in columns.items()},
            hyp_length=length,
            ref_length=ref_length,
            length_difference=(length or 0) / base_length - 1 if index and base_length else None,
        )


def compare_losses(
    systems: Mapping[str, Sequence[Array]], *, paired_seeds: bool
) -> dict[str, MetricResult]:
    """Test each system's bits per token against the first's.

    A system has an array for each set: (seeds, sentences, 2), of bits and tokens.
    """

    def per_token(sums: NDArray) -> Array:
        return sums[..., 0].astype(np.float64) / _UNITS_PER_BIT / sums[..., 1]

    counts = [
        [np.multiply(losses, [_UNITS_PER_BIT, 1]).round().astype(np.int32) for losses in sets]
        for sets in systems.values()
    ]
    results = _against_first(counts, per_token, Settings(paired_seeds=paired_seeds))
    return dict(zip(systems, results, strict=True))


def intervals(
    systems: Sequence[Counts], score: ScoreFunction, settings: Settings
) -> list[tuple[float, float]]:
    """Give the main test's interval for each system after the first, on a part of the sentences."""
    resampled = _bootstrap([[counts] for counts in systems], score, settings)
    before, *afters = zip((score(counts.sum(1)) for counts in systems), resampled, strict=True)
    return [_test(before, after, settings)[0].ci for after in afters]


def _against_first(
    systems: Sequence[SetCounts],
    score: ScoreFunction,
    settings: Settings,
    *,
    differing: Sequence[int] | None = None,
    with_power: bool = False,
    in_points: bool = False,
) -> list[MetricResult]:
    """Return every system's result in one metric, with its test against the first.

    `differing` counts, for each system after the first, the sentences on which it differs from it.
    Only a metric `in_points`, from 0 to 100, has a usual gain for which to count the seeds needed.
    """
    base, *others = systems
    # Each seed's score, averaged over the test sets.
    scores = [np.divide(sum(score(part.sum(1)) for part in sets), len(sets)) for sets in systems]
    results = list(map(_untested, scores))
    if not others:
        return results
    if differing is None:
        differing = [_differing_sentences(np.hstack(base), np.hstack(other)) for other in others]
    before, *afters = zip(scores, _bootstrap(systems, score, settings), strict=True)
    differences, noises = [], []
    for other, after, count in zip(others, afters, differing, strict=True):
        (delta, ci, p), noise = _test(before, after, settings)
        if settings.test == "randomization" or 0 < count < FEW_SENTENCES:
            shuffled = significance.two_sided_p(_shuffle(base, other, score, settings), delta)
            # On so few sentences, the bootstrap alone would not keep its level.
            p = shuffled if settings.test == "randomization" else max(p, shuffled)
        # m differing sentences can be dealt to two systems in only 2^m ways, so no smaller p is
        # honest. The bootstrap does not know that: on one sentence it finds no variance at all.
        differences.append(Difference(delta, ci, max(p, 0.5 ** max(0, count - 1))))
        noises.append(noise)
    corrected = significance.holm([difference.p for difference in differences])
    alpha = significance.ALPHA / len(others)  # Holm's, if no other system differs
    for index, (difference, noise) in enumerate(zip(differences, noises, strict=True)):
        test: dict[str, Any] = difference._asdict() | {"p_holm": corrected[index]}
        if with_power:
            test["detectable"] = noise.detectable(alpha)
            test["detectable_limit"] = Noise(noise.sentences, ()).detectable(alpha)
            test["seeds_needed"] = noise.seeds_needed(alpha) if in_points else None
        results[index + 1] = replace(results[index + 1], seed_variance=bool(noise.sides), **test)
    return results


def _untested(seeds: Array) -> MetricResult:
    sd = float(seeds.std(ddof=1)) if len(seeds) > 1 else None
    return MetricResult(mean=fmean(seeds), seeds=tuple(seeds.tolist()), sd=sd)


def _test(before: SeedScores, after: SeedScores, settings: Settings) -> tuple[Difference, Noise]:
    (base, base_resampled), (other, other_resampled) = before, after
    resampled = other_resampled.mean(1) - base_resampled.mean(1)
    if settings.test != "bootstrap" or min(len(base), len(other)) < 2:
        difference = significance.sentence_test(fmean(other) - fmean(base), resampled)
        return difference, Noise(float(resampled.var(ddof=1)), ())
    if settings.paired_seeds:
        difference = significance.paired_seed_test(other - base, other_resampled - base_resampled)
    else:
        difference = significance.seed_test(base, other, resampled)
    return difference, Noise.of(before, after, paired=settings.paired_seeds)


def _bootstrap(
    systems: Sequence[SetCounts], score: ScoreFunction, settings: Settings
) -> list[Array]:
    """Return each system's scores as (resamples, seeds), averaged over the test sets."""
    by_set = []
    for index, counts in enumerate(zip(*systems, strict=True)):
        rng, runs = np.random.default_rng([settings.seed, index, 0]), np.concatenate(counts)
        by_set.append(significance.bootstrap(runs, score, settings.resamples, rng))
    ends = np.cumsum([len(sets[0]) for sets in systems])
    return np.split(np.mean(by_set, axis=0), ends[:-1], axis=1)


def _shuffle(base: SetCounts, other: SetCounts, score: ScoreFunction, settings: Settings) -> Array:
    """Draw differences under the null hypothesis, averaged over the test sets."""
    by_set = []
    for index, (a, b) in enumerate(zip(base, other, strict=True)):
        rng = np.random.default_rng([settings.seed, index, 1])
        by_set.append(significance.shuffled_differences(a, b, score, settings.resamples, rng))
    return np.mean(by_set, axis=0)


def few_sentence_notices(base: System, *others: System) -> Iterator[Notice]:
    for other in others:
        if 0 < (count := base.differing_sentences(other)) < FEW_SENTENCES:
            yield Notice(
                "few-sentences",
                f"{other.name} and {base.name} differ on only {count} of the sentences, too few "
                "for the bootstrap's interval to be reliable",
            )

"""Each system's scores, its difference from the baseline, and which test that gets."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from fairseq_caps.scoring import metrics, significance
from fairseq_caps.scoring.measure import Measure
from fairseq_caps.scoring.power import Noise, Seeds
from fairseq_caps.scoring.results import POWER_FACTS, TEST_FACTS, Notice, SystemResult
from fairseq_caps.scoring.scores import Scores
from fairseq_caps.scoring.significance import Array, Counts, Difference, Score

_FEW_SENTENCES = 50

Sets = Sequence[Counts]  # one system's counts in one metric: (seeds, sentences, counts) a set


class Settings(NamedTuple):
    test: str
    resamples: int
    seed: int
    paired_seeds: bool


class Test(NamedTuple):
    difference: Difference
    p_holm: float
    noise: Noise

    def facts(self) -> dict[str, Any]:
        counts_seeds = bool(self.noise.sides)
        return {**self.difference._asdict(), "p_holm": self.p_holm, "seed_variance": counts_seeds}

    def power(self, alpha: float, *, in_points: bool) -> dict[str, Any]:
        """Only on a scale of 100 points is there a usual gain to count the seeds for."""
        return {
            "detectable": self.noise.detectable(alpha),
            "detectable_limit": Noise(self.noise.sentences, ()).detectable(alpha),
            "seeds_needed": self.noise.seeds_needed(alpha) if in_points else None,
        }


class System:
    """One system on all the test sets. `seeds` and each metric's `counts` have an item a set."""

    def __init__(self, name: str, sets: Sequence[Scores]) -> None:
        found = [each._statistics(name) for each in sets]
        self.name, self.seeds = name, [each._shape(name)[0] for each in sets]
        self.counts = {metric: [one[metric] for one in found] for metric in found[0]}

    def sentences_unlike(self, other: "System") -> int:
        """On how many the two systems' counts, averaged over seeds, differ in any metric."""
        a, b = (np.dstack([*map(np.hstack, side.counts.values())]) for side in (self, other))
        return _unlike(a, b)


def _unlike(a: Counts, b: Counts) -> int:
    return int((~np.isclose(a.mean(0), b.mean(0), rtol=1e-12, atol=0)).any(-1).sum())


def seed_scores(sets: Sets, score: Score) -> Array:
    """Averaged over the test sets."""
    return np.divide(sum(score(counts.sum(1)) for counts in sets), len(sets))


def against_baseline(
    systems: Sequence[System], settings: Settings, measure: Measure
) -> Iterator[SystemResult]:
    """The power is worked out for BLEU, and for `measure`."""
    base, *others = systems
    unlike = [base.sentences_unlike(other) for other in others]
    rows: list[dict[str, Any]] = [{"name": system.name} for system in systems]
    for metric in base.counts:
        is_outside = metric.field() == metrics.OUTSIDE
        counts = [system.counts[metric] for system in systems]
        tests = against_first(counts, metric.score, settings, None if is_outside else unlike)
        for fields, own, test in zip(rows, counts, [None, *tests], strict=True):
            seeds = seed_scores(own, metric.score)
            facts = dict.fromkeys((*TEST_FACTS, *POWER_FACTS)) | (test.facts() if test else {})
            fields["seed_variance"] = facts.pop("seed_variance", None)
            if test and metric.field() in (metrics.DEFAULT, measure.name):
                alpha = significance.ALPHA / len(others)  # Holm's, if no other system differs
                facts |= test.power(alpha, in_points=not is_outside)
            if not fields.keys() & facts.keys():  # the plain fields are the first metric's
                fields |= facts
            facts |= {"": fmean(seeds), "seeds": tuple(seeds.tolist())}
            facts["sd"] = float(seeds.std(ddof=1)) if len(seeds) > 1 else None
            fields |= {metric.field(fact): value for fact, value in facts.items()}
            fields |= metric.details(np.sum([one.sum(1).mean(0) for one in own], axis=0))
    return (SystemResult._from_fields(**fields) for fields in rows)


def against_first(
    systems: Sequence[Sets], score: Score, settings: Settings, unlike: Sequence[int] | None = None
) -> list[Test]:
    """One for each system after the first. `unlike` is on how many sentences each differs."""
    base, *others = systems
    if not others:
        return []
    if unlike is None:
        unlike = [_unlike(np.hstack(base), np.hstack(other)) for other in others]
    scores = [seed_scores(sets, score) for sets in systems]
    before, *afters = zip(scores, _bootstrap(systems, score, settings), strict=True)
    found, noises = [], []
    for other, after, count in zip(others, afters, unlike, strict=True):
        (delta, ci, p), noise = _test(before, after, settings)
        if settings.test == "randomization" or 0 < count < _FEW_SENTENCES:
            shuffled = significance.two_sided_p(_shuffle(base, other, score, settings), delta)
            # On so few sentences, the bootstrap alone would not keep its level.
            p = shuffled if settings.test == "randomization" else max(p, shuffled)
        # m differing sentences can be dealt to two systems in only 2^m ways, so no smaller p is
        # honest. The bootstrap does not know that: on one sentence it finds no variance at all.
        found.append(Difference(delta, ci, max(p, 0.5 ** max(0, count - 1))))
        noises.append(noise)
    return list(map(Test, found, significance.holm([one.p for one in found]), noises))


def _test(before: Seeds, after: Seeds, settings: Settings) -> tuple[Difference, Noise]:
    (base, base_resampled), (other, other_resampled) = before, after
    resampled = other_resampled.mean(1) - base_resampled.mean(1)
    if settings.test != "bootstrap" or min(len(base), len(other)) < 2:
        found = significance.sentence_test(fmean(other) - fmean(base), resampled)
        return found, Noise(float(resampled.var(ddof=1)), ())
    if settings.paired_seeds:
        found = significance.paired_seed_test(other - base, other_resampled - base_resampled)
    else:
        found = significance.seed_test(base, other, resampled)
    return found, Noise.of(before, after, paired=settings.paired_seeds)


def _bootstrap(systems: Sequence[Sets], score: Score, settings: Settings) -> list[Array]:
    """For each system, (B, R): its seeds' scores in each resample, averaged over the test sets."""
    found = []
    for index, counts in enumerate(zip(*systems, strict=True)):
        rng = np.random.default_rng([settings.seed, index, 0])
        found.append(significance.bootstrap(np.concatenate(counts), score, settings.resamples, rng))
    ends = np.cumsum([len(sets[0]) for sets in systems])
    return np.split(np.mean(found, axis=0), ends[:-1], axis=1)


def _shuffle(base: Sets, other: Sets, score: Score, settings: Settings) -> Array:
    """Differences under the null, averaged over the test sets."""
    found = []
    for index, (a, b) in enumerate(zip(base, other, strict=True)):
        rng = np.random.default_rng([settings.seed, index, 1])
        found.append(significance.shuffled_differences(a, b, score, settings.resamples, rng))
    return np.mean(found, axis=0)


def check_sizes(base: System, *others: System) -> Iterator[Notice]:
    for other in others:
        if 0 < (count := base.sentences_unlike(other)) < _FEW_SENTENCES:
            yield Notice(
                "few-sentences",
                f"{other.name} and {base.name} differ on only {count} of the sentences, too few "
                "for the bootstrap's interval to be exact",
            )

"""Each system's scores, its difference from the baseline, and which test that gets."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from fairseq_caps.scoring import significance
from fairseq_caps.scoring.metrics._base import Metric
from fairseq_caps.scoring.results import Notice, SystemResult, advise
from fairseq_caps.scoring.scores import Scores
from fairseq_caps.scoring.significance import Array

_FEW_SENTENCES = 50


class System:
    """One system on all the test sets. `seeds` and each metric's `counts` have an item a set."""

    def __init__(self, name: str, sets: Sequence[Scores]) -> None:
        found = [each._statistics(name) for each in sets]
        self.name, self.seeds = name, [each._seeds[name] for each in sets]
        self.counts = {metric: [one[metric] for one in found] for metric in found[0]}

    def seed_scores(self, metric: type[Metric]) -> Array:
        """Averaged over the test sets."""
        sets = self.counts[metric]
        return np.divide(sum(metric.score(counts.sum(1)) for counts in sets), len(sets))

    def sentences_unlike(self, other: "System") -> int:
        """On how many the two systems' counts, averaged over seeds, differ in any metric."""
        a, b = (np.dstack([*map(np.hstack, side.counts.values())]) for side in (self, other))
        return int((a.sum(0) * len(b) != b.sum(0) * len(a)).any(-1).sum())


def against_baseline(
    systems: Sequence[System], test: str, resamples: int, seed: int
) -> Iterator[SystemResult]:
    tested = {metric: _test(systems, metric, test, resamples, seed) for metric in systems[0].counts}
    for index, system in enumerate(systems):
        fields: dict[str, Any] = {}
        for metric, tests in tested.items():
            seeds = system.seed_scores(metric)
            fields[metric.field()] = fmean(seeds)
            fields[metric.field("seeds")] = tuple(seeds.tolist())
            fields[metric.field("sd")] = float(seeds.std(ddof=1)) if len(seeds) > 1 else None
            for fact in ("delta", "ci", "p", "p_holm"):
                fields[metric.field(fact)] = tests[index].get(fact)
            fields["seed_variance"] = tests[index].get("seed_variance")
            totals = np.sum([counts.sum(1).mean(0) for counts in system.counts[metric]], axis=0)
            fields |= metric.details(totals)
        yield SystemResult._from_fields(name=system.name, **fields)


def _test(
    systems: Sequence[System], metric: type[Metric], test: str, resamples: int, seed: int
) -> list[dict[str, Any]]:
    """For each system, the facts of its test in one metric. The baseline has none."""
    base, *others = systems
    if not others:
        return [{}]
    base_resampled, *others_resampled = _bootstrap(systems, metric, resamples, seed)
    found: list[dict[str, Any]] = []
    for other, resampled in zip(others, others_resampled, strict=True):
        before, after = base.seed_scores(metric), other.seed_scores(metric)
        if counts_seeds := test == "bootstrap" and min(len(before), len(after)) > 1:
            delta, ci, p = significance.seed_test(before, after, resampled - base_resampled)
        else:
            delta = fmean(after) - fmean(before)
            delta, ci, p = significance.sentence_test(delta, resampled - base_resampled)
        if test == "randomization":
            p = significance.two_sided_p(_shuffle(base, other, metric, resamples, seed), delta)
        # m differing sentences can be dealt to two systems in only 2^m ways, so no smaller p is
        # honest. The bootstrap does not know that: on one sentence it finds no variance at all.
        least = 0.5 ** max(0, base.sentences_unlike(other) - 1)
        found.append({"delta": delta, "ci": ci, "p": max(p, least), "seed_variance": counts_seeds})
    corrected = significance.holm([facts["p"] for facts in found])
    return [{}, *(facts | {"p_holm": p} for facts, p in zip(found, corrected, strict=True))]


def _bootstrap(
    systems: Sequence[System], metric: type[Metric], resamples: int, seed: int
) -> list[Array]:
    """For each system, its score in each resample, averaged over test sets and seeds."""
    found = []
    for index, counts in enumerate(zip(*(one.counts[metric] for one in systems), strict=True)):
        rng = np.random.default_rng([seed, index, 0])
        found.append(significance.bootstrap(np.concatenate(counts), metric.score, resamples, rng))
    ends = np.cumsum([system.seeds[0] for system in systems])
    return [seeds.mean(1) for seeds in np.split(np.mean(found, axis=0), ends[:-1], axis=1)]


def _shuffle(base: System, other: System, metric: type[Metric], resamples: int, seed: int) -> Array:
    """Differences under the null, averaged over the test sets."""
    found = []
    for index, (a, b) in enumerate(zip(base.counts[metric], other.counts[metric], strict=True)):
        rng = np.random.default_rng([seed, index, 1])
        found.append(significance.shuffled_differences(a, b, metric.score, resamples, rng))
    return np.mean(found, axis=0)


def check_sizes(base: System, *others: System) -> Iterator[Notice]:
    for other in others:
        if 0 < (count := base.sentences_unlike(other)) < _FEW_SENTENCES:
            yield advise(
                "few-sentences",
                f"{other.name} and {base.name} differ on only {count} of the sentences, too few "
                "for the bootstrap's interval and p to be exact",
                "--test randomization gives a valid p at any size",
            )

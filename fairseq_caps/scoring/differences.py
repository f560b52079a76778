"""Each system's difference from the baseline, and which test it gets."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fairseq_caps.scoring import significance
from fairseq_caps.scoring.results import Notice, advise
from fairseq_caps.scoring.scores import Scorer
from fairseq_caps.scoring.significance import Array, Counts, mean

_FEW_SENTENCES = 50


class System:
    """One system on all the test sets. For each, `rows` holds (seeds, sentences, statistics)."""

    def __init__(self, name: str, rows: list[Counts]) -> None:
        self.name, self.rows, self.seeds = name, rows, len(rows[0])
        self.sums = [each.sum(1, dtype=np.int64) for each in rows]

    def seed_scores(self, scorer: Scorer) -> Array:
        """Averaged over the test sets."""
        return np.divide(sum(map(scorer, self.sums)), len(self.sums))

    def sentences_unlike(self, other: "System") -> int:
        """On how many the two systems' statistics, averaged over seeds, are not the same."""
        return sum(
            int((a.sum(0) * len(b) != b.sum(0) * len(a)).any(-1).sum())
            for a, b in zip(self.rows, other.rows, strict=True)
        )


def against_baseline(
    systems: Sequence[System], scorers: Sequence[Scorer], test: str, resamples: int, seed: int
) -> list[dict[str, Any]]:
    """For each system, the fields of its result that hold the tests. The baseline's are None."""
    base, *others = systems
    facts = ("delta", "ci", "p", "p_holm")
    blank = dict.fromkeys(scorer.metric.field(fact) for scorer in scorers for fact in facts)
    if not others:
        return [blank]
    base_resampled, *others_resampled = _bootstrap(systems, scorers, resamples, seed)
    found: list[dict[str, Any]] = []
    for other, resampled in zip(others, others_resampled, strict=True):
        counts_seeds = test == "bootstrap" and min(base.seeds, other.seeds) > 1
        null = None if test == "bootstrap" else _shuffle(base, other, scorers, resamples, seed)
        # m differing sentences can be dealt to two systems in only 2^m ways, so no smaller p is
        # honest. The bootstrap does not know that: on one sentence it finds no variance at all.
        least = 0.5 ** max(0, base.sentences_unlike(other) - 1)
        fields: dict[str, Any] = {"seed_variance": counts_seeds}
        for index, scorer in enumerate(scorers):
            before, after = base.seed_scores(scorer), other.seed_scores(scorer)
            deltas = resampled[index] - base_resampled[index]
            if counts_seeds:
                result = significance.seed_test(before, after, deltas)
            else:
                result = significance.sentence_test(mean(after) - mean(before), deltas)
            p = result.p if null is None else significance.two_sided_p(null[index], result.delta)
            field = scorer.metric.field
            fields[field("delta")], fields[field("ci")] = result.delta, result.ci
            fields[field("p")] = max(p, least)
        found.append(fields)
    for metric in (scorer.metric for scorer in scorers):
        corrected = significance.holm([fields[metric.field("p")] for fields in found])
        for fields, p in zip(found, corrected, strict=True):
            fields[metric.field("p_holm")] = p
    return [blank, *found]


def _bootstrap(
    systems: Sequence[System], scorers: Sequence[Scorer], resamples: int, seed: int
) -> list[Array]:
    """For each system, (metrics, resamples): its scores, averaged over test sets and seeds."""
    sets = [np.concatenate(rows) for rows in zip(*(one.rows for one in systems), strict=True)]
    runs = sum(
        significance.bootstrap(rows, scorers, resamples, np.random.default_rng([seed, index, 0]))
        for index, rows in enumerate(sets)
    )
    ends = np.cumsum([system.seeds for system in systems])
    return [part.mean(-1) for part in np.split(np.divide(runs, len(sets)), ends[:-1], axis=-1)]


def _shuffle(
    base: System, other: System, scorers: Sequence[Scorer], resamples: int, seed: int
) -> Array:
    """(metrics, resamples): differences under the null, averaged over the test sets."""
    found = []
    for index, (a, b) in enumerate(zip(base.rows, other.rows, strict=True)):
        rng = np.random.default_rng([seed, index, 1])
        found.append(significance.shuffled_differences(a, b, scorers, resamples, rng))
    return np.mean(found, axis=0)


def check_sizes(systems: Sequence[System]) -> Iterator[Notice]:
    base, *others = systems
    for other in others:
        if 0 < (count := base.sentences_unlike(other)) < _FEW_SENTENCES:
            yield advise(
                "few-sentences",
                f"{other.name} and {base.name} differ on only {count} of the sentences, too few "
                "for the bootstrap's interval and p to be exact",
                "--test randomization gives a valid p at any size",
            )

"""From sentence statistics to systems tested against a baseline."""

import dataclasses
import itertools
import numbers
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fairseq_caps.errors import UsageError
from fairseq_caps.scoring import languages, metrics, options, significance
from fairseq_caps.scoring.inputs import Systems, Text, Texts
from fairseq_caps.scoring.metrics import METRICS, Array, Counts
from fairseq_caps.scoring.results import Comparison, LengthBucket, Notice, SystemResult
from fairseq_caps.scoring.scores import Scores, score
from fairseq_caps.scoring.significance import Difference, mean

System = list[Counts]  # for each test set, (seeds, sentences, statistics)

_FEW_SENTENCES = 50


def compare(
    systems: Systems,
    references: Texts,
    *,
    source: Text | None = None,
    protocol: str = "sacrebleu",
    lowercase: bool = False,
    tokenize: str | None = None,
    target_lang: str | None = None,
    ref_length: str = "closest",
    encoding: str | None = None,
    test: str = "bootstrap",
    resamples: int = options.RESAMPLES,
    seed: int = options.SEED,
    length_bins: Sequence[int] = options.LENGTH_BINS,
) -> Comparison:
    """Score `systems` and test each against the first, as `fairseq-caps compare` does.

        compare({"stock": ["s1.de", "s2.de"], "caps": ["c1.de", "c2.de"]}, ["ref.de"])

    The arguments are those of `score` and `compare_scores`. The result's warnings are also issued
    through the `warnings` module.
    """
    check_options(test, resamples, seed, length_bins)
    scores = score(
        systems,
        references,
        source=source,
        protocol=protocol,
        lowercase=lowercase,
        tokenize=tokenize,
        target_lang=target_lang,
        ref_length=ref_length,
        encoding=encoding,
    )
    result = compare_scores(
        scores, test=test, resamples=resamples, seed=seed, length_bins=length_bins
    )
    for notice in result.warnings:
        warnings.warn(notice.message, stacklevel=2)
    return result


def compare_scores(
    scores: Scores | Sequence[Scores],
    *,
    systems: Sequence[str] | None = None,
    test: str = "bootstrap",
    resamples: int = options.RESAMPLES,
    seed: int = options.SEED,
    length_bins: Sequence[int] = options.LENGTH_BINS,
) -> Comparison:
    """Test systems against a baseline on one test set, or on the plain mean of several.

    Args:
        scores: what `score` gave for each test set. Sentences are resampled within each. A system
            must have the same seeds, in the same order, in all of them.
        systems: the names to compare, baseline first. The default is all, in the first set's order.
        test: "bootstrap", which counts seed variance where both sides have two seeds or more; or
            "randomization", which never does.
        resamples: how many resamples or shuffles.
        seed: for the resampling. A system's result does not depend on which others are compared,
            but for Holm's correction.
        length_bins: the upper ends of the source-length buckets. Test sets are pooled for these.

    Warnings are only returned, in the result.
    """
    check_options(test, resamples, seed, length_bins)
    sets = [scores] if isinstance(scores, Scores) else list(scores)
    chosen = _choose(sets, systems)
    rows = list(chosen.values())
    seeds = [_seed_scores(system) for system in rows]
    fields = [_describe(system, each) for system, each in zip(rows, seeds, strict=True)]
    notices = [notice for each in sets for notice in each._notices]

    if len(rows) > 1:
        counted = [test == "bootstrap" and min(len(s[0]), len(seeds[0][0])) > 1 for s in seeds]
        tested = list(_test(rows, seeds, counted, test, resamples, seed))
        for prefix, family in zip(("", "chrf_"), zip(*tested, strict=True), strict=True):
            corrected = significance.holm([difference.p for difference in family])
            for index, (difference, p_holm) in enumerate(zip(family, corrected, strict=True), 1):
                found = {**dataclasses.asdict(difference), "p_holm": p_holm}
                fields[index].update({prefix + key: value for key, value in found.items()})
                fields[index]["seed_variance"] = counted[index]
        notices += _check_size(chosen)

    return Comparison(
        systems=tuple(SystemResult(name=n, **f) for n, f in zip(chosen, fields, strict=True)),
        protocol=sets[0]._protocol.name,
        protocol_description=_distinct(each._protocol.describe() for each in sets),
        signature=_distinct(each._signatures[0] for each in sets),
        chrf_signature=_distinct(each._signatures[1] for each in sets),
        test=test,
        resamples=int(resamples),
        seed=int(seed),
        test_sets=len(sets),
        sentences=sum(each._sentences for each in sets),
        by_length=tuple(_by_length(sets, chosen, length_bins)),
        warnings=tuple(dict.fromkeys(notices)),
    )


def check_options(test: str, resamples: int, seed: int, length_bins: Sequence[int]) -> None:
    options.check_choice("--test", test, options.TESTS)
    least, most = options.MIN_RESAMPLES, options.MAX_RESAMPLES
    if not isinstance(resamples, numbers.Integral) or not least <= resamples <= most:
        raise UsageError(f"--resamples {resamples}: give a whole number from {least} to {most:,}")
    if not isinstance(seed, numbers.Integral) or seed < 0:
        raise UsageError(f"--seed {seed}: give a whole number, 0 or more")
    if any(low >= high for low, high in itertools.pairwise([0, *length_bins])):
        given = ",".join(map(str, length_bins))
        raise UsageError(f"--length-bins {given}: give rising lengths, such as 15,30,45")


def _choose(sets: list[Scores], names: Sequence[str] | None) -> dict[str, System]:
    if not sets:
        raise UsageError("there is no test set to compare on")
    if len({(s._protocol.name, s._protocol.uncased, s._protocol.ref_length) for s in sets}) > 1:
        used = _distinct(f"{s._protocol.name} ({s._protocol.describe()})" for s in sets)
        raise UsageError(f"a mean needs one protocol, but the test sets were scored as {used}")
    if names is None:
        names = list(dict.fromkeys(name for each in sets for name in each.systems))
    if isinstance(names, str) or not names or len(set(names)) < len(names):
        raise UsageError(f"systems must be a list of different names, not {names!r}")
    chosen = {name: [each._statistics(name) for each in sets] for name in names}
    for name, system in chosen.items():
        if len(set(map(len, system))) > 1:
            counts = ", ".join(str(len(rows)) for rows in system)
            raise UsageError(f"{name} needs the same seeds on every test set, but has {counts}")
    return chosen


def _seed_scores(system: System) -> Array:
    """(metrics, seeds), averaged over the test sets."""
    sums = [rows.sum(1, dtype=np.int64) for rows in system]
    return np.mean([[metric(each) for metric in METRICS.values()] for each in sums], axis=0)


def _describe(system: System, seeds: Array) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, values in zip(METRICS, seeds, strict=True):
        fields[name] = mean(values)
        fields[f"{name}_seeds"] = tuple(values.tolist())
        fields[f"{name}_sd"] = float(values.std(ddof=1)) if len(values) > 1 else None
    totals = np.sum([rows.sum(1, dtype=np.int64).mean(0) for rows in system], axis=0)
    fields["hyp_length"] = float(totals[metrics.HYP_LENGTH])
    fields["ref_length"] = float(totals[metrics.REF_LENGTH])
    return fields


def _test(
    rows: list[System],
    seeds: list[Array],
    counted: list[bool],
    test: str,
    resamples: int,
    seed: int,
) -> Iterator[list[Difference]]:
    """For each system after the first, a difference for each metric."""
    functions, sets = list(METRICS.values()), len(rows[0])

    def rng(test_set: int, use: int) -> np.random.Generator:
        return np.random.default_rng([seed, test_set, use])

    runs = sum(
        significance.bootstrap(np.concatenate(each), functions, resamples, rng(index, 0))
        for index, each in enumerate(zip(*rows, strict=True))
    )
    ends = np.cumsum([len(system[0]) for system in rows])
    means = [part.mean(-1) for part in np.split(np.divide(runs, sets), ends[:-1], axis=-1)]

    for number in range(1, len(rows)):
        if test == "randomization":
            pairs = enumerate(zip(rows[0], rows[number], strict=True))
            null = np.mean(
                [
                    significance.shuffle(a, b, functions, resamples, rng(i, 1))
                    for i, (a, b) in pairs
                ],
                axis=0,
            )
        # m differing sentences can be dealt to two systems in only 2^m ways, so no smaller p is
        # honest. The bootstrap does not know that: on one sentence it finds no variance at all.
        least = 0.5 ** max(0, _differing(rows[0], rows[number]) - 1)
        found = []
        for metric, resampled in enumerate(means[number] - means[0]):
            base, other = seeds[0][metric], seeds[number][metric]
            if counted[number]:
                result = significance.seed_test(base, other, resampled)
            else:
                result = significance.sentence_test(mean(other) - mean(base), resampled)
            p = significance.tail(null[metric], result.delta) if test != "bootstrap" else result.p
            found.append(dataclasses.replace(result, p=max(p, least)))
        yield found


def _differing(base: System, other: System) -> int:
    """The sentences on which the systems' statistics, averaged over seeds, are not the same."""
    return sum(
        int((a.sum(0) * len(b) != b.sum(0) * len(a)).any(-1).sum())
        for a, b in zip(base, other, strict=True)
    )


def _check_size(chosen: dict[str, System]) -> Iterator[Notice]:
    (baseline, base), *others = chosen.items()
    for name, system in others:
        if 0 < (count := _differing(base, system)) < _FEW_SENTENCES:
            yield Notice(
                code="few-sentences",
                message=f"{name} and {baseline} differ on only {count} of the sentences, too few "
                "for the bootstrap's interval and p to be exact; --test randomization gives a "
                "valid p at any size",
            )


def _by_length(
    sets: list[Scores], chosen: dict[str, System], bins: Sequence[int]
) -> Iterator[LengthBucket]:
    if any(each._source is None for each in sets):
        return
    source = [line for each in sets for line in each._source or ()]
    unit = "characters" if languages.is_unsegmented(source) else "words"
    buckets = np.searchsorted(bins, languages.lengths(source, unit))
    pooled = {name: np.concatenate(system, axis=1) for name, system in chosen.items()}
    for index in np.unique(buckets):
        inside = buckets == index
        sums = {name: rows[:, inside].sum(1, dtype=np.int64) for name, rows in pooled.items()}
        yield LengthBucket(
            low=int(bins[index - 1]) + 1 if index else 0,
            high=int(bins[index]) if index < len(bins) else None,
            unit=unit,
            sentences=int(inside.sum()),
            bleu={name: mean(metrics.bleu(each)) for name, each in sums.items()},
            chrf={name: mean(metrics.chrf(each)) for name, each in sums.items()},
        )


def _distinct(texts: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(texts))

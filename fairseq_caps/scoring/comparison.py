"""From sentence statistics to systems tested against a baseline."""

import dataclasses
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

import numpy as np

from fairseq_caps.errors import UsageError
from fairseq_caps.scoring import (
    checks,
    differences,
    inputs,
    metrics,
    options,
    tables,
    word_accuracy,
)
from fairseq_caps.scoring.differences import System
from fairseq_caps.scoring.inputs import Systems, Text, Texts
from fairseq_caps.scoring.metrics.bleu import Bleu
from fairseq_caps.scoring.protocols import Protocol
from fairseq_caps.scoring.results import Comparison, FrequencyBucket, LengthBucket, Notice
from fairseq_caps.scoring.scores import Scores, score_numbers, score_text
from fairseq_caps.text import scripts
from fairseq_caps.text.lines import iter_input


def compare(
    systems: Systems,
    references: Texts | None = None,
    *,
    source: Text | None = None,
    train: Text | None = None,
    scores: bool = False,
    lower_is_better: bool = False,
    metric: str = metrics.DEFAULT,
    protocol: str = "sacrebleu",
    lowercase: bool = False,
    tokenize: str | None = None,
    target_lang: str | None = None,
    ref_length: str = "closest",
    encoding: str | None = None,
    test: str = "bootstrap",
    paired_seeds: bool = False,
    resamples: int = options.RESAMPLES,
    seed: int = options.SEED,
    length_bins: Sequence[int] = options.LENGTH_BINS,
) -> Comparison:
    """Score `systems` and test each against the first, as `fairseq-caps compare` does.

    The arguments are those of `score` and `compare_scores`. `train` is the target side of the
    training text, for word accuracy. With `scores`, each text is one number a sentence, and there
    are no references. The result's warnings are also issued through the `warnings` module.
    """
    settings = options.Settings(test, paired_seeds, resamples, seed, length_bins)
    options.check_choice("--metric", metric, metrics.names())
    chosen = Protocol(protocol, lowercase, tokenize, target_lang, ref_length)
    by_frequency: list[FrequencyBucket] = []
    if scores:
        if references or train is not None or metric != metrics.DEFAULT or chosen != Protocol():
            raise UsageError(
                "--scores compares numbers, so it takes no --ref, --train, --metric or protocol"
            )
        statistics = score_numbers(systems, source, encoding, bool(lower_is_better))
    else:
        if lower_is_better:
            raise UsageError("--lower-is-better goes with --scores")
        if references is None:
            raise UsageError("give a reference with --ref, or files of numbers with --scores")
        texts = inputs.load(systems, references, source, encoding, target_lang)
        checks.check_and_join_subwords(texts)
        statistics = score_text(texts, chosen, metric)
        if train is not None:
            by_frequency = _by_frequency(texts, statistics, train, encoding)
    result = compare_scores(statistics, **vars(settings))
    for notice in result.warnings:
        warnings.warn(notice.message, stacklevel=2)
    return dataclasses.replace(result, by_frequency=tuple(by_frequency))


def _by_frequency(
    texts: inputs.Inputs, scores: Scores, train: Text, encoding: str | None
) -> list[FrequencyBucket]:
    """Measure word accuracy, and add to `scores` the warnings that the training text raises."""
    assert scores._protocol
    split = word_accuracy.in_tokens(str.split, Bleu(scores._protocol).tokenize)
    reference = texts.references[0].lines
    lines = iter_input(train, encoding) if isinstance(train, str | os.PathLike) else train
    reference_lines, seen = set(map(str.strip, reference)) - {""}, set()

    def training_lines() -> Iterator[str]:
        for line in lines:
            seen.update(reference_lines & {line.strip()})
            yield line

    counts = word_accuracy.frequencies(training_lines(), split)
    if overlap := sum(line.strip() in seen for line in reference):
        finding = f"{overlap:,} of the {len(reference):,} references occur in the training text"
        scores._notices.append(Notice("overlap", f"{finding}, which inflates the scores"))
    seeds = {name: [run.lines for run in runs] for name, runs in texts.systems.items()}
    buckets = word_accuracy.by_frequency(seeds, reference, counts, split)
    known_words = sum(bucket.words for bucket in buckets if bucket.low)
    if known_words < sum(bucket.words for bucket in buckets) / 3:
        finding = "most of the reference's words are not in the training text"
        advice = "give --train its target side, as raw text"
        scores._notices.append(Notice.with_advice("train", finding, advice))
    return buckets


def compare_scores(
    scores: Scores | Sequence[Scores],
    *,
    systems: Sequence[str] | None = None,
    test: str = "bootstrap",
    paired_seeds: bool = False,
    resamples: int = options.RESAMPLES,
    seed: int = options.SEED,
    length_bins: Sequence[int] = options.LENGTH_BINS,
) -> Comparison:
    """Test systems against a baseline on one test set, or on the plain mean of several.

    `scores` is what `score` gave for each test set. Sentences are resampled within each, and pooled
    for the length buckets. A system must have the same seeds, in the same order, in all of them.
    `systems` names those to compare, baseline first; the default is all, in the first set's order.
    A system's result does not depend on which others are compared, but for Holm's correction.
    The other keywords are the command's flags. Warnings are only returned, in the result.
    """
    settings = options.Settings(test, bool(paired_seeds), resamples, seed, length_bins)
    sets = [scores] if isinstance(scores, Scores) else list(scores)
    chosen = _choose_systems(sets, systems)
    if paired_seeds:
        _check_pairs(*chosen)
    notices = [notice for test_set in sets for notice in test_set._notices]
    notices += differences.few_sentence_notices(*chosen)
    measure = sets[0]._measure
    results = tuple(differences.against_baseline(chosen, settings, measure))
    notices += [Notice("length", finding) for finding in tables.length_findings(results)]
    protocols = [test_set._protocol for test_set in sets if test_set._protocol]
    return Comparison(
        systems=results,
        protocol=protocols[0].name if protocols else "none",
        protocol_description=_distinct(protocol.describe() for protocol in protocols),
        signatures={
            metric: _distinct(test_set._signatures[metric] for test_set in sets)
            for metric in sets[0]._signatures
        },
        metric=measure.name,
        metric_title=measure.title,
        lower_is_better=measure.lower_is_better,
        test=test,
        resamples=int(resamples),
        seed=int(seed),
        paired_seeds=settings.paired_seeds,
        test_sets=len(sets),
        sentences=sum(test_set._shape(chosen[0].name)[1] for test_set in sets),
        by_length=tuple(_by_length(sets, chosen, settings)),
        warnings=tuple(dict.fromkeys(notices)),
    )


def _choose_systems(sets: list[Scores], names: Sequence[str] | None) -> list[System]:
    """Check that the test sets can be averaged, and collect the named systems from them."""
    if not sets:
        raise UsageError("there is no test set to compare on")
    protocols = [test_set._protocol for test_set in sets if test_set._protocol]
    if len({(protocol.name, protocol.uncased, protocol.ref_length) for protocol in protocols}) > 1:
        used = _distinct(f"{protocol.name} ({protocol.describe()})" for protocol in protocols)
        raise UsageError(f"a mean needs one protocol, but the test sets were scored as {used}")
    if len({test_set._measure for test_set in sets}) > 1:
        used = _distinct(test_set._measure.title for test_set in sets)
        raise UsageError(f"a mean needs one metric, but the test sets were scored for {used}")
    if names is None:
        names = list(dict.fromkeys(name for test_set in sets for name in test_set.systems))
    if isinstance(names, str) or not names or len(set(names)) < len(names):
        raise UsageError(f"systems must be a list of different names, not {names!r}")
    systems = [System(name, sets) for name in names]
    for system in systems:
        if len(set(system.seeds)) > 1:
            seeds = ", ".join(map(str, system.seeds))
            raise UsageError(
                f"{system.name} needs the same seeds on every test set, but has {seeds}"
            )
    return systems


def _check_pairs(base: System, *others: System) -> None:
    for other in others:
        if other.seeds != base.seeds:
            raise UsageError(
                "--paired-seeds needs the same seeds in the same order for every system, but "
                f"{base.name} has {base.seeds[0]} and {other.name} has {other.seeds[0]}"
            )


def _by_length(
    sets: list[Scores], systems: list[System], settings: options.Settings
) -> Iterator[LengthBucket]:
    if any(test_set._source is None for test_set in sets):
        return
    source = [line for test_set in sets for line in test_set._source or ()]
    unit, lengths = scripts.lengths(source)
    bins, names = settings.length_bins, [system.name for system in systems]
    buckets = np.searchsorted(bins, lengths)
    for index in np.unique(buckets):
        inside = buckets == index
        scores, intervals = {}, {}
        for metric in systems[0].counts:
            counts = [np.hstack(system.counts[metric])[:, inside] for system in systems]
            means = (fmean(metric.score(seeds.sum(1))) for seeds in counts)
            scores[metric.name()] = dict(zip(names, means, strict=True))
            if names[1:] and inside.sum() >= options.FEW_SENTENCES:
                found = differences.intervals(counts, metric.score, settings)
                intervals[metric.name()] = dict(zip(names[1:], found, strict=True))
        yield LengthBucket(
            low=int(bins[index - 1]) + 1 if index else 0,
            high=int(bins[index]) if index < len(bins) else None,
            unit=unit,
            sentences=int(inside.sum()),
            by_metric=scores,
            intervals=intervals,
        )


def _distinct(texts: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(texts))

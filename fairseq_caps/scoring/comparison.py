"""From sentence statistics to systems tested against a baseline."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairseq_caps.errors import UsageError
from fairseq_caps.scoring import differences, formats, languages, metrics, options
from fairseq_caps.scoring.differences import System
from fairseq_caps.scoring.inputs import Systems, Text, Texts
from fairseq_caps.scoring.results import ComparisonData, LengthBucket, SystemResult
from fairseq_caps.scoring.scores import Scorer, Scores, score
from fairseq_caps.scoring.significance import mean


@dataclass(frozen=True, kw_only=True)
class Comparison(ComparisonData):
    """Systems against a baseline, which comes first. `comparison["name"]` finds one."""

    def __getitem__(self, name: str) -> SystemResult:
        return {system.name: system for system in self.systems}[name]

    def to_dict(self) -> dict[str, Any]:
        """What `--format json` prints."""
        return formats.to_dict(self)

    def format(self, format: str = "table", *, metric: str = metrics.DEFAULT) -> str:
        """As "table", "markdown" or "latex", with `metric`'s test; or as "json" or "csv"."""
        return formats.render(self, format, metric)

    def __str__(self) -> str:
        return self.format()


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
    options.check_comparison(test, resamples, seed, length_bins)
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
    options.check_comparison(test, resamples, seed, length_bins)
    sets = [scores] if isinstance(scores, Scores) else list(scores)
    chosen = _choose(sets, systems)
    scorers = list(sets[0]._scorers.values())
    tests = differences.against_baseline(chosen, scorers, test, resamples, seed)
    notices = [notice for each in sets for notice in each._notices]
    notices += differences.check_sizes(chosen)
    return Comparison._from_fields(
        systems=tuple(
            SystemResult._from_fields(**_score_fields(system, scorers), **fields)
            for system, fields in zip(chosen, tests, strict=True)
        ),
        protocol=sets[0]._protocol.name,
        protocol_description=_distinct(each._protocol.describe() for each in sets),
        **{
            metric.field("signature"): _distinct(each._signatures[metric] for each in sets)
            for metric in sets[0]._signatures
        },
        test=test,
        resamples=int(resamples),
        seed=int(seed),
        test_sets=len(sets),
        sentences=sum(each._sentences for each in sets),
        by_length=tuple(_by_length(sets, chosen, scorers, length_bins)),
        warnings=tuple(dict.fromkeys(notices)),
    )


def _choose(sets: list[Scores], names: Sequence[str] | None) -> list[System]:
    if not sets:
        raise UsageError("there is no test set to compare on")
    if len({(s._protocol.name, s._protocol.uncased, s._protocol.ref_length) for s in sets}) > 1:
        used = _distinct(f"{s._protocol.name} ({s._protocol.describe()})" for s in sets)
        raise UsageError(f"a mean needs one protocol, but the test sets were scored as {used}")
    if names is None:
        names = list(dict.fromkeys(name for each in sets for name in each.systems))
    if isinstance(names, str) or not names or len(set(names)) < len(names):
        raise UsageError(f"systems must be a list of different names, not {names!r}")
    systems = [System(name, [each._statistics(name) for each in sets]) for name in names]
    for system in systems:
        if any(len(rows) != system.seeds for rows in system.rows):
            seeds = ", ".join(str(len(rows)) for rows in system.rows)
            raise UsageError(
                f"{system.name} needs the same seeds on every test set, but has {seeds}"
            )
    return systems


def _score_fields(system: System, scorers: list[Scorer]) -> dict[str, Any]:
    fields: dict[str, Any] = {"name": system.name}
    totals = np.sum([sums.mean(0) for sums in system.sums], axis=0)
    for scorer in scorers:
        metric, seeds = scorer.metric, system.seed_scores(scorer)
        fields[metric.field()] = mean(seeds)
        fields[metric.field("seeds")] = tuple(seeds.tolist())
        fields[metric.field("sd")] = float(seeds.std(ddof=1)) if len(seeds) > 1 else None
        fields |= metric.details(totals[scorer.columns])
    return fields


def _by_length(
    sets: list[Scores], systems: list[System], scorers: list[Scorer], bins: Sequence[int]
) -> Iterator[LengthBucket]:
    if any(each._source is None for each in sets):
        return
    source = [line for each in sets for line in each._source or ()]
    unit = "characters" if languages.is_unsegmented(source) else "words"
    buckets = np.searchsorted(bins, languages.lengths(source, unit))
    pooled = {system.name: np.concatenate(system.rows, axis=1) for system in systems}
    for index in np.unique(buckets):
        inside = buckets == index
        sums = {name: rows[:, inside].sum(1, dtype=np.int64) for name, rows in pooled.items()}
        yield LengthBucket._from_fields(
            low=int(bins[index - 1]) + 1 if index else 0,
            high=int(bins[index]) if index < len(bins) else None,
            unit=unit,
            sentences=int(inside.sum()),
            **{
                scorer.metric.field(): {name: mean(scorer(each)) for name, each in sums.items()}
                for scorer in scorers
            },
        )


def _distinct(texts: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(texts))

"""From text to sentence statistics: the slow step, done once for a test set.

A corpus score is a function of the sentences' summed counts, so resampling needs no text.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fairseq_caps.errors import UsageError
from fairseq_caps.scoring import checks, forms, inputs, metrics, options, sentence_scores
from fairseq_caps.scoring.inputs import Systems, Text, Texts
from fairseq_caps.scoring.measure import Measure
from fairseq_caps.scoring.metrics._base import Metric
from fairseq_caps.scoring.metrics._score import Score
from fairseq_caps.scoring.metrics.chrf import Chrf
from fairseq_caps.scoring.protocols import Protocol
from fairseq_caps.scoring.results import Notice
from fairseq_caps.scoring.significance import Array, Counts
from fairseq_caps.text import languages


@dataclass(eq=False, repr=False)
class Scores:
    """Every system's sentence statistics on one test set. `score` makes it."""

    _counts: dict[str, dict[type[Metric], Counts]]
    _measure: Measure  # the metric that decides
    _protocol: Protocol | None = None  # None if there is no text
    _signatures: dict[type[Metric], str] = field(default_factory=dict)
    _notices: list[Notice] = field(default_factory=list)
    _source: list[str] | None = None

    @property
    def systems(self) -> tuple[str, ...]:
        return tuple(self._counts)

    def sentence_chrf(self, system: str) -> Array:
        """Each sentence's chrF, as an array of shape (seeds, sentences)."""
        if self._protocol is None:
            raise UsageError("these are another metric's numbers, with no text to give a chrF")
        return Chrf.score(self._statistics(system)[Chrf])

    def _statistics(self, system: str) -> dict[type[Metric], Counts]:
        """For each metric, (seeds, sentences, counts)."""
        if system not in self.systems:
            raise UsageError(f"no system is named {system}; there are {', '.join(self.systems)}")
        return self._counts[system]

    def _shape(self, system: str) -> tuple[int, ...]:
        """Its seeds, and the sentences."""
        return next(iter(self._statistics(system).values())).shape[:2]


def of_text(given: inputs.Inputs, protocol: Protocol, metric: str) -> Scores:
    is_normalised = forms.unify_accents(given)
    references = by_sentence([document.lines for document in given.references])
    hint = languages.from_file_names(document.name for document in given.references)
    protocol, notices = protocol.for_references([refs[0] for refs in references], hint)
    found = Scores({name: {} for name in given.systems}, Measure.of(metric), protocol)
    found._notices = [*given.notices, *notices, *checks.check(given, references, protocol)]
    found._source = given.source.lines if given.source else None

    runs = [run.lines for run in given.runs]
    ends = np.cumsum(list(map(len, given.systems.values())))
    sizes = set(map(len, references))
    for kind in metrics.usual_and(metric):
        counter = kind(protocol)
        parts = np.split(count(counter, runs, references), ends[:-1])
        for name, counts in zip(given.systems, parts, strict=True):
            found._counts[name][kind] = counts
        signature = counter.signature(min(sizes) if len(sizes) == 1 else None)
        found._signatures[kind] = signature + "|unicode:NFC" * is_normalised
    return found


def add_numbers(
    scores: Scores, numbers: dict[str, list[list[float]]], title: str, lower_is_better: bool
) -> Scores:
    """Another program's, by system, seed and sentence. They then decide."""
    kind = metrics.load(metrics.OUTSIDE)
    for name, seeds in numbers.items():
        scores._counts.setdefault(name, {})[kind] = Score.counts(seeds)
    scores._measure = Measure(metrics.OUTSIDE, title, lower_is_better)
    scores._signatures[kind] = f"mean:sentences|better:{'lower' if lower_is_better else 'higher'}"
    return scores


def of_numbers(
    systems: Systems, source: Text | None, encoding: str | None, lower_is_better: bool
) -> Scores:
    numbers = sentence_scores.load(systems, encoding)
    found = add_numbers(
        Scores({}, Measure.of(metrics.OUTSIDE)), numbers, Score.title, lower_is_better
    )
    if source is not None:
        given, (name, seeds) = inputs.load_source(source, encoding), next(iter(numbers.items()))
        sentence_scores.check_count(name, len(seeds[0]), len(given.lines), given.name)
        found._source = given.lines
    for name, seeds in numbers.items():
        if len(set(map(tuple, seeds))) < len(seeds):
            finding = f"two seeds of {name} have the same scores"
            found._notices.append(Notice("same-seeds", f"{finding}, {checks.UNDERSTATED}"))
    return found


def by_sentence(references: Sequence[Sequence[str]]) -> list[list[str]]:
    """Each sentence's references, without the missing ones."""
    rows = zip(*references, strict=True)
    return [[ref for ref in refs if ref.strip()] or list(refs) for refs in rows]


def count(metric: Metric, runs: list[list[str]], references: Sequence[Sequence[str]]) -> Counts:
    """(runs, sentences, counts), given each sentence's references.

    sacrebleu would keep every reference's n-grams, over a gigabyte at 30,000 lines. Going through
    all the runs a sentence at a time keeps one sentence's, and counts a repeated translation once.
    """
    rows = []
    for refs, *hypotheses in zip(references, *runs, strict=True):
        distinct = list(set(hypotheses))
        counts = dict(zip(distinct, metric.count(distinct, refs), strict=True))
        # The casting rule refuses to cut a fraction to a whole number.
        rows.append(np.array([counts[t] for t in hypotheses]).astype(np.int32, casting="same_kind"))
    return np.stack(rows, axis=1)


def score(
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
    metric: str = metrics.DEFAULT,
) -> Scores:
    """Read and score systems on one test set, for `compare_scores`.

    A *text* is a path (plain, mteval, WMT's XML or fairseq-generate's output) or a list of lines.

    `systems` maps each name to a list of texts, one a seed, or to one path. So one seed in memory
    is `{"name": [lines]}`. Or it is a list of the command's words: `FILE` or `NAME=FILE,FILE`.
    `references` is a list of texts, or one path. The keywords are the flags of the same names in
    `fairseq-caps compare --help`. Bad input raises a ValueError that names the file and the cause.
    """
    chosen = Protocol(protocol, lowercase, tokenize, target_lang, ref_length)
    options.check_choice("--metric", metric, metrics.names())
    given = inputs.load(systems, references, source, encoding, target_lang)
    forms.put_right(given)
    return of_text(given, chosen, metric)

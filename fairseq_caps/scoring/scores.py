"""From text to sentence statistics: the slow step, done once for a test set.

A corpus score is a function of the sentences' summed counts, so resampling needs no text.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from fairseq_caps.errors import UsageError
from fairseq_caps.scoring import checks, inputs, metrics, options, sentence_scores
from fairseq_caps.scoring.inputs import Inputs, Systems, Text, Texts
from fairseq_caps.scoring.measure import UNTITLED, Measure
from fairseq_caps.scoring.metrics._base import Metric
from fairseq_caps.scoring.metrics.chrf import Chrf
from fairseq_caps.scoring.protocols import Protocol
from fairseq_caps.scoring.results import Notice
from fairseq_caps.scoring.significance import Array, Counts
from fairseq_caps.text import languages


class Score(Metric):
    """The mean of numbers that another program gave the sentences, such as COMET's.

    Its counts are each number and a one to divide by. It reads no text, so it has no instances.
    """

    title = UNTITLED

    @staticmethod
    def score(sums: NDArray) -> Array:
        return sums[..., 0] / sums[..., 1]


@dataclass(eq=False, repr=False)
class Scores:
    """Every system's sentence statistics on one test set. `score` makes it."""

    _counts: dict[str, dict[type[Metric], Counts]]
    _measure: Measure  # the metric that decides
    _protocol: Protocol | None = None  # None if there is no text
    _signatures: dict[str, str] = field(default_factory=dict)  # by metric
    _notices: list[Notice] = field(default_factory=list)
    _source: list[str] | None = None

    @property
    def systems(self) -> tuple[str, ...]:
        return tuple(self._counts)

    def sentence_chrf(self, system: str) -> Array:
        """Return each sentence's chrF, as an array of shape (seeds, sentences)."""
        if self._protocol is None:
            raise UsageError("there is no chrF, since numbers were given in place of translations")
        return Chrf.score(self._statistics(system)[Chrf])

    def _statistics(self, system: str) -> dict[type[Metric], Counts]:
        """Return a system's counts in each metric, as (seeds, sentences, counts)."""
        if system not in self.systems:
            raise UsageError(f"no system is named {system}; there are {', '.join(self.systems)}")
        return self._counts[system]

    def _shape(self, system: str) -> tuple[int, ...]:
        """Return a system's numbers of seeds and of sentences."""
        return next(iter(self._statistics(system).values())).shape[:2]


def score_text(texts: Inputs, protocol: Protocol, metric: str) -> Scores:
    """Count every translation's statistics, for the fast metrics and for `metric`."""
    signature_suffix = "|unicode:NFC" if checks.unify_accents(texts) else ""
    references = by_sentence([document.lines for document in texts.references])
    hint = languages.from_file_names(document.name for document in texts.references)
    protocol, notices = protocol.for_references([refs[0] for refs in references], hint)
    scores = Scores({name: {} for name in texts.systems}, Measure.of(metric), protocol)
    scores._notices = [*texts.notices, *notices, *checks.doubts(texts, references, protocol)]
    scores._source = texts.source.lines if texts.source else None

    runs = [run.lines for run in texts.runs]
    ends = np.cumsum(list(map(len, texts.systems.values())))
    sizes = set(map(len, references))
    for metric_type in metrics.to_compute(metric):
        counter = metric_type(protocol)
        by_system = np.split(count(counter, runs, references), ends[:-1])
        for name, counts in zip(texts.systems, by_system, strict=True):
            scores._counts[name][metric_type] = counts
        signature = counter.signature(min(sizes) if len(sizes) == 1 else None)
        scores._signatures[metric_type.name()] = signature + signature_suffix
    return scores


def add_numbers(
    scores: Scores, numbers: dict[str, list[list[float]]], title: str, lower_is_better: bool
) -> Scores:
    """Add another program's numbers, by system, seed and sentence, as the metric that decides."""
    for name, seeds in numbers.items():
        values = np.array(seeds, dtype=np.float64)
        counts = np.stack([values, np.ones_like(values)], axis=-1)
        scores._counts.setdefault(name, {})[Score] = counts  # type: ignore[type-abstract]
    scores._measure = Measure(metrics.EXTERNAL, title, lower_is_better)
    better = "lower" if lower_is_better else "higher"
    scores._signatures[metrics.EXTERNAL] = f"mean:sentences|better:{better}"
    return scores


def score_numbers(
    systems: Systems, source: Text | None, encoding: str | None, lower_is_better: bool
) -> Scores:
    """Read files that hold one number per sentence, in place of translations."""
    numbers = sentence_scores.load(systems, encoding)
    empty = Scores({}, Measure(metrics.EXTERNAL, UNTITLED, lower_is_better))
    scores = add_numbers(empty, numbers, UNTITLED, lower_is_better)
    if source is not None:
        document, (name, seeds) = inputs.load_source(source, encoding), next(iter(numbers.items()))
        sentence_scores.check_count(name, len(seeds[0]), len(document.lines), document.name)
        scores._source = document.lines
    for name, seeds in numbers.items():
        if len(set(map(tuple, seeds))) < len(seeds):
            finding = f"two seeds of {name} have the same scores"
            scores._notices.append(Notice("same-seeds", f"{finding}, {checks.UNDERSTATED}"))
    return scores


def by_sentence(references: Sequence[Sequence[str]]) -> list[list[str]]:
    """List each sentence's references, without the missing ones."""
    rows = zip(*references, strict=True)
    return [[ref for ref in refs if ref.strip()] or list(refs) for refs in rows]


def count(metric: Metric, runs: list[list[str]], references: Sequence[Sequence[str]]) -> Counts:
    """Count each run against each sentence's references, giving (runs, sentences, counts).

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
    texts = inputs.load(systems, references, source, encoding, target_lang)
    checks.check_and_join_subwords(texts)
    return score_text(texts, chosen, metric)

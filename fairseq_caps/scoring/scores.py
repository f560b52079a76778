"""From text to sentence statistics: the slow step, done once for a test set.

A sentence's row holds every metric's counts, side by side. A corpus score is a function of the sum
of rows, so resampling needs no text.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fairseq_caps.errors import UsageError
from fairseq_caps.scoring import checks, inputs, languages, metrics
from fairseq_caps.scoring.inputs import Systems, Text, Texts
from fairseq_caps.scoring.metrics._base import Metric
from fairseq_caps.scoring.metrics.chrf import Chrf
from fairseq_caps.scoring.protocols import Protocol
from fairseq_caps.scoring.significance import Array, Counts


@dataclass(frozen=True)
class Scorer:
    """A metric and its place in a row. Called with sums of whole rows, it gives their scores."""

    metric: type[Metric]
    columns: slice

    def __call__(self, sums: NDArray) -> Array:
        return self.metric.score(sums[..., self.columns])


class Scores:
    """Every system's sentence statistics on one test set. `score` makes it."""

    def __init__(self, given: inputs.Inputs, protocol: Protocol) -> None:
        references = [
            [ref for ref in refs if ref.strip()] or list(refs)
            for refs in zip(*(document.lines for document in given.references), strict=True)
        ]
        hint = languages.from_file_names(document.name for document in given.references)
        protocol, notices = protocol.for_references([refs[0] for refs in references], hint)
        self._protocol = protocol
        self._notices = [*given.notices, *notices, *checks.check(given, references, protocol)]
        self._source = given.source.lines if given.source else None
        self._sentences = len(references)

        runs = [run.lines for seeds in given.systems.values() for run in seeds]
        sizes = set(map(len, references))
        self._scorers: dict[type[Metric], Scorer] = {}
        self._signatures: dict[type[Metric], str] = {}
        parts, start = [], 0
        for metric in metrics.load_all():
            counter = metric(protocol)
            parts.append(_count(counter, runs, references))
            self._signatures[metric] = counter.signature(min(sizes) if len(sizes) == 1 else None)
            self._scorers[metric] = Scorer(metric, slice(start, start + metric.width))
            start += metric.width
        ends = np.cumsum([len(seeds) for seeds in given.systems.values()])
        by_system = np.split(np.concatenate(parts, axis=-1), ends[:-1])
        self._rows = dict(zip(given.systems, by_system, strict=True))

    @property
    def systems(self) -> tuple[str, ...]:
        return tuple(self._rows)

    def sentence_chrf(self, system: str) -> Array:
        """Each sentence's chrF, as an array of shape (seeds, sentences)."""
        return self._scorers[Chrf](self._statistics(system))

    def _statistics(self, system: str) -> Counts:
        if system not in self._rows:
            raise UsageError(f"no system is named {system}; there are {', '.join(self._rows)}")
        return self._rows[system]


def _count(metric: Metric, runs: list[list[str]], references: Sequence[Sequence[str]]) -> Counts:
    """(runs, sentences, width), given each sentence's references.

    sacrebleu would keep every reference's n-grams, over a gigabyte at 30,000 lines. Going through
    all the runs a sentence at a time keeps one sentence's, and counts a repeated translation once.
    """
    rows = np.empty((len(runs), len(references), metric.width), np.int32)
    for index, (refs, *hypotheses) in enumerate(zip(references, *runs, strict=True)):
        distinct = list(set(hypotheses))
        counts = dict(zip(distinct, metric.count(distinct, refs), strict=True))
        # Unlike an assignment, this refuses to cut a fraction to a whole number.
        np.copyto(rows[:, index], np.array([counts[text] for text in hypotheses]))
    return rows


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
) -> Scores:
    """Read and score systems on one test set, for `compare_scores`.

    A *text* is a path (plain, mteval or fairseq-generate's output) or a list of lines.

    Args:
        systems: maps each name to a list of texts, one a seed, or to one path. So one seed in
            memory is `{"name": [lines]}`. Or a list of the command's words: `FILE` or
            `NAME=FILE,FILE`.
        references: a list of texts, or one path.
        source: a text. It adds scores by source length and, as mteval, sets the order of segments.
        protocol: "sacrebleu", "nist", "tokenized" or "compound-split".
        lowercase: ignore case, in every metric. "nist" always does.
        tokenize: sacrebleu's tokeniser, for the first two protocols. The default is "zh" for
            Chinese references, else "13a".
        target_lang: the language of Moses's rules, for the last two. The default is the suffix of
            the references' file names.
        ref_length: "closest" or, for "nist", "shortest".
        encoding: that of the files that are not UTF-8 or UTF-16.

    Raises:
        ValueError: for bad input, with a message that names the file and the cause.
    """
    chosen = Protocol(protocol, lowercase, tokenize, target_lang, ref_length)
    return Scores(inputs.load(systems, references, source, encoding), chosen)

"""From text to sentence statistics: the slow step, done once for a test set.

A corpus score is a function of the sentences' summed counts, so resampling needs no text.
"""

from collections.abc import Sequence

import numpy as np

from fairseq_caps.errors import UsageError
from fairseq_caps.scoring import checks, inputs, metrics
from fairseq_caps.scoring.inputs import Systems, Text, Texts
from fairseq_caps.scoring.metrics._base import Metric
from fairseq_caps.scoring.metrics.chrf import Chrf
from fairseq_caps.scoring.protocols import Protocol
from fairseq_caps.scoring.significance import Array, Counts
from fairseq_caps.text import languages


class Scores:
    """Every system's sentence statistics on one test set. `score` makes it."""

    def __init__(self, given: inputs.Inputs, protocol: Protocol) -> None:
        references = by_sentence([document.lines for document in given.references])
        hint = languages.from_file_names(document.name for document in given.references)
        protocol, notices = protocol.for_references([refs[0] for refs in references], hint)
        self.systems = tuple(given.systems)
        self._seeds = {name: len(runs) for name, runs in given.systems.items()}
        self._protocol = protocol
        self._notices = [*given.notices, *notices, *checks.check(given, references, protocol)]
        self._source = given.source.lines if given.source else None
        self._sentences = len(references)

        runs = [run.lines for seeds in given.systems.values() for run in seeds]
        ends = np.cumsum(list(self._seeds.values()))
        sizes = set(map(len, references))
        self._counts: dict[str, dict[type[Metric], Counts]] = {name: {} for name in self.systems}
        self._signatures: dict[type[Metric], str] = {}
        for metric in metrics.load_all():
            counter = metric(protocol)
            parts = np.split(count(counter, runs, references), ends[:-1])
            for name, counts in zip(self.systems, parts, strict=True):
                self._counts[name][metric] = counts
            self._signatures[metric] = counter.signature(min(sizes) if len(sizes) == 1 else None)

    def sentence_chrf(self, system: str) -> Array:
        """Each sentence's chrF, as an array of shape (seeds, sentences)."""
        return Chrf.score(self._statistics(system)[Chrf])

    def _statistics(self, system: str) -> dict[type[Metric], Counts]:
        """For each metric, (seeds, sentences, counts)."""
        if system not in self.systems:
            raise UsageError(f"no system is named {system}; there are {', '.join(self.systems)}")
        return self._counts[system]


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
) -> Scores:
    """Read and score systems on one test set, for `compare_scores`.

    A *text* is a path (plain, mteval, WMT's XML or fairseq-generate's output) or a list of lines.

    `systems` maps each name to a list of texts, one a seed, or to one path. So one seed in memory
    is `{"name": [lines]}`. Or it is a list of the command's words: `FILE` or `NAME=FILE,FILE`.
    `references` is a list of texts, or one path. The keywords are the flags of the same names in
    `fairseq-caps compare --help`. Bad input raises a ValueError that names the file and the cause.
    """
    chosen = Protocol(protocol, lowercase, tokenize, target_lang, ref_length)
    return Scores(inputs.load(systems, references, source, encoding, target_lang), chosen)

"""From text to sentence statistics: the slow step, done once for a test set."""

from fairseq_caps.errors import UsageError
from fairseq_caps.scoring import checks, inputs, languages, metrics
from fairseq_caps.scoring.inputs import Systems, Text, Texts
from fairseq_caps.scoring.protocols import Protocol


class Scores:
    """Every system's sentence statistics on one test set. `score` makes it."""

    def __init__(self, given: inputs.Inputs, protocol: Protocol) -> None:
        references = [
            [ref for ref in refs if ref.strip()] or list(refs)
            for refs in zip(*(document.lines for document in given.references), strict=True)
        ]
        hint = languages.from_file_names(document.name for document in given.references)
        protocol, notices = protocol.settled([refs[0] for refs in references], hint)
        self._protocol = protocol
        self._signatures = protocol.signatures(references)
        self._notices = [*given.notices, *notices, *checks.check(given, references, protocol)]
        self._source = given.source.lines if given.source else None
        self._sentences = len(references)

        runs = [run.lines for seeds in given.systems.values() for run in seeds]
        rows = metrics.sentence_statistics(runs, references, protocol)
        self._rows: dict[str, metrics.Counts] = {}
        for name, seeds in given.systems.items():
            self._rows[name], rows = rows[: len(seeds)], rows[len(seeds) :]

    @property
    def systems(self) -> tuple[str, ...]:
        return tuple(self._rows)

    def sentence_chrf(self, system: str) -> metrics.Array:
        """Each sentence's chrF, as an array of shape (seeds, sentences)."""
        return metrics.chrf(self._statistics(system))

    def _statistics(self, system: str) -> metrics.Counts:
        if system not in self._rows:
            raise UsageError(f"no system is named {system}; there are {', '.join(self._rows)}")
        return self._rows[system]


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
        lowercase: ignore case, in BLEU and chrF. "nist" always does.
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

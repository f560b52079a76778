"""How often each word is in a run's training text. Counting takes minutes, so it is stored."""

import contextlib

from fairseq_caps.corpora import Prepared
from fairseq_caps.corpora.prepared import codecs_of, training_lines
from fairseq_caps.display import progress
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.store.run import Run
from fairseq_caps.records import Versioned, read_versioned
from fairseq_caps.scoring import word_accuracy
from fairseq_caps.scoring.metrics.bleu import Bleu
from fairseq_caps.scoring.protocols import Protocol

FORMAT_VERSION = 1


class WordCounts(Versioned):
    """word_counts.json"""

    made_from: str  # the data's fingerprint, and the protocol
    counts: dict[str, int]


def of_run(
    run: Run, data: Prepared, protocol: Protocol
) -> tuple[dict[str, int], word_accuracy.Split] | None:
    """Give the counts, and a function that splits raw text alike; None if the text is gone.

    Only its subwords are kept, so every text goes through them, and then through BLEU's tokeniser.
    """
    target = codecs_of(data)[1]
    split = word_accuracy.in_tokens(target.words, Bleu(protocol).tokenize)
    path, made_from = run.root / "word_counts.json", f"{data.fingerprint}; {protocol.describe()}"
    stored = None
    with contextlib.suppress(OSError, UsageError):
        stored = read_versioned(path, WordCounts, FORMAT_VERSION)
    if stored is None or stored.made_from != made_from:
        if (lines := training_lines(data, 1)) is None:
            return None
        with progress.task("counting the training text's words"):
            counts = word_accuracy.frequencies(lines, split)
        stored = WordCounts(format_version=FORMAT_VERSION, made_from=made_from, counts=counts)
        stored.write(path)
    return stored.counts, lambda line: split(target.encode(line))

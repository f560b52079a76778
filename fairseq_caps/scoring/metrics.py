"""sacrebleu's sentence statistics as arrays, and its formulas over many sums of them at once.

A sentence's row holds BLEU's 10 counts and then chrF's 18. A corpus score is a function of the
sum of rows, so resampling needs no text.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from fairseq_caps.scoring.protocols import Protocol

Array = NDArray[np.float64]
Counts = NDArray[np.int32]
Metric = Callable[[NDArray], Array]

HYP_LENGTH, REF_LENGTH = 0, 1
BLEU_COLUMNS, COLUMNS = 10, 28


def sentence_statistics(
    runs: Sequence[Sequence[str]], references: Sequence[Sequence[str]], protocol: Protocol
) -> Counts:
    """(runs, sentences, COLUMNS), given each sentence's references.

    sacrebleu would keep every reference's n-grams, over a gigabyte at 30,000 lines. Going through
    all the runs a sentence at a time keeps one sentence's, and scores a repeated translation once.
    """
    bleu, chrf = protocol.metrics()
    tokenize = protocol.tokenizer(bleu)
    rows = np.empty((len(runs), len(references), COLUMNS), np.int32)
    for index, (refs, *hypotheses) in enumerate(zip(references, *runs, strict=True)):
        words = bleu._extract_reference_info([tokenize(ref) for ref in refs])
        if protocol.ref_length == "shortest":
            words["ref_lens"] = [min(words["ref_lens"])]
        characters = chrf._extract_reference_info([chrf._preprocess_segment(ref) for ref in refs])
        known = {
            text: bleu._compute_segment_statistics(tokenize(text), words)
            + chrf._compute_segment_statistics(chrf._preprocess_segment(text), characters)
            for text in set(hypotheses)
        }
        rows[:, index] = [known[text] for text in hypotheses]
    return rows


def bleu(sums: NDArray) -> Array:
    """(..., columns) -> (...), with sacrebleu's default smoothing."""
    # Columns first: numpy is slow at reducing a short last axis.
    counts = np.moveaxis(sums[..., :BLEU_COLUMNS], -1, 0).astype(np.float64, order="C")
    matches, totals = counts[2:6], counts[6:]
    defined = matches.any(0) & totals.all(0)
    if not matches.all():
        matches = np.where(matches > 0, matches, 0.5 ** np.cumsum(matches == 0, axis=0))
    precision = (matches / np.maximum(totals, 1)).prod(0) ** 0.25
    brevity = np.exp(np.minimum(0, 1 - counts[REF_LENGTH] / np.maximum(counts[HYP_LENGTH], 1)))
    return np.where(defined, 100 * brevity * precision, 0.0)


def chrf(sums: NDArray) -> Array:
    """(..., COLUMNS) -> (...): chrF2 over the orders that both sides have."""
    counts = np.moveaxis(sums[..., BLEU_COLUMNS:], -1, 0).astype(np.float64, order="C")
    hyp, ref, matches = counts[0::3], counts[1::3], counts[2::3]
    orders = np.maximum(((hyp > 0) & (ref > 0)).sum(0), 1)
    precision = (matches / np.maximum(hyp, 1)).sum(0) / orders
    recall = (matches / np.maximum(ref, 1)).sum(0) / orders
    return 500 * precision * recall / np.where(recall > 0, 4 * precision + recall, 1)


METRICS: dict[str, Metric] = {"bleu": bleu, "chrf": chrf}

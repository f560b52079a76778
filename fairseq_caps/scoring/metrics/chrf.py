"""chrF2 on the plain text. Each of six orders counts the two sides' n-grams and their matches."""

import numpy as np
import sacrebleu
from numpy.typing import NDArray

from fairseq_caps.scoring.metrics._base import SacrebleuMetric
from fairseq_caps.scoring.protocols import Protocol
from fairseq_caps.scoring.significance import Array


class Chrf(SacrebleuMetric):
    title = "chrF"

    def __init__(self, protocol: Protocol) -> None:
        super().__init__(protocol)
        self.scorer = sacrebleu.CHRF(lowercase=protocol.uncased)

    @staticmethod
    def score(sums: NDArray) -> Array:
        """Compute chrF2 over the n-gram orders that both sides have."""
        counts = np.moveaxis(sums, -1, 0).astype(np.float64, order="C")
        hyp, ref, matches = counts[0::3], counts[1::3], counts[2::3]
        orders = np.maximum(((hyp > 0) & (ref > 0)).sum(0), 1)
        precision = (matches / np.maximum(hyp, 1)).sum(0) / orders
        recall = (matches / np.maximum(ref, 1)).sum(0) / orders
        return 500 * precision * recall / np.where(recall > 0, 4 * precision + recall, 1)

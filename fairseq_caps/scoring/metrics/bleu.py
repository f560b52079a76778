"""BLEU on the protocol's tokens. Its counts are two lengths, four matches and four totals."""

import importlib.metadata
from collections.abc import Sequence

import numpy as np
import sacrebleu
from numpy.typing import NDArray

from fairseq_caps.scoring.metrics._base import SacrebleuMetric
from fairseq_caps.scoring.protocols import Protocol
from fairseq_caps.scoring.significance import Array, Counts

_HYP_LENGTH, _REF_LENGTH = 0, 1


class Bleu(SacrebleuMetric):
    title = "BLEU"

    def __init__(self, protocol: Protocol) -> None:
        super().__init__(protocol)
        self._split = protocol.tokenizer()  # first, since it explains a missing package
        tokenize = protocol.tokenize or "none"
        self.scorer = sacrebleu.BLEU(lowercase=protocol.uncased, tokenize=tokenize)

    def tokenize(self, text: str) -> str:
        return self._split(text) if self.protocol.uses_moses else super().tokenize(text)

    def count(self, hypotheses: Sequence[str], references: Sequence[str]) -> list[list[int]]:
        rows = super().count(hypotheses, references)
        if self.protocol.ref_length == "shortest":
            shortest = min(len(self.tokenize(reference).split()) for reference in references)
            for row in rows:
                row[_REF_LENGTH] = shortest
        return rows

    @staticmethod
    def score(sums: NDArray) -> Array:
        """Compute BLEU with sacrebleu's default smoothing."""
        # Columns first: numpy is slow at reducing a short last axis.
        counts = np.moveaxis(sums, -1, 0).astype(np.float64, order="C")
        matches, totals = counts[2:6], counts[6:]
        defined = matches.any(0) & totals.all(0)
        if not matches.all():
            matches = np.where(matches > 0, matches, 0.5 ** np.cumsum(matches == 0, axis=0))
        precision = (matches / np.maximum(totals, 1)).prod(0) ** 0.25
        ratio = counts[_REF_LENGTH] / np.maximum(counts[_HYP_LENGTH], 1)
        return np.where(defined, 100 * np.exp(np.minimum(0, 1 - ratio)) * precision, 0.0)

    def signature(self, references: int | None, **departures: str) -> str:
        if self.protocol.uses_moses:
            split = "-compound-split" if self.protocol.name == "compound-split" else ""
            departures["tok"] = f"moses-{self.protocol.target_lang}{split}"
            departures["sacremoses"] = importlib.metadata.version("sacremoses")
        if self.protocol.ref_length != "closest":
            departures["reflen"] = self.protocol.ref_length
        return super().signature(references, **departures)

    @staticmethod
    def lengths(sets: Sequence[Counts]) -> tuple[float, float]:
        """Count the translations' and the references' tokens on all sets, averaged over seeds."""
        sums = np.sum([counts.sum(1).mean(0) for counts in sets], axis=0)
        return float(sums[_HYP_LENGTH]), float(sums[_REF_LENGTH])

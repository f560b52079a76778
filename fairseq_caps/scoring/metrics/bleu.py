"""BLEU on the protocol's tokens. Its counts are two lengths, four matches and four totals."""

import importlib.metadata
from collections.abc import Sequence

import numpy as np
import sacrebleu
from numpy.typing import NDArray

from fairseq_caps.errors import OptionError
from fairseq_caps.scoring.metrics._sacrebleu import SacrebleuMetric
from fairseq_caps.scoring.protocols import Protocol
from fairseq_caps.scoring.significance import Array

_HYP_LENGTH, _REF_LENGTH = 0, 1
_PLAIN_FIELDS = ("delta", "ci", "p", "p_holm", "signature")  # `p`, where others have `chrf_p`


class Bleu(SacrebleuMetric):
    title, width = "BLEU", 10

    def __init__(self, protocol: Protocol) -> None:
        super().__init__(protocol)
        self._moses = protocol.moses_tokenizer() if protocol.uses_moses else None
        tokenize = protocol.tokenize or "none"
        try:
            self.scorer = sacrebleu.BLEU(lowercase=protocol.uncased, tokenize=tokenize)
        except (ImportError, RuntimeError):
            reason = f"needs more packages: pip install 'sacrebleu[{tokenize[:2]}]'"
            raise OptionError("--tokenize", tokenize, reason) from None

    def tokenize(self, text: str) -> str:
        return self._moses(text) if self._moses else super().tokenize(text)

    def count(self, hypotheses: Sequence[str], references: Sequence[str]) -> list[list[int]]:
        rows = super().count(hypotheses, references)
        if self.protocol.ref_length == "shortest":
            shortest = min(len(self.tokenize(reference).split()) for reference in references)
            for row in rows:
                row[_REF_LENGTH] = shortest
        return rows

    @staticmethod
    def score(sums: NDArray) -> Array:
        """With sacrebleu's default smoothing."""
        # Columns first: numpy is slow at reducing a short last axis.
        counts = np.moveaxis(sums, -1, 0).astype(np.float64, order="C")
        matches, totals = counts[2:6], counts[6:]
        defined = matches.any(0) & totals.all(0)
        if not matches.all():
            matches = np.where(matches > 0, matches, 0.5 ** np.cumsum(matches == 0, axis=0))
        precision = (matches / np.maximum(totals, 1)).prod(0) ** 0.25
        ratio = counts[_REF_LENGTH] / np.maximum(counts[_HYP_LENGTH], 1)
        return np.where(defined, 100 * np.exp(np.minimum(0, 1 - ratio)) * precision, 0.0)

    def departures(self) -> dict[str, str]:
        protocol, found = self.protocol, {}
        if protocol.uses_moses:
            split = "-compound-split" if protocol.name == "compound-split" else ""
            found["tok"] = f"moses-{protocol.target_lang}{split}"
            found["sacremoses"] = importlib.metadata.version("sacremoses")
        if protocol.ref_length != "closest":
            found["reflen"] = protocol.ref_length
        return found

    @staticmethod
    def details(sums: Array) -> dict[str, float]:
        return {"hyp_length": float(sums[_HYP_LENGTH]), "ref_length": float(sums[_REF_LENGTH])}

    @classmethod
    def field(cls, fact: str = "") -> str:
        return fact if fact in _PLAIN_FIELDS else super().field(fact)

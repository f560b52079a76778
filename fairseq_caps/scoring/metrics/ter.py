"""The translation edit rate. Its counts are the edits, and the references' mean length."""

from collections.abc import Sequence

import numpy as np
import sacrebleu
from numpy.typing import NDArray

from fairseq_caps.scoring.metrics._base import SacrebleuMetric
from fairseq_caps.scoring.protocols import Protocol
from fairseq_caps.scoring.significance import Array

_PARTS_PER_WORD = 840  # so that the mean length of up to eight references is a whole number
_UNSPACED_TOKENIZERS = ("zh", "ja-mecab", "ko-mecab", "char")  # TER splits only at spaces


class Ter(SacrebleuMetric):
    title = "TER"
    lower_is_better = True
    is_slow = True

    def __init__(self, protocol: Protocol) -> None:
        super().__init__(protocol)
        self.scorer = sacrebleu.TER()
        self._split = protocol.tokenizer() if protocol.tokenize in _UNSPACED_TOKENIZERS else None

    def tokenize(self, text: str) -> str:
        return super().tokenize(self._split(text) if self._split else text)

    def count(self, hypotheses: Sequence[str], references: Sequence[str]) -> list[list[int]]:
        rows = super().count(hypotheses, references)
        return [[round(words * _PARTS_PER_WORD) for words in row] for row in rows]

    @staticmethod
    def score(sums: NDArray) -> Array:
        edits, length = np.moveaxis(sums, -1, 0).astype(np.float64)
        return 100 * np.where(length > 0, edits / np.maximum(length, 1), edits > 0)

    def signature(self, references: int | None, **departures: str) -> str:
        if self._split:
            departures["pretok"] = str(self.protocol.tokenize)
        return super().signature(references, **departures)

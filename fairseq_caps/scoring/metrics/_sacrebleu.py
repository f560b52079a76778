"""Sentence statistics, for which sacrebleu has no public interface that reuses a reference."""

from collections.abc import Sequence

from sacrebleu.metrics import base

from fairseq_caps.scoring.metrics._base import Metric


class SacrebleuMetric(Metric):
    scorer: base.Metric

    def tokenize(self, text: str) -> str:
        return self.scorer._preprocess_segment(text)

    def count(self, hypotheses: Sequence[str], references: Sequence[str]) -> list[list[int]]:
        ngrams = self.scorer._extract_reference_info(list(map(self.tokenize, references)))
        return [
            self.scorer._compute_segment_statistics(self.tokenize(text), ngrams)
            for text in hypotheses
        ]

    def signature(self, references: int | None) -> str:
        # sacrebleu sets this only when it reads a whole corpus itself.
        self.scorer.num_refs = references or -1
        signature = self.scorer.get_signature()
        for key, value in self.departures().items():
            signature.update(key, value)
        return signature.format()

    def departures(self) -> dict[str, str]:
        """For the signature: whatever we do that sacrebleu would not."""
        return {}

"""Text in, training data out. Neither torch nor fairseq is imported."""

from fairseq_caps.corpora.pipeline import prepare
from fairseq_caps.corpora.prepared import EvalSet, Prepared

__all__ = ["EvalSet", "Prepared", "prepare"]

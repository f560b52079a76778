"""BLEU, chrF and significance tests that count both sentences and seeds. Needs no torch.

`compare` does everything for one test set. It is `score`, the slow step, and then
`compare_scores`, which also takes the mean of several test sets and can reuse their scores.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fairseq_caps.scoring.comparison import compare, compare_scores
    from fairseq_caps.scoring.results import (
        Comparison,
        FrequencyBucket,
        LengthBucket,
        Notice,
        SystemResult,
    )
    from fairseq_caps.scoring.scores import Scores, score
    from fairseq_caps.scoring.significance import holm

__all__ = [
    "Comparison",
    "FrequencyBucket",
    "LengthBucket",
    "Notice",
    "Scores",
    "SystemResult",
    "compare",
    "compare_scores",
    "holm",
    "score",
]

# Loaded on first use, so that the command line can read `options` without numpy or sacrebleu.
_MODULES = ("results", "comparison", "scores", "significance")


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    modules = (importlib.import_module(f"{__name__}.{module}") for module in _MODULES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

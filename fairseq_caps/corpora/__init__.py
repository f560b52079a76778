"""Text in, training data out. Neither torch nor fairseq is imported."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fairseq_caps.corpora.pipeline import prepare
    from fairseq_caps.corpora.prepared import EvalSet, Prepared

__all__ = ["EvalSet", "Prepared", "prepare"]


def __getattr__(name: str) -> Any:
    """Load on first use, so that importing `workers` alone needs neither pydantic nor rich."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "pipeline" if name == "prepare" else "prepared"
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)

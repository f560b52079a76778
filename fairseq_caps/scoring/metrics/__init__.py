"""The metrics. A new one is one file here: `exact.py` defines `Exact`, a `_base.Metric`."""

import importlib
import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fairseq_caps.scoring.metrics._base import Metric

DEFAULT = "bleu"
EXTERNAL = "score"  # numbers that another program gave the sentences


def names() -> list[str]:
    """List the metrics, the default first. None is imported, so the argument parser may ask."""
    files = sorted(file.name for file in pkgutil.iter_modules(__path__) if file.name[0] != "_")
    return list(dict.fromkeys([DEFAULT, *files]))


def load(name: str) -> "type[Metric]":
    return getattr(importlib.import_module(f"{__name__}.{name}"), name.capitalize())


def to_compute(chosen: str) -> "list[type[Metric]]":
    """Load every metric that is fast, and the chosen one in any case."""
    return [load(name) for name in names() if name == chosen or not load(name).is_slow]

"""The metrics. A new one is one file here: `exact.py` defines `Exact`, a `_base.Metric`."""

import importlib
import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fairseq_caps.scoring.metrics._base import Metric

DEFAULT = "bleu"
OUTSIDE = "score"  # numbers that another program gave the sentences


def names() -> list[str]:
    """The default, then the rest. It imports none of them, so the command line's parser may ask."""
    files = sorted(file.name for file in pkgutil.iter_modules(__path__) if file.name[0] != "_")
    return list(dict.fromkeys([DEFAULT, *files]))


def load(name: str) -> "type[Metric]":
    module = "_score" if name == OUTSIDE else name
    return getattr(importlib.import_module(f"{__name__}.{module}"), name.capitalize())


def usual_and(name: str) -> "list[type[Metric]]":
    """Those that are always computed, and the one so named."""
    return [load(one) for one in names() if one == name or not load(one).is_slow]

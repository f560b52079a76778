"""The metrics. A new one is one file here: `exact.py` defines `Exact`, a `_base.Metric`."""

import importlib
import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fairseq_caps.scoring.metrics._base import Metric

DEFAULT = "bleu"


def names() -> list[str]:
    """The default, then the rest. It imports none of them, so the command line's parser may ask."""
    files = sorted(file.name for file in pkgutil.iter_modules(__path__) if file.name[0] != "_")
    return list(dict.fromkeys([DEFAULT, *files]))


def load(name: str) -> "type[Metric]":
    return getattr(importlib.import_module(f"{__name__}.{name}"), name.capitalize())


def load_all() -> "list[type[Metric]]":
    return [load(name) for name in names()]

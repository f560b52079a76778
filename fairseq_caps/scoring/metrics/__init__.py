"""The metrics. Each file here defines one subclass of `_base.Metric`, and gives it its name.

Adding the file is all it takes. Files that begin with an underscore are not metrics.
"""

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
    from fairseq_caps.scoring.metrics._base import Metric

    module = importlib.import_module(f"{__name__}.{name}")
    classes = [one for one in vars(module).values() if isinstance(one, type)]
    (metric,) = (c for c in classes if c.__module__ == module.__name__ and issubclass(c, Metric))
    return metric


def load_all() -> "list[type[Metric]]":
    return [load(name) for name in names()]

"""The fairseq adapter. Importing it registers the architectures and patches fairseq."""

import importlib.util
import logging

if importlib.util.find_spec("fairseq") is None:
    raise ModuleNotFoundError(
        "fairseq is not installed; on Python 3.10, get it from conda-forge (environment.yml)",
        name="fairseq",
    )

# fairseq's import would set the whole program's logging to DEBUG, with `logging.basicConfig`.
# That does nothing while the root logger has a handler.
logging.root.addHandler(_handler := logging.NullHandler())
try:
    importlib.import_module("fairseq")
finally:
    logging.root.removeHandler(_handler)

from fairseq_caps.models import fast_task, patches, plugins  # noqa: E402, F401
from fairseq_caps.models.caps_transformer import CapsTransformerModel  # noqa: E402
from fairseq_caps.routing.registry import plugin_paths  # noqa: E402

# Before fairseq builds a parser, since these may add tasks and criteria to its choices.
plugins.import_plugins(path for path in plugin_paths() if path.is_dir())

__all__ = ["CapsTransformerModel"]

"""Loading a checkpoint without running anything that it stores.

fairseq passes some forty settings to `eval`, and a checkpoint chooses its own architecture and so
which of them are read. In each of its modules, that name gets a function that runs no code.
"""

import argparse
import ast
import collections
import sys
from typing import Any

import numpy as np
import omegaconf
import torch
from fairseq.distributed import utils as distributed_utils
from fairseq.logging import meters

from fairseq_caps.errors import UsageError

# Enough for settings such as "[(512, 3)] * 20 + [(1024, 1)]".
_PLAIN = (ast.Expression, ast.Constant, ast.Tuple, ast.List, ast.Dict, ast.Set, ast.Load)
_ARITHMETIC = (ast.UnaryOp, ast.UAdd, ast.USub, ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div)


def plain_value(text: str) -> Any:
    """Evaluate text as `eval` does, but refuse any that has a name or a call in it."""
    if not isinstance(text, str):
        raise TypeError(f"{text!r} is not text")  # as `eval` does; fairseq relies on it
    tree = ast.parse(text.strip(), mode="eval")
    if not all(isinstance(node, _PLAIN + _ARITHMETIC) for node in ast.walk(tree)):
        raise UsageError(f"the setting {text[:80]!r} is code, and only plain values are read")
    return eval(compile(tree, "<setting>", "eval"), {"__builtins__": {}})


for _name, _module in list(sys.modules.items()):
    if _name.startswith("fairseq.") and hasattr(_module, "__dict__"):
        vars(_module).setdefault("eval", plain_value)


def allow_checkpoint_classes() -> None:
    """Let checkpoints load with torch's safe loading, the default since torch 2.6, left on.

    They hold an `argparse.Namespace`, numpy values after `--eval-bleu`, and fairseq's meters if
    they are from before 2020. When several ranks resume, rank 0 also sends the others omegaconf
    nodes and tensor placeholders. All of these are containers for data.
    """
    numbers = (np.bool_, np.int32, np.int64, np.float32, np.float64)
    old_meters = (meters.AverageMeter, meters.StopwatchMeter, meters.TimeMeter)
    classes: list[Any] = [argparse.Namespace, np.ndarray, np.dtype, *old_meters]
    classes += [type(np.dtype(number)) for number in numbers]
    classes += [omegaconf.DictConfig, omegaconf.ListConfig, omegaconf.nodes.AnyNode]
    classes += [omegaconf.base.ContainerMetadata, omegaconf.base.Metadata]
    classes += [distributed_utils._TensorPlaceholder, collections.defaultdict, dict, list, int]
    # Each is listed with its name. torch has one list for the process, and a bare class leaves it
    # when another library's `safe_globals` block ends, as one does when transformers resumes.
    allowed: list[Any] = [(cls, f"{cls.__module__}.{cls.__qualname__}") for cls in classes]
    allowed += [(meter, f"fairseq.meters.{meter.__name__}") for meter in old_meters]
    allowed += [(Any, "typing.Any")]
    # numpy 1 and numpy 2 pickle the same functions under different names.
    rebuilders: list[Any] = [np.zeros(1).__reduce__()[0], np.float64(0).__reduce__()[0]]
    for core in ("core", "_core"):
        allowed += [(fn, f"numpy.{core}.multiarray.{fn.__name__}") for fn in rebuilders]
    torch.serialization.add_safe_globals(allowed)


allow_checkpoint_classes()

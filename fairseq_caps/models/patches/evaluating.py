"""Settings as values, never as code.

fairseq passes some forty settings to `eval`, and a checkpoint chooses its own architecture and so
which of them are read. In each of its modules, that name gets a function that runs no code.
"""

import ast
import sys
from typing import Any

from fairseq_caps.errors import UsageError

# Enough for settings such as "[(512, 3)] * 20 + [(1024, 1)]".
_PLAIN = (ast.Expression, ast.Constant, ast.Tuple, ast.List, ast.Dict, ast.Set, ast.Load)
_ARITHMETIC = (ast.UnaryOp, ast.UAdd, ast.USub, ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div)


def plain_value(text: str) -> Any:
    """`eval`, for text that has no name and no call in it."""
    if not isinstance(text, str):
        raise TypeError(f"{text!r} is not text")  # as `eval` does; fairseq relies on it
    tree = ast.parse(text.strip(), mode="eval")
    if not all(isinstance(node, _PLAIN + _ARITHMETIC) for node in ast.walk(tree)):
        raise UsageError(f"the setting {text[:80]!r} is code, and only plain values are read")
    return eval(compile(tree, "<setting>", "eval"), {"__builtins__": {}})


for _name, _module in list(sys.modules.items()):
    if _name.startswith("fairseq.") and hasattr(_module, "__dict__"):
        vars(_module).setdefault("eval", plain_value)

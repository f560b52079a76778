"""A merger's options: the fields of its `Options` dataclass, and checking values against them."""

import contextlib
import dataclasses
import math
import types
import typing
from collections.abc import Collection
from typing import Any, Literal, NamedTuple

from fairseq_caps.errors import OptionError, UsageError

_TYPE_NAMES = {bool: "True or False", int: "a whole number", float: "a finite number", str: "text"}
_MAX_ITERATIONS = 1000  # far past any use, so that only a typing mistake is refused
# Settings of every merger, which share the `--caps-` flags or the constructor with its options.
_COMMON_FLAGS = {"routing", "positions", "backend", "keep_out_proj", "loss_weight"}
_CHECKPOINT_FLAGS = {"allow_change", "freeze_base", "former_temperature", "format_version"}
_TAKEN = _COMMON_FLAGS | _CHECKPOINT_FLAGS | {"embed_dim", "num_heads", "projection"}


class Option(NamedTuple):
    name: str
    type: type
    default: Any
    help: str
    choices: tuple[object, ...] = ()  # of a Literal
    optional: bool = False

    def convert(self, value: Any) -> Any:
        """Convert a Python value, or a flag's text, to this option's type."""
        if value is None and self.optional:
            return None
        if self.type in (int, float) and isinstance(value, (str, int, self.type)):
            with contextlib.suppress(ValueError):
                value = self.type(value)
        if self.choices:
            check_choice(self.name, value, self.choices)
        infinite = isinstance(value, float) and not math.isfinite(value)
        if infinite or not isinstance(value, self.type):
            raise OptionError(self.name, value, f"must be {_TYPE_NAMES[self.type]}")
        return value


def flag_name(setting: str) -> str:
    return "--caps-" + setting.replace("_", "-")


def declared(options: type) -> dict[str, Option]:
    """Read the options that a merger's `Options` dataclass declares, by name."""
    hints = typing.get_type_hints(options)
    return {
        field.name: _option(field, hints[field.name], f"{options.__qualname__}.{field.name}")
        for field in dataclasses.fields(options)
    }


def _option(field: dataclasses.Field[Any], hint: Any, where: str) -> Option:
    union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    members = typing.get_args(hint) if union else (hint,)
    kinds, choices = set(members) - {types.NoneType}, ()
    if len(kinds) == 1 and typing.get_origin(literal := next(iter(kinds))) is Literal:
        choices = typing.get_args(literal)
        kinds = set(map(type, choices))
    if len(kinds) != 1 or (kind := kinds.pop()) not in _TYPE_NAMES:
        raise UsageError(f"{where} must be a bool, int, float, str or Literal, and may allow None")
    if field.name in _TAKEN:
        raise UsageError(f"{where}: every merger has a setting of that name; choose another")
    if field.default is dataclasses.MISSING:
        raise UsageError(f"{where} needs a default")
    if kind is bool and field.default is not False:
        raise UsageError(f"{where} must default to False, since its flag can only turn it on")
    optional = types.NoneType in members or field.default is None
    help_text = field.metadata.get("help", "")
    return Option(field.name, kind, field.default, help_text, choices, optional)


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise OptionError(name, value, f"must be one of {', '.join(map(str, choices))}")


def check_count(name: str, value: object) -> None:
    if not isinstance(value, int) or value < 1:
        raise OptionError(name, value, "must be a whole number, 1 or more")


def check_iterations(value: int) -> None:
    check_count("iterations", value)
    if value > _MAX_ITERATIONS:
        reason = f"must be at most {_MAX_ITERATIONS:,}; these are rounds for each token, usually 3"
        raise OptionError("iterations", value, reason)


def check_divisor(name: str, value: object, width: int) -> None:
    if not isinstance(value, int) or value < 1 or width % value:
        divisors = ", ".join(str(count) for count in range(1, width + 1) if width % count == 0)
        raise OptionError(name, value, f"must divide the model width, {width} ({divisors})")

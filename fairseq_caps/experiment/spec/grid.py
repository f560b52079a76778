"""A system that lists several values for its flags stands for one system a combination."""

import math
import re
import shlex
from typing import Any

from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.spec import flags

_MAX_SYSTEMS = 1000  # from one grid


def expand(recipe: dict[str, Any]) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """Replace each grid in a recipe's table by its systems, and list their names by grid.

    A name depends on its own values alone, so more values can be added to a finished run.
    """
    if not isinstance(written := recipe.get("systems"), dict):
        return recipe, {}  # for the recipe's own checks to refuse
    systems: dict[str, Any] = {}
    grids = {}
    for name, system in written.items():
        members = [(name, system)]
        if isinstance(system, dict) and "grid" in system:
            if recipe.get("scan") and not systems:
                raise UsageError(
                    f"[systems.{name}] grid: a scan has one baseline; tune it first, in a recipe "
                    "whose endpoint is the validation set"
                )
            members = _members(name, system)
            grids[name] = [member for member, _ in members]
        for member, table in members:
            if member in systems:
                raise UsageError(f"[systems.{name}]: two systems would be named {member}")
            systems[member] = table
    return {**recipe, "systems": systems}, grids


def _members(name: str, system: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    where, axes, own_flags = f"[systems.{name}] grid", system["grid"], system.get("flags", "")
    if not isinstance(axes, dict) or not axes or not isinstance(own_flags, str):
        raise UsageError(f'{where}: expected flags with lists, as in {{ "--lr" = [1e-3, 2e-3] }}')
    axes = {
        key if key.startswith("-") else f"--{key}".replace("_", "-"): v for key, v in axes.items()
    }
    for flag, values in axes.items():
        is_plain = isinstance(values, list) and all(
            isinstance(v, str | int | float) for v in values
        )
        if not is_plain or not values:
            raise UsageError(f"{where}: {flag} needs a list of numbers, texts, or true and false")
        try:
            if flags.read([flag], {}).keys() & flags.read(own_flags, {}).keys():
                raise ValueError(f"{flag} is among the system's flags too")
        except ValueError as error:
            raise UsageError(f"{where}: {error}") from None
    if (size := math.prod(map(len, axes.values()))) > _MAX_SYSTEMS:
        raise UsageError(f"{where} makes {size:,} systems; the limit is {_MAX_SYSTEMS:,}")
    members = [(name, own_flags)]
    for flag, values in axes.items():
        members = [
            # On a line of its own, since the last may end in a comment.
            (f"{member}_{_label(flag, value)}", f"{text}\n{_words(flag, value)}")
            for member, text in members
            for value in values
        ]
    rest = {key: value for key, value in system.items() if key != "grid"}
    return [(member, {**rest, "flags": text.strip()}) for member, text in members]


def _words(flag: str, value: object) -> str:
    if isinstance(value, bool):
        return flag if value else ""
    return shlex.join([flag, str(value)])


def _label(flag: str, value: object) -> str:
    shown = ("on" if value else "off") if isinstance(value, bool) else str(value)
    shown = re.sub(r"[^A-Za-z0-9.-]+", "+", shown).strip("+")
    return f"{flag.lstrip('-').removeprefix('caps-')}-{shown}"

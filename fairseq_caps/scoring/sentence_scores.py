"""Files of one number a line, as another metric's program writes them."""

import itertools
import math
import os
import re
from collections.abc import Iterable

from fairseq_caps.errors import UsageError
from fairseq_caps.scoring.inputs import Systems, Text, name_systems
from fairseq_caps.text.lines import TextError, read_with_fallback

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.I | re.A)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}", re.A)
_MISSING = ("nan", "na", "n/a", "none", "null", "inf", "-inf", "infinity")
_LARGEST = 1e100  # squares of sums must stay finite


def load(systems: Systems, encoding: str | None) -> dict[str, list[list[float]]]:
    """Each system's numbers, by seed and sentence."""
    found: dict[str, list[list[float]]] = {}
    first = None
    for name, texts in name_systems(systems).items():
        seeds = [texts] if isinstance(texts, str | os.PathLike) else list(texts)
        if not seeds:
            raise UsageError(f"{name}: no file was given")
        for text in seeds:
            numbers, label = read(text, name, encoding), _label(text, name)
            first = first or (len(numbers), label)
            check_count(label, len(numbers), *first)
            found.setdefault(name, []).append(numbers)
    if not found:
        raise UsageError("there is no system to score")
    return found


def check_count(name: str, count: int, expected: int, other: object) -> None:
    if count != expected:
        summary = "; is the last one the system's score?" * (count == expected + 1)
        raise UsageError(
            f"{name} has {count:,} scores but {other} has {expected:,} sentences{summary}"
        )


def read(text: Text, name: str = "", encoding: str | None = None) -> list[float]:
    """Titles above the numbers are left out, and empty lines but where a score could be."""
    name = _label(text, name)
    if isinstance(text, str | os.PathLike):
        text = read_with_fallback("/dev/stdin" if text == "-" else text, encoding=encoding)
    elif not isinstance(text, Iterable):
        raise UsageError(f"{name}: give each seed's scores as a list, as in [[0.8, 0.7]]")
    cells = [(at, _bare(str(line))) for at, line in enumerate(text, 1)]
    while cells and not cells[-1][1]:
        cells.pop()
    head = list(itertools.takewhile(lambda cell: not cell[1] or _is_title(cell[1]), cells))
    if len(head) < len(cells):
        cells = cells[max((at for at, cell in head if cell), default=0) :]
    if not cells:
        raise UsageError(f"{name} holds no scores")
    for at, cell in cells:
        if not _NUMBER.fullmatch(cell):
            problem = f"{cell[:40]!r} is not one number" if cell else "a score is missing"
            raise TextError(f"{problem}; give one for each sentence, and nothing else", name, at)
    _check_commas(cells, name)
    numbers = [float(cell.replace(",", ".")) for _, cell in cells]
    for (at, cell), number in zip(cells, numbers, strict=True):
        if not math.isfinite(number) or abs(number) > _LARGEST:
            raise TextError(f"{cell[:40]} is too large for a score", name, at)
    return numbers


def _label(text: Text, name: str) -> str:
    return os.fspath(text) if isinstance(text, str | os.PathLike) else name


def _bare(line: str) -> str:
    """Without what a spreadsheet puts around a cell."""
    return line.strip().rstrip(",;").strip().strip('"').replace("\u2212", "-")


def _is_title(cell: str) -> bool:
    return cell[0].isalpha() and cell.lower() not in _MISSING and not re.search(r"\d[.,]\d", cell)


def _check_commas(cells: list[tuple[int, str]], name: str) -> None:
    """A comma is a decimal one, unless the file allows another reading."""
    if not (commas := [(at, cell) for at, cell in cells if "," in cell]):
        return
    before = [cell.partition(",")[0] for _, cell in commas]
    starts = (0, 1) if len(commas) == len(cells) > 2 else ()
    if any(before == [str(start + n) for n in range(len(cells))] for start in starts):
        doubt = "a row's number and its score"
    elif any("." in cell for _, cell in cells):
        doubt = "two numbers, since other lines have decimal points"
    elif all(_MAYBE_THOUSANDS.fullmatch(cell) for _, cell in commas):
        doubt = "in thousands"
    else:
        return
    at, cell = commas[0]
    raise TextError(f"{cell} may be {doubt}; give one number with a decimal point", name, at)

"""Files of one number a line, as another metric's program writes them."""

import itertools
import os
import re
from collections.abc import Iterable

from fairseq_caps.errors import UsageError
from fairseq_caps.scoring.inputs import Systems, Text, list_texts, name_systems, read_file
from fairseq_caps.text.lines import TextError

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.I | re.A)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}", re.A)
_MISSING = ("nan", "na", "n/a", "none", "null", "inf", "-inf", "infinity")
_LARGEST = 1e100  # squares of sums must stay finite


def load(systems: Systems, encoding: str | None) -> dict[str, list[list[float]]]:
    """Read each system's numbers, by seed and sentence."""
    by_system: dict[str, list[list[float]]] = {}
    first = None
    for name, texts in name_systems(systems).items():
        for text in list_texts(texts, name):
            numbers, label = read(text, name, encoding), _label(text, name)
            first = first or (len(numbers), label)
            check_count(label, len(numbers), *first)
            by_system.setdefault(name, []).append(numbers)
    if not by_system:
        raise UsageError("there is no system to score")
    return by_system


def check_count(name: str, count: int, expected: int, other: object) -> None:
    if count != expected:
        message = f"{name} has {count:,} scores but {other} has {expected:,} sentences"
        if count == expected + 1:
            message += "; if the last is the system's overall score, remove it"
        raise UsageError(message)


def read(text: Text, name: str = "", encoding: str | None = None) -> list[float]:
    """Read one number per line, skipping the titles above them and the empty lines below."""
    name = _label(text, name)
    if isinstance(text, str | os.PathLike):
        text = read_file(text, encoding)
    elif not isinstance(text, Iterable):
        raise UsageError(f"{name}: give each seed's scores as a list, as in [[0.8, 0.7]]")
    cells = [(line, _unquote(str(content))) for line, content in enumerate(text, 1)]
    while cells and not cells[-1][1]:
        cells.pop()
    # An empty line after the last title could be a missing score, so it is not skipped.
    head = list(itertools.takewhile(lambda cell: not cell[1] or _is_title(cell[1]), cells))
    if len(head) < len(cells):
        cells = cells[max((line for line, cell in head if cell), default=0) :]
    if not cells:
        raise UsageError(f"{name} holds no scores")
    numbers = [_parse(cell, name, line) for line, cell in cells]
    _check_commas(cells, name)
    return numbers


def _label(text: Text, name: str) -> str:
    return os.fspath(text) if isinstance(text, str | os.PathLike) else name


def _unquote(line: str) -> str:
    """Strip what a spreadsheet puts around a cell. `csv` would split it at a decimal comma."""
    return line.strip().rstrip(",;").strip().strip('"').replace("\u2212", "-")


def _is_title(cell: str) -> bool:
    return cell[0].isalpha() and cell.lower() not in _MISSING and not re.search(r"\d[.,]\d", cell)


def _parse(cell: str, name: str, line: int) -> float:
    if not _NUMBER.fullmatch(cell):
        problem = f"{cell[:40]!r} is not one number" if cell else "a score is missing"
        raise TextError(f"{problem}; give one for each sentence, and nothing else", name, line)
    if abs(number := float(cell.replace(",", "."))) > _LARGEST:
        raise TextError(f"{cell[:40]} is too large for a score", name, line)
    return number


def _check_commas(cells: list[tuple[int, str]], name: str) -> None:
    """Refuse a file whose commas could be something other than decimal commas."""
    if not (commas := [(line, cell) for line, cell in cells if "," in cell]):
        return
    before = [cell.partition(",")[0] for _, cell in commas]
    starts = (0, 1) if len(commas) == len(cells) > 2 else ()
    if any(before == [str(start + n) for n in range(len(cells))] for start in starts):
        doubt = "a row's number and its score"
    elif any("." in cell for _, cell in cells):
        doubt = "two numbers, since other lines have decimal points"
    elif all(_MAYBE_THOUSANDS.fullmatch(cell) for _, cell in commas):
        doubt = "a number in thousands"
    else:
        return
    line, cell = commas[0]
    raise TextError(f"{cell} may be {doubt}; give one number with a decimal point", name, line)

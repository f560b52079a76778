"""A table's lines as cells: tab-separated, or in a `.csv` file as the `csv` module reads them."""

import csv
import functools
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from fairseq_caps.errors import UsageError
from fairseq_caps.text.lines import TextError
from fairseq_caps.text.segments import one_line

Record = tuple[int, list[str]]  # the line on which it starts, and its cells

HEAD = 10  # rows, within which the titles must come
SAMPLE = 200  # rows, from which a table's form is told

_SEPARATORS = {"\t": "tab", ",": "comma", ";": "semicolon"}
_DECLARED = re.compile(r'"?sep=([\t,;])"?[\t,;]*\s*', re.I)  # Excel's
_QUOTED = re.compile(r'"([^"]*(?:""[^"]*)*)"')


@dataclass(frozen=True)
class Cells:
    separator: str  # in words
    records: Callable[[], Iterator[Record]]


def of(
    path: Path,
    lines: Iterable[str],
    are_titles: Callable[[list[str]], bool],
    warn: Callable[[str], None],
) -> Cells:
    """`lines` is read several times."""
    separator = "\t"
    if re.search(r"\.csv(\.gz)?$", path.name, re.I):
        separator = _separator(path, lines, are_titles)
    if separator != "\t":
        return Cells(_SEPARATORS[separator], functools.partial(_by_csv, path, lines, separator))
    return Cells("tab", functools.partial(_by_tabs, lines, _is_quoted(path, lines, warn)))


def _numbered(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    return ((n, line) for n, line in enumerate(lines, 1) if n > 1 or not _DECLARED.fullmatch(line))


def _by_tabs(lines: Iterable[str], quoted: bool) -> Iterator[Record]:
    for number, line in _numbered(lines):
        cells = line.split("\t")
        yield number, list(map(_unquote, cells)) if quoted else cells


def _by_csv(path: Path, lines: Iterable[str], separator: str) -> Iterator[Record]:
    first = start = next(_numbered(lines), (1, ""))[0]
    ended = (f"{line}\n" for _, line in _numbered(lines))
    reader = csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            yield start, [one_line(cell) if "\n" in cell else cell for cell in cells]
            start = first + reader.line_num
    except csv.Error as error:
        problem = f"not sound CSV ({error}); is a quotation mark unclosed, or not doubled?"
        raise TextError(problem, str(path), start) from None


def _separator(path: Path, lines: Iterable[str], are_titles: Callable[[list[str]], bool]) -> str:
    """The one that gives the most rows one width. Spreadsheets choose it by their language."""
    head = list(itertools.islice(lines, SAMPLE))
    if head and (declared := _DECLARED.fullmatch(head[0])):
        return declared[1]
    fits = {}
    for separator in _SEPARATORS:
        rows = list(_sample(path, head, separator))
        widths = Counter(len(row) for row in rows if len(row) > 1 and any(row[1:]))
        fits[separator] = max(widths.values(), default=0), any(map(are_titles, rows[:HEAD]))
    best = [separator for separator, fit in fits.items() if fit == max(fits.values())]
    if not fits[best[0]][0]:
        return ","
    if best == [",", ";"]:
        raise UsageError(
            f"{path}: commas and semicolons would both give columns; add a first line, "
            "sep=, or sep=;"
        )
    return best[0]


def _sample(path: Path, head: list[str], separator: str) -> Iterator[list[str]]:
    """The rows up to the first fault, which may only be where `head` was cut."""
    records = _by_tabs(head, False) if separator == "\t" else _by_csv(path, head, separator)
    try:
        yield from (cells for _, cells in records if any(map(str.strip, cells)))
    except TextError:
        return


def _is_quoted(path: Path, lines: Iterable[str], warn: Callable[[str], None]) -> bool:
    """Whether the quotation marks around cells are a spreadsheet's, and not the sentences' own.

    A spreadsheet leaves no mark bare. It doubles those within a cell, or quotes each cell that has
    a comma, or every cell.
    """
    cells = commas = bare_commas = bare = doubled = first_bare = first_doubled = 0
    enclosed = 0  # from the start, up to the first cell that is not
    for number, line in _numbered(lines):
        for cell in filter(str.strip, line.split("\t")):
            enclosed += enclosed == cells and cell[0] == cell[-1] == '"'
            cells += 1
            commas += "," in cell
            if '"' not in cell:
                bare_commas += "," in cell
            elif not _QUOTED.fullmatch(cell):
                bare, first_bare = bare + 1, first_bare or number
            elif '""' in cell:
                doubled, first_doubled = doubled + 1, first_doubled or number
    every_cell = enclosed == cells > 2 or enclosed >= 1000
    if not bare:
        return bool(doubled) or every_cell or (commas > 2 and not bare_commas)
    if every_cell or 10 * doubled > bare:
        problem = (
            "a bare quotation mark, though other cells are quoted as a spreadsheet's are; save "
            "the whole file in one way, or give a file for each language"
        )
        raise TextError(problem, str(path), first_bare)
    if doubled:  # as in crawled text
        place = f"{path.name}, line {first_doubled:,}"
        warn(f"{place}: its doubled quotation marks are read as they stand")
    return False


def _unquote(cell: str) -> str:
    quoted = _QUOTED.fullmatch(cell)
    return quoted[1].replace('""', '"') if quoted else cell

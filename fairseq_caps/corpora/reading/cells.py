"""A table's lines as cells. The lines are read several times, so they are never an iterator."""

import contextlib
import csv
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from fairseq_caps.errors import UsageError
from fairseq_caps.text.lines import TextError
from fairseq_caps.text.segments import one_line

Record = tuple[int, list[str]]  # the line on which it starts, and its cells

HEAD = 10  # rows, within which the titles must come
SAMPLE = 200  # rows, from which a table's form is told

SEPARATORS = {"\t": "tab", ",": "comma", ";": "semicolon"}
_DECLARED = re.compile(r'"?sep=([\t,;])"?[\t,;]*\s*', re.I)  # Excel's
_QUOTED = re.compile(r'"([^"]*(?:""[^"]*)*)"')


class NotText(str):
    """A cell that holds no text. It reads as `shown` while a table's columns are chosen."""

    found: str  # what is there, for a message: "a date in column 2"
    is_absent: bool

    def __new__(cls, found: str, *, shown: str = "", is_absent: bool = False) -> "NotText":
        cell = super().__new__(cls, shown)
        cell.found, cell.is_absent = found, is_absent
        return cell


def find_separator(
    path: Path, lines: Iterable[str], are_titles: Callable[[list[str]], bool]
) -> str:
    """Return a tab, or for a .csv file the separator that gives the most rows the same width."""
    if not re.search(r"\.csv(\.gz)?$", path.name, re.I):
        return "\t"
    head = list(itertools.islice(lines, SAMPLE))
    if head and (declared := _DECLARED.fullmatch(head[0])):
        return declared[1]
    fits = {}
    for separator in SEPARATORS:  # spreadsheets choose one by their language
        rows = []
        with contextlib.suppress(TextError):  # the fault may only be where `head` was cut
            for _, row in records(path, head, separator, quoted=separator != "\t"):
                if any(map(str.strip, row)):
                    rows.append(row)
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


def records(path: Path, lines: Iterable[str], separator: str, *, quoted: bool) -> Iterator[Record]:
    """Yield a table's rows. `csv` reads only a `quoted` one, since it would swallow bare marks."""
    if not quoted:
        yield from ((number, line.split(separator)) for number, line in _numbered(lines))
        return
    first = start = next(_numbered(lines), (1, ""))[0]
    ended = (f"{line}\n" for _, line in _numbered(lines))
    reader = csv.reader(ended, delimiter=separator, skipinitialspace=separator != "\t", strict=True)
    try:
        for cells in reader:
            yield start, [one_line(cell) if "\n" in cell else cell for cell in cells]
            start = first + reader.line_num
    except csv.Error as error:
        problem = f"not valid CSV ({error}); is a quotation mark unclosed, or not doubled?"
        raise TextError(problem, str(path), start) from None


def _numbered(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    return ((n, line) for n, line in enumerate(lines, 1) if n > 1 or not _DECLARED.fullmatch(line))


def is_quoted(path: Path, lines: Iterable[str], warn: Callable[[str], None]) -> bool:
    """Tell whether the marks around tab-separated cells are a spreadsheet's, or the text's own.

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

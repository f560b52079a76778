"""Excel's workbooks, read row by row by openpyxl. One sheet is a table like any other."""

import contextlib
import functools
import itertools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.reading import cells, tabular, titles
from fairseq_caps.corpora.reading.cells import NotText, Record
from fairseq_caps.corpora.reading.formats import Format
from fairseq_caps.errors import UsageError

_KINDS = {"n": "a number", "d": "a date", "b": "a truth value", "e": "an error"}
_LONGEST_NUMBER = 1e11  # from here on, Excel shows an exponent


def read(path: Path, job: PrepareJob) -> Iterator[Record]:
    with contextlib.closing(_Workbook(path)) as book:
        if not (sheet := _choose_sheet(book, job)):
            return
        table = tabular.Table(path, functools.partial(book.rows, sheet), job, unit="row")
        for number, row in table.below_titles():
            chosen = table.chosen(row)
            # Numbers may run on below the text.
            if any(map(str.strip, chosen)) or not all(
                map(titles.is_number, filter(str.strip, row))
            ):
                both = zip(chosen, table.columns, strict=True)
                yield number, [_checked(cell, column) for cell, column in both]


def _checked(cell: str, column: int) -> str:
    if isinstance(cell, NotText):
        return NotText(f"{cell.found} in column {column + 1}, where text must be typed")
    return cell if cell.strip() else NotText(f"nothing in column {column + 1}", is_absent=True)


def _choose_sheet(book: "_Workbook", job: PrepareJob) -> str | None:
    """Choose the sheet that holds the pairs. Several are never joined: one may be the test set."""
    samples = {name: tabular.sample(book.rows(name)) for name in book.sheets()}
    filled = [name for name, sample in samples.items() if sample]
    if len(filled) < 2:
        return filled[0] if filled else None
    fitting = [name for name in filled if _holds_pairs([row for _, row in samples[name]], job)]
    fitting = [name for name in fitting if book.sheets()[name] == "visible"] or fitting
    if len(fitting) != 1:
        raise UsageError(
            f"{book.path}: the sheets {', '.join(map(repr, fitting or filled))} could each hold "
            "the pairs; save each that you want as a file of its own"
        )
    others = ", ".join(repr(name) for name in filled if name != fitting[0])
    job.warn(f"{book.path.name}: the sheet {fitting[0]!r} is read, and not {others}")
    return fitting[0]


def _holds_pairs(rows: list[list[str]], job: PrepareJob) -> bool:
    """Tell by a sheet's titles or, if it has none, by whether two columns hold sentences."""
    head = [titles.Titles(row, job.settings.langs) for row in rows[: cells.HEAD]]
    if any(row.are_certain() for row in head):
        return any(row.columns() for row in head)
    columns = itertools.zip_longest(*rows, fillvalue="")
    return sum(not titles.are_most(column, titles.is_label) for column in columns) > 1


class _Workbook:
    """A workbook whose cells come as text, and whose faults come as one line."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._files = contextlib.ExitStack()
        self._loaded: dict[bool, Any] = {}
        self.close = self._files.close

    def sheets(self) -> dict[str, str]:
        """Return each sheet's name, and whether it is "visible"."""
        with self._explaining():
            return {sheet.title: sheet.sheet_state for sheet in self._load(False).worksheets}

    def rows(self, sheet: str) -> Iterator[Record]:
        from openpyxl.utils.escape import unescape

        # openpyxl gives either formulas or their results. One never computed would pass for blank.
        results = self._cells(sheet, results=True)
        with self._explaining():
            for number, row in self._cells(sheet, results=False):
                shown = row
                if any(cell.data_type == "f" for cell in row):
                    shown = next(computed for at, computed in results if at == number)
                texts = [_text(*both) for both in zip(row, shown, strict=True)]
                yield number, [unescape(text) if type(text) is str else text for text in texts]

    def _cells(self, name: str, *, results: bool) -> Iterator[tuple[int, Any]]:
        sheet = self._load(results)[name]
        sheet.reset_dimensions()  # some programs state too few rows, and the rest would be lost
        yield from enumerate(sheet.iter_rows(), 1)

    def _load(self, results: bool) -> Any:
        import openpyxl

        if results not in self._loaded:
            warnings.filterwarnings("ignore", module="openpyxl")  # of styles that it cannot keep
            file = self._files.enter_context(open(self.path, "rb"))  # noqa: SIM115
            self._loaded[results] = openpyxl.load_workbook(
                file, read_only=True, data_only=results, keep_links=False
            )
        return self._loaded[results]

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # openpyxl has no class of its own for a damaged file
            cause = " ".join(str(error).split())
            raise UsageError(
                f"{self.path} cannot be read as a workbook; is it cut short, packed, locked by a "
                f"password, or an .xls file? ({cause})"
            ) from None


def _text(cell: Any, shown: Any) -> str:
    """Return a cell's text. How a date or a fraction was written is lost, so it has none."""
    value = shown.value
    if shown.data_type in ("s", "str"):
        return value or ""
    if cell.data_type == "f":  # some programs store 0 as the result of every formula
        return NotText("a formula with no text as its stored result", shown="0")
    if value is None:
        return ""
    is_whole = cell.data_type == "n" and abs(value) < _LONGEST_NUMBER and value == int(value)
    if is_whole and cell.number_format in ("General", "0", "@"):
        return str(int(value))
    return NotText(_KINDS.get(cell.data_type, "a value"), shown="0")


FORMAT = Format(suffixes=("xlsx", "xlsm"), unit="row", read=read)

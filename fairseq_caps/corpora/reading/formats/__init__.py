"""The formats that hold both languages in one file. Each is one module here, with a `FORMAT`."""

import functools
import importlib
import pkgutil
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.reading.cells import Record
from fairseq_caps.errors import UsageError
from fairseq_caps.text import lines

# What is not read, by its suffixes: what it is, and how to convert it.
_REFUSED = {
    "xls xlsb ods fods numbers": ("a spreadsheet other than xlsx", "save it as .xlsx"),
    "doc docx odt rtf pdf": ("a document", "copy its pairs to two columns of an .xlsx file"),
    "xlf xliff sdlxliff mxliff mqxliff": ("XLIFF", "export it as TMX"),
    "sdltm": ("a memory of Trados", "export it as TMX"),
    "po pot": ("a gettext catalogue", "convert it to TMX, as with po2tmx"),
    "arrow feather": ("an Arrow file", "save it as parquet, as with Dataset.to_parquet"),
    "pkl pickle": ("a pickle, which could run code", "save it as JSON lines"),
    "db sqlite sqlite3": ("a database", "export its pairs as CSV"),
    "zip tar tgz 7z rar bz2 xz zst": ("an archive", "unpack it first, or pack it with gzip alone"),
}
_XLIFF = r"(?s)\s*(<[?!].*>\s*)?<xliff[\s>]"


@dataclass(frozen=True, kw_only=True)
class Format:
    suffixes: tuple[str, ...]
    start: str = ""  # matches the beginning of such a file that has another name
    unit: str  # what the numbers of its records count
    # Yields each record's source and references. A cell that has no text is a `cells.NotText`.
    read: Callable[[Path, PrepareJob], Iterator[Record]]


@functools.cache
def _formats() -> list[Format]:
    names = (f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__))
    return [importlib.import_module(name).FORMAT for name in names]


def of(path: Path) -> Format | None:
    """Return a file's format, or None for plain text and test sets in markup. Refuse the rest."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix[1:]
    for known in _formats():
        if suffix in known.suffixes:
            return known
    start = lines.peek(path)
    for known in _formats():
        if known.start and re.match(known.start, start):
            return known
    if re.match(_XLIFF, start):
        suffix = "xliff"
    for suffixes, (kind, advice) in _REFUSED.items():
        if suffix in suffixes.split():
            raise UsageError(f"{path} is {kind}, and is not read; {advice}")
    return None

"""Tab-separated parallel text, as scripts and spreadsheets write it."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.settings import Settings
from fairseq_caps.errors import UsageError

_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_SAMPLE = 1000  # lines


def rows(
    path: Path, lines: Iterator[str], job: PrepareJob, *, references: bool = False
) -> Iterator[list[str]]:
    """The source and the references of each line; of a blank line, empty ones.

    Only a validation or test set needs all its `references`.
    """
    settings = job.settings
    sample = list(itertools.islice(lines, _SAMPLE))
    quoted = _is_quoted([cell for line in sample for cell in line.split("\t") if cell.strip()])
    width, chosen = 0, [0, 1]
    for number, line in enumerate(itertools.chain(sample, lines), 1):
        if not line.strip():
            yield [""] * len(chosen)
            continue
        cells = line.split("\t")
        if not width:
            width = len(cells)
            if width < max((settings.columns or (1, 2))[:2]):
                raise UsageError(
                    f"{_place(path, number, cells)}, too few for a source and a target; for two "
                    f"files, give their name without .{settings.source_lang} and "
                    f".{settings.target_lang}"
                )
            titled = _titled_columns(cells, settings)
            given = [column - 1 for column in settings.columns or () if column <= width]
            chosen = given or titled or chosen
            if given and titled and given[0] != titled[0]:
                raise UsageError(
                    f"{path}: its titles put the source in column {titled[0] + 1}, "
                    f"and --columns in column {given[0] + 1}"
                )
            if references and len(given) < len(settings.columns or ()):
                job.warn(f"{path} has {width} columns, so some of --columns are not read")
            if width > 2 and not given and not titled:
                job.warn(
                    f"{path} has {width} columns, and only the first two are read; "
                    "--columns 1,2,3 would take the third as a second reference"
                )
            if titled:
                continue
        elif len(cells) != width:  # a tab inside a sentence would shift the columns unseen
            raise UsageError(
                f"{_place(path, number, cells)}, where the lines before it have {width}"
            )
        yield [_unquote(cells[index]) if quoted else cells[index] for index in chosen]


def _place(path: Path, number: int, cells: list[str]) -> str:
    return f"{path}, line {number:,}: {len(cells)} tab-separated column{'s' * (len(cells) > 1)}"


def _titled_columns(cells: list[str], settings: Settings) -> list[int]:
    """The source's column and the references', if `cells` are titles."""
    titles = [cell.strip(' "') for cell in cells]
    source = rf"{settings.source_lang}|src|source"
    target = rf"({settings.target_lang}|tgt|trg|target|ref|reference|translation)[ _]?\d*"
    sources = [i for i, title in enumerate(titles) if re.fullmatch(source, title, re.I)]
    targets = [i for i, title in enumerate(titles) if re.fullmatch(target, title, re.I)]
    return sources + targets if len(sources) == 1 and targets and sources[0] not in targets else []


def _is_quoted(cells: list[str]) -> bool:
    """Whether the quotation marks around cells are a spreadsheet's, and not the sentences' own.

    A spreadsheet leaves no mark bare. It doubles those within a cell, or quotes each cell that has
    a comma, or every cell.
    """
    marked = [cell for cell in cells if '"' in cell]
    if not marked or not all(map(_QUOTED.fullmatch, marked)):
        return False
    commas = [cell for cell in cells if "," in cell]
    return (
        any('""' in cell for cell in marked)
        or len(marked) == len(cells) > 2
        or (len(commas) > 2 and all('"' in cell for cell in commas))
    )


def _unquote(cell: str) -> str:
    quoted = _QUOTED.fullmatch(cell)
    return quoted[1].replace('""', '"') if quoted else cell

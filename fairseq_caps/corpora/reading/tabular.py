"""Parallel text in columns, as scripts and spreadsheets write it."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.reading import cells
from fairseq_caps.corpora.reading.titles import Titles
from fairseq_caps.errors import UsageError
from fairseq_caps.text import languages

_AS_CSV = "; with commas or semicolons between the columns, end its name in .csv"


class Table:
    """Gives the source and the references of each row; of a blank row, empty ones.

    `lines` is read several times. Only a validation or test set needs all its `references`.
    """

    def __init__(
        self, path: Path, lines: Iterable[str], job: PrepareJob, *, references: bool = False
    ) -> None:
        self._path, self._settings = path, job.settings
        self._cells = cells.of(path, lines, self._are_titles, job.warn)
        self._width, self._chosen, self._after = 0, [0, 1], 0  # the line of the titles
        filled = (record for record in self._cells.records() if any(map(str.strip, record[1])))
        head = list(itertools.islice(filled, cells.HEAD))
        past_captions = [(n, row) for n, row in head if len(list(filter(str.strip, row))) > 1]
        if past_captions and self._are_titles(past_captions[0][1]):
            head = past_captions
        if head:
            self._choose_columns(*head[0], job, references)

    def __iter__(self) -> Iterator[list[str]]:
        for number, row in self._cells.records():
            if number <= self._after:
                continue
            if not any(map(str.strip, row)):
                yield [""] * len(self._chosen)
            elif len(row) == self._width:
                yield [row[index] for index in self._chosen]
            else:  # a separator inside a sentence would shift the columns unseen
                place = self._place(number, row)
                raise UsageError(
                    f"{place}, where the lines before it have {self._width}; does a sentence hold "
                    f"a {self._cells.separator} or a line break?"
                )

    def _are_titles(self, row: list[str]) -> bool:
        return bool(Titles(row, self._settings.langs))

    def _choose_columns(
        self, number: int, row: list[str], job: PrepareJob, references: bool
    ) -> None:
        path, settings = self._path, self._settings
        self._width = width = len(row)
        if width < max((settings.columns or (1, 2))[:2]):
            raise UsageError(
                f"{self._place(number, row)}, too few for a source and a target; for two files, "
                f"give their name without .{settings.source_lang} and .{settings.target_lang}"
                + _AS_CSV
                * (self._cells.separator == "tab" and bool({",", ";"} & {*row[0]}))
            )
        titled = Titles(row, settings.langs).columns()
        given = [column - 1 for column in settings.columns or () if column <= width]
        self._chosen = given or titled or self._chosen
        self._after = number if self._are_titles(row) else 0
        if given and titled and given[0] != titled[0]:
            raise UsageError(
                f"{path}: its titles put the source in column {titled[0] + 1}, "
                f"and --columns in column {given[0] + 1}"
            )
        if self._after and not (given or titled) and any(map(languages.known, settings.langs)):
            raise UsageError(
                f"{path}, line {number:,}: these titles do not give one column for "
                f"{settings.source_lang} and one for {settings.target_lang}; --columns says which "
                "to read"
            )
        if references and len(given) < len(settings.columns or ()):
            job.warn(f"{path} has {width} columns, so some of --columns are not read")
        if width > 2 and not given and not titled:
            job.warn(
                f"{path} has {width} columns, and only the first two are read; "
                "--columns 1,2,3 would take the third as a second reference"
            )

    def _place(self, number: int, row: list[str]) -> str:
        columns = f"{len(row)} {self._cells.separator}-separated column{'s' * (len(row) > 1)}"
        return f"{self._path}, line {number:,}: {columns}"

"""Parallel text in columns, as scripts and spreadsheets write it."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import mode

from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.reading import cells, titles
from fairseq_caps.corpora.reading.titles import Titles
from fairseq_caps.errors import UsageError
from fairseq_caps.text import languages

_AS_CSV = "; with commas or semicolons between the columns, end its name in .csv"


class Table:
    """A table that yields the source and the references of each row, empty for a blank row.

    `lines` is read several times. Only a validation or test set needs all its `references`.
    """

    def __init__(
        self, path: Path, lines: Iterable[str], job: PrepareJob, *, references: bool = False
    ) -> None:
        self._path, self._job = path, job
        separator = cells.find_separator(path, lines, self._are_titles)
        quoted = separator != "\t" or cells.is_quoted(path, lines, job.warn)
        self._records = functools.partial(cells.records, path, lines, separator, quoted=quoted)
        self._separator = cells.SEPARATORS[separator]  # in words
        self._titles: list[str] | None = None
        self._columns, self._title_line = [0, 1], 0
        filled = (record for record in self._records() if _trimmed(record[1]))
        if not (sample := list(itertools.islice(filled, cells.SAMPLE))):
            return
        sample = self._past_titles(sample)
        rows = [row for _, row in sample] or [self._titles or []]
        # The cells that most rows have, and those of them up to the last that holds anything.
        self._width, self._filled = mode(map(len, rows)), mode(len(_trimmed(row)) for row in rows)
        self._choose_columns(sample, references)

    def __iter__(self) -> Iterator[list[str]]:
        for number, row in self._records():
            if number <= self._title_line or (trimmed := _trimmed(row)) == self._titles:
                continue  # tables that were concatenated repeat their titles
            if trimmed and not self._fits(row, len(trimmed)):
                # A separator inside a sentence would shift the columns unseen.
                raise UsageError(
                    f"{self._place(number, len(row))}, where most lines have {self._width}; does "
                    f"a sentence hold a {self._separator} or a line break?"
                )
            yield [trimmed[index] if index < len(trimmed) else "" for index in self._columns]

    def _fits(self, row: list[str], filled: int) -> bool:
        usual = len(row) in (self._width, len(self._titles or ()))
        return usual or filled <= self._filled <= len(row)

    def _are_titles(self, row: list[str]) -> bool:
        return Titles(row, self._job.settings.langs).are_certain()

    def _past_titles(self, sample: list[cells.Record]) -> list[cells.Record]:
        """Note any titles, and return the rows below them. Captions of one cell may stand above."""
        for index, (number, row) in enumerate(sample[: cells.HEAD]):
            if len(list(filter(str.strip, row))) > 1:
                below = sample[index + 1 :]
                if self._are_titles(row) or titles.stands_out(row, [other for _, other in below]):
                    self._titles, self._title_line = _trimmed(row), number
                    return below
                break
        return sample

    def _choose_columns(self, sample: list[cells.Record], references: bool) -> None:
        path, job, settings = self._path, self._job, self._job.settings
        fitting = (len(_trimmed(row)) for _, row in sample if len(row) == self._width)
        width = max(self._filled, len(self._titles or ()), *fitting)
        if width < max((settings.columns or (1, 2))[:2]):
            number, row = sample[0] if sample else (self._title_line, self._titles or [""])
            looks_like_csv = self._separator == "tab" and {",", ";"} & {*row[0]}
            raise UsageError(
                f"{self._place(number, width)}, too few for a source and a target; for two files, "
                f"give their name without .{settings.source_lang} and .{settings.target_lang}"
                f"{_AS_CSV if looks_like_csv else ''}"
            )
        named = Titles(self._titles or [], settings.langs)
        asked = [column - 1 for column in settings.columns or () if column <= width]
        if asked and (titled := named.columns()) and asked[0] != titled[0]:
            raise UsageError(
                f"{path}: its titles put the source in column {titled[0] + 1}, "
                f"and --columns in column {asked[0] + 1}"
            )
        if self._titles and not named.columns():
            self._check_unclear_titles(self._titles, named.are_certain())
        if references and len(asked) < len(settings.columns or ()):
            job.warn(f"{path.name} has {width} columns, so some of --columns are not read")
        rows = [row for _, row in sample]
        self._columns = asked or named.columns() or self._text_columns(rows, width)

    def _check_unclear_titles(self, row: list[str], are_certain: bool) -> None:
        settings, shown = self._job.settings, " and ".join(map(repr, filter(None, row)))
        if are_certain and (settings.columns or not any(map(languages.known, settings.langs))):
            return
        if settings.columns:
            place = f"{self._path.name}, line {self._title_line:,}"
            return self._job.warn(f"{place} is taken for titles, and not read: {shown}")
        source, target = settings.langs
        if_text = f". If that line is text, put the titles {source} and {target} above it"
        raise UsageError(
            f"{self._path}, line {self._title_line:,}: these titles, {shown}, do not give one "
            f"column for {source} and one for {target}; --columns says which to read, as in "
            f"--columns 1,2{'' if are_certain else if_text}"
        )

    def _text_columns(self, rows: list[list[str]], width: int) -> list[int]:
        """Choose two columns where the user has not: the first, but never numbers or labels."""
        columns = [[row[index] for row in rows if index < len(row)] for index in range(width)]
        words = [
            index for index in range(width) if not titles.are_most(columns[index], titles.is_number)
        ]
        sentences = [
            index for index in words if not titles.are_most(columns[index], titles.is_label)
        ]
        text = sentences if sentences[1:] else words
        if len(words) == 2 or not rows:
            return words or [0, 1]
        if not_text := sorted({0, 1} - set(text)):
            example = ",".join(str(index + 1) for index in (text[:2] if text[1:] else (0, 1)))
            kind = "numbers" if any(columns[not_text[0]]) else "blanks"
            if not_text[0] in words:
                kind = "labels"
            raise UsageError(
                f"{self._path}: column {not_text[0] + 1} holds {kind}, not sentences; --columns "
                f"says which to read, as in --columns {example}"
            )
        self._job.warn(
            f"{self._path.name} has {width} columns, and only the first two are read; "
            "--columns 1,2,3 would take the third as a second reference"
        )
        return [0, 1]

    def _place(self, number: int, count: int) -> str:
        columns = f"{count} {self._separator}-separated {'columns' if count > 1 else 'column'}"
        return f"{self._path}, line {number:,}: {columns}"


def _trimmed(row: list[str]) -> list[str]:
    """Return the row without the empty cells at its end."""
    end = len(row)
    while end and not row[end - 1].strip():
        end -= 1
    return row[:end]

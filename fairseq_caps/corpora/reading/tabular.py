"""Parallel text in columns, as scripts and spreadsheets write it."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from statistics import mode

from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.reading import cells, titles
from fairseq_caps.corpora.reading.cells import Record
from fairseq_caps.corpora.reading.titles import Titles
from fairseq_caps.errors import UsageError
from fairseq_caps.text import languages

_LISTED = 20  # titles, in a message
_AS_CSV = "; with commas or semicolons between the columns, end its name in .csv"


class Table:
    """Rows of cells, with any titles, and the `columns` of the source and the references."""

    def __init__(
        self, path: Path, records: Callable[[], Iterator[Record]], job: PrepareJob, *, unit: str
    ) -> None:
        self._path, self._records, self._job, self._unit = path, records, job, unit
        self._titles: list[str] | None = None
        self.columns, self._title_line = [0, 1], 0
        if not (first := sample(records())):
            return
        first = self._past_titles(first)
        rows = [row for _, row in first] or [self._titles or []]
        # The cells that most rows have, and those of them up to the last that holds anything.
        self._width, self._filled = mode(map(len, rows)), mode(len(_trimmed(row)) for row in rows)
        self._choose_columns(first)

    def below_titles(self) -> Iterator[Record]:
        """Yield the rows of text. Tables that were concatenated repeat their titles."""
        known = self._titles or []
        for number, row in self._records():
            if number <= self._title_line:
                continue
            if row and row[0] in known and sorted(trimmed := _trimmed(row)) == sorted(known):
                if trimmed == known:
                    continue
                if self._job.is_new:
                    raise UsageError(
                        f"{self._path}, {self._unit} {number:,}: the titles come again in another "
                        "order; save each table as a file of its own"
                    )
            yield number, row

    def chosen(self, row: list[str]) -> list[str]:
        trimmed = _trimmed(row)
        return [trimmed[index] if index < len(trimmed) else "" for index in self.columns]

    def _past_titles(self, first: list[Record]) -> list[Record]:
        """Note any titles, and return the rows below them. Captions may stand above."""
        rows = [row for _, row in first]
        if (index := titles.find(rows, self._job.settings.langs)) is None:
            return first
        self._title_line, self._titles = first[index][0], _trimmed(rows[index])
        if any(len(list(filter(str.strip, row))) > 1 for row in rows[:index]):
            place = f"{self._path.name}, {self._unit} {self._title_line:,}"
            self._job.warn(f"{place} is taken for titles, and what stands above it is not read")
        return first[index + 1 :]

    def _choose_columns(self, first: list[Record]) -> None:
        settings = self._job.settings
        fitting = (len(_trimmed(row)) for _, row in first if len(row) == self._width)
        width = max(self._filled, len(self._titles or ()), *fitting)
        if width < max((settings.columns or (1, 2))[:2]):
            number, row = first[0] if first else (self._title_line, self._titles or [""])
            raise UsageError(self._too_narrow(number, row, width))
        rows = [row for _, row in first]
        columns = named_columns(self._path, self._titles or [], rows, width, self._job)
        named = Titles(self._titles or [], settings.langs)
        if self._titles and not named.columns():
            self._check_unclear_titles(self._titles, named.are_certain())
        self.columns = columns or self._text_columns(rows, width)

    def _too_narrow(self, number: int, row: list[str], width: int) -> str:
        return f"{self._path} has {width} column(s), too few for a source and a target"

    def _check_unclear_titles(self, row: list[str], are_certain: bool) -> None:
        settings, shown = self._job.settings, " and ".join(map(repr, filter(None, row)))
        if are_certain and (settings.columns or not any(map(languages.known, settings.langs))):
            return
        if settings.columns:
            place = f"{self._path.name}, {self._unit} {self._title_line:,}"
            return self._job.warn(f"{place} is taken for titles, and not read: {shown}")
        source, target = settings.langs
        if_text = f". If that {self._unit} is text, put the titles {source} and {target} above it"
        raise UsageError(
            f"{self._path}, {self._unit} {self._title_line:,}: these titles, {shown}, do not give "
            f"one column for {source} and one for {target}; --columns says which to read, as in "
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


class TextTable(Table):
    """A table in text, whose `lines` are read several times. A blank row comes as empty cells."""

    def __init__(self, path: Path, lines: Iterable[str], job: PrepareJob) -> None:
        langs = job.settings.langs
        separator = cells.find_separator(path, lines, lambda row: Titles(row, langs).are_certain())
        quoted = separator != "\t" or cells.is_quoted(path, lines, job.warn)
        self._separator = cells.SEPARATORS[separator]  # in words
        records = functools.partial(cells.records, path, lines, separator, quoted=quoted)
        super().__init__(path, records, job, unit="line")

    def __iter__(self) -> Iterator[list[str]]:
        for number, row in self.below_titles():
            if any(map(str.strip, row)) and not self._fits(row):
                # A separator inside a sentence would shift the columns unseen.
                raise UsageError(
                    f"{self._place(number, len(row))}, where most lines have {self._width}; does "
                    f"a sentence hold a {self._separator} or a line break?"
                )
            yield self.chosen(row)

    def _fits(self, row: list[str]) -> bool:
        usual = len(row) in (self._width, len(self._titles or ()))
        return usual or len(_trimmed(row)) <= self._filled <= len(row)

    def _too_narrow(self, number: int, row: list[str], width: int) -> str:
        source, target = self._job.settings.langs
        looks_like_csv = self._separator == "tab" and {",", ";"} & {*row[0]}
        return (
            f"{self._place(number, width)}, too few for a source and a target; for two files, "
            f"give their name without .{source} and .{target}{_AS_CSV if looks_like_csv else ''}"
        )

    def _place(self, number: int, count: int) -> str:
        columns = f"{count} {self._separator}-separated {'columns' if count > 1 else 'column'}"
        return f"{self._path}, line {number:,}: {columns}"


def sample(records: Iterable[Record]) -> list[Record]:
    """Return the first rows that hold anything, from which a table's form is told."""
    filled = (record for record in records if _trimmed(record[1]))
    return list(itertools.islice(filled, cells.SAMPLE))


def named_columns(
    path: Path, row: list[str], below: list[list[str]], width: int, job: PrepareJob
) -> list[int]:
    """Return the source's column and the references', if --columns or a `row` of titles says."""
    wanted = job.settings.columns or ()
    asked = [column - 1 for column in wanted if column <= width]
    titled = Titles(row, job.settings.langs).columns()
    if asked and titled and asked[0] != titled[0]:
        raise UsageError(
            f"{path}: its titles put the source in column {titled[0] + 1}, "
            f"and --columns in column {asked[0] + 1}"
        )
    if 2 <= len(asked) < len(wanted) and path not in job.train:  # training reads only two
        job.warn(f"{path.name} has {width} columns, so some of --columns are not read")
    if titled and not asked and job.is_new:
        _refuse_false_titles(path, row, titled, below)
    return asked or titled


def _refuse_false_titles(
    path: Path, row: list[str], titled: list[int], below: list[list[str]]
) -> None:
    """Refuse a `source` that names a corpus, a `reference` that is an id, and the like."""
    columns = {at: [other[at] for other in below if at < len(other)] for at in titled}
    doubts = {at: "holds numbers or labels" for at in titled if titles.are_ids(columns[at])}
    if len(doubts) in (0, len(titled)):  # if all are numbers, the task is one of numbers
        outputs = [at for at in titled[1:] if titles.says_target(row[at])]
        beside_references = len(outputs) < len(titled) - 1
        doubts = dict.fromkeys(outputs if beside_references else (), "may be a system's output")
    for at, doubt in doubts.items():
        rest = [index + 1 for index in titled if index not in doubts]
        example = f", as in --columns {','.join(map(str, rest))}" if rest[1:] else ""
        raise UsageError(
            f"{path}: {row[at]!r} {doubt}; --columns says which to read{example}: {listed(row)}"
        )


def listed(row: list[str]) -> str:
    """List titles with the numbers that --columns takes."""
    return ", ".join(f"{number} {title!r}" for number, title in enumerate(row[:_LISTED], 1))


def _trimmed(row: list[str]) -> list[str]:
    """Return the row without the empty cells at its end."""
    end = len(row)
    while end and not row[end - 1].strip():
        end -= 1
    return row[:end]

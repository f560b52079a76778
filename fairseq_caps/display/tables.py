"""A table, for the terminal and Markdown. It needs no library, as `bench` must not."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from fairseq_caps.display.escaping import escape_markdown, escape_terminal


@dataclass
class Table:
    """The header and the first column are text, and get escaped. The rest are our own figures."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    label: str = ""  # for LaTeX's \ref, if the table is meant for a paper

    @classmethod
    def of_columns(cls, caption: str, columns: Mapping[str, Sequence[str]], *notes: str) -> "Table":
        rows = [list(row) for row in zip(*columns.values(), strict=True)]
        return cls(caption, list(columns), rows, list(notes))


def _width(text: str) -> int:
    return sum(
        0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1
        for c in text
    )


def terminal(table: Table, *, left_aligned: int = 1) -> str:
    """Render plain text, with the first `left_aligned` columns set left and the rest right."""
    rows = [[escape_terminal(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])

    def padded(column: int, cell: str) -> str:
        space = " " * (widths[column] - _width(cell))
        return cell + space if column < left_aligned else space + cell

    lines = ["  ".join(map(padded, range(len(row)), row)).rstrip() for row in rows]
    parts = ([escape_terminal(table.caption)], lines, map(escape_terminal, table.notes))
    return "\n\n".join(filter(None, map("\n".join, parts)))


def bullets(lines: Iterable[str]) -> str:
    """Render a list in Markdown."""
    return "\n".join(f"- {escape_markdown(line)}" for line in lines)


def markdown(table: Table) -> str:
    rows = [
        list(map(escape_markdown, table.header)),
        [":---", *["---:"] * (len(table.header) - 1)],
        *([escape_markdown(name), *figures] for name, *figures in table.rows),
    ]
    lines = [escape_markdown(table.caption), "", *(f"| {' | '.join(row)} |" for row in rows), ""]
    return "\n".join([*lines, bullets(table.notes)]).rstrip()

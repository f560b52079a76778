"""Text and tables in LaTeX that needs no package, laid out for ACL's two-column page.

Without a package nothing can be scaled, so the widths are estimated here, for Times.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fairseq_caps.display.escaping import escape_latex
from fairseq_caps.display.tables import Table

_COLUMN, _PAGE = 219, 455  # 7.7 and 16 cm, in points like all widths here
_GAP, _LEAST_GAP = 6, 4  # between columns
_FOOTNOTESIZE, _SCRIPTSIZE = 9, 8  # in an 11 pt document
# Upper bounds, in ems. Any other character counts as 1.
_EMS = {
    0.28: " .,:;/ijlt",
    0.34: "()[]Ifr",
    0.39: "Js",
    0.45: "acez↑↓",
    0.5: "0123456789_bdghknopquvxy",
    0.62: "EFLPSTZ",
    0.73: "ABCDGHKNOQRUVXYw",
    0.8: "+-±<m",
}
_EM = {character: ems for ems, characters in _EMS.items() for character in characters}
_SYMBOLS = str.maketrans({"±": r"$\pm$", "≤": r"$\leq$", "↑": r"$\uparrow$", "↓": r"$\downarrow$"})
_SIGNS = str.maketrans({"+": "$+$", "-": "$-$", "↑": r"$^\uparrow$", "↓": r"$^\downarrow$"})


def text(words: str) -> str:
    """Escape running text, and let a line break inside a signature or a long name."""
    pieces = [""]
    for word in re.split(r"(?<= )", words):
        first, *rest = re.findall(r"(?s)[^|_]{0,20}[|_]|.{1,20}", word) if word[24:] else [word]
        pieces[-1:] = [pieces[-1] + first, *rest]
    return r"\allowbreak{}".join(map(escape_latex, pieces)).translate(_SYMBOLS)


def _width(words: str, size: int = _FOOTNOTESIZE) -> float:
    return size * sum(_EM.get(character, 1) for character in words)


class _Line(NamedTuple):
    """One line of a cell."""

    source: str = ""
    width: float = 0

    @classmethod
    def of(cls, words: str, *, is_figure: bool = False, is_small: bool = False) -> "_Line":
        source = escape_latex(words).translate(_SIGNS if is_figure else {}).translate(_SYMBOLS)
        if is_small:
            return cls(rf"{{\scriptsize {source}}}", _width(words, _SCRIPTSIZE))
        return cls(source, _width(words))


_Column = list[list[_Line]]  # the lines of each cell, the heading first


def _plain(heading: str, cells: Sequence[str], *, is_figure: bool = True) -> _Column:
    return [[_Line.of(heading)], *([_Line.of(cell, is_figure=is_figure)] for cell in cells)]


def _narrow(heading: str, cells: Sequence[str]) -> _Column:
    """Put each standard deviation under its mean, and break a heading that is wider than both."""
    body = []
    for mean, _, sd in (cell.partition(" ± ") for cell in cells):
        body.append([_Line.of(mean, is_figure=True)])
        body[-1] += [_Line.of(f"±{sd}", is_small=True)] if sd else []
    lines, room = [""], _column_width(body) + _GAP
    # It may break after a separator or before a number, as in newstest2014, and in a long word.
    for piece in re.findall(r"(?s)(?:[^\W\d_]{1,10}|\d{1,10}|.)[ _.,/-]*", heading):
        if lines[-1] and _width(lines[-1] + piece, _SCRIPTSIZE) > room:
            lines.append("")
        lines[-1] += piece
    return [[_Line.of(line.strip(), is_small=True) for line in lines], *body]


def _column_width(column: _Column) -> float:
    return max((line.width for cell in column for line in cell), default=0)


def _total_width(columns: Sequence[_Column], gap: int = _LEAST_GAP) -> float:
    return sum(map(_column_width, columns)) + gap * (len(columns) - 1)


def table(table: Table) -> str:
    """Render a float. One that is too wide for a column spans the page, unless it has a label."""
    (title, *names), *figures = zip(table.header, *table.rows, strict=True)
    first = _plain(title, names, is_figure=False)
    plain = [_plain(heading, cells) for heading, *cells in figures]
    width = _total_width([first, *plain], _GAP) + _GAP
    environment, room = ("table", _COLUMN) if table.label or width <= _COLUMN else ("table*", _PAGE)
    if width <= room:
        body = [
            rf"\begin{{tabular}}{{l{'r' * len(plain)}}}",
            *_rows([first, *plain]),
            r"\end{tabular}",
        ]
    else:
        narrow = [_narrow(heading, cells) for heading, *cells in figures]
        beside = [[[_Line.of(title, is_small=True)], *first[1:]], *narrow]
        if _total_width(beside) <= room:
            body = _stretched(beside)
        else:
            panels = [plain] if _total_width(plain, _GAP) <= room else _panels(narrow, room)
            body = [line for panel in panels for line in _stretched(panel, names)]
    padding = _GAP // 2 if width <= room else 0
    caption = " ".join(f"{part.removesuffix('.')}." for part in (table.caption, *table.notes))
    lines = [
        rf"\centering\footnotesize\setlength{{\tabcolsep}}{{{padding}pt}}",
        r"\renewcommand{\arraystretch}{1.1}",
        *body,
        rf"\caption{{{text(caption)}}}",
        *([rf"\label{{{table.label}}}"] if table.label else []),
    ]
    indented = (f"  {line}" for line in lines)
    return "\n".join([rf"\begin{{{environment}}}", *indented, rf"\end{{{environment}}}"])


def _panels(columns: Sequence[_Column], room: float) -> list[list[_Column]]:
    """Deal the columns into as few panels, one above the other, as will hold them."""
    panels: list[list[_Column]] = [[]]
    for column in columns:
        if panels[-1] and _total_width([*panels[-1], column]) > room:
            panels.append([])
        panels[-1].append(column)
    return panels


def _stretched(columns: Sequence[_Column], names: Sequence[str] = ()) -> list[str]:
    """Spread the columns over the line, so that their gaps absorb any error in the estimate."""
    alignments = rf"@{{\extracolsep{{\fill}}}}l{'r' * (len(columns) - 1)}"
    return [
        rf"\begin{{tabular*}}{{\linewidth}}{{{alignments}}}",
        *_rows(columns, names),
        r"\end{tabular*}\par\smallskip",
    ]


def _rows(columns: Sequence[_Column], names: Sequence[str] = ()) -> Iterator[str]:
    """Yield the lines of a tabular. With `names`, each stands on a line of its own over its row."""
    header, *rows = zip(*columns, strict=True)

    def lines(cells: Sequence[Sequence[_Line]]) -> list[str]:
        by_line = itertools.zip_longest(*cells, fillvalue=_Line())
        return [rf"  {' & '.join(line.source for line in lines)} \\" for lines in by_line]

    yield r"  \hline"
    yield from reversed(lines([cell[::-1] for cell in header]))  # headings align at the bottom
    yield r"  \hline"
    for name, row in itertools.zip_longest(names, rows):
        if name is not None:
            box = rf"\parbox[t]{{\linewidth}}{{\raggedright\itshape {text(name)}\strut}}"
            yield rf"  \noalign{{\smallskip}}\makebox[0pt][l]{{{box}}} \\"
        yield from lines(row)
    yield r"  \hline"

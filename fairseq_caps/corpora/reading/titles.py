"""The parts of a table that are not sentences: a row of titles, and a column of numbers.

Titles are recognised by their shape. What they say only chooses the columns.
"""

import re
from collections.abc import Callable, Sequence

import regex

from fairseq_caps.corpora.reading.cells import HEAD
from fairseq_caps.text import languages, scripts

_ROLES = "src|source|original", "tgt|trg|target|ref|reference|translation|translated"
_BESIDE_A_LANGUAGE = re.compile(
    rf"(?<![a-z])(?:{'|'.join(_ROLES)}|text|sentence|segment)s?(?![a-z])|\d+", re.I
)
_OF_CODES = re.compile(r"(?<![a-z])lang(uage)?(?![a-z])", re.I)  # such as target_lang
_TAG = re.compile(r"[a-z]{2,3}(?:[-_][a-z]{4})?(?:[-_][a-z]{2})?", re.I)
_NOT_CODES = ("No", "Hi", "So", "To", "Is", "It", "Ja", "Da")  # though they look like them
_LONGEST_LABEL = 4  # words
_SENTENCE_END = regex.compile(r"[\p{Sentence_Terminal}…][\p{P}\s]*$")
# No letter at all, or one ASCII word such as 1e-05, doc7-12 or an address.
_NUMBER = re.compile(r"[\W\d_]+|(?=.*[\d/])[!-~]+")


def is_label(cell: str) -> bool:
    """Tell whether a cell has only a few words, and does not end as a sentence does."""
    return scripts.words_in(cell.split()) <= _LONGEST_LABEL and not _SENTENCE_END.search(cell)


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def are_most(cells: Sequence[str], kind: Callable[[str], bool]) -> bool:
    filled = list(filter(str.strip, cells))
    return sum(map(kind, filled)) > len(filled) / 2 or not filled


def are_ids(cells: Sequence[str]) -> bool:
    """Tell whether a column holds numbers, or a few labels over and over."""
    filled = list(filter(str.strip, cells))
    are_few = 4 * len(set(filled)) < len(filled)
    return bool(filled) and (
        are_most(filled, is_number) or (are_few and are_most(filled, is_label))
    )


def says_target(title: str) -> bool:
    """Tell whether a title says target or translation, but not reference."""
    words = {word.removesuffix("s") for word in re.findall("[a-z]+", title.lower())}
    return bool(words & {*_ROLES[1].split("|")}) and not words & {"ref", "reference"}


def find(rows: Sequence[Sequence[str]], langs: tuple[str, str]) -> int | None:
    """Return the index of the row of titles, if there is one."""
    # Above titles that name the languages, a caption may have several cells: "Exported:", a date.
    wide = [at for at, row in enumerate(rows[:HEAD]) if len(list(filter(str.strip, row))) > 1]
    for at in wide:
        if Titles(rows[at], langs).columns() and (
            at == wide[0] or _stands_out(rows[at], rows[at + 1 :])
        ):
            return at
        if sum(not is_label(cell) for cell in rows[at]) > 1:  # the pairs have begun
            break
    for at in wide[:1]:
        if Titles(rows[at], langs).are_certain() or _stands_out(rows[at], rows[at + 1 :]):
            return at
    return None


def _stands_out(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Tell whether a row is unlike those below: labels above sentences, or words above numbers."""
    columns = [[other[at] for other in below if at < len(other)] for at in range(len(row))]
    has_titles = False
    for cell, column in zip(row, columns, strict=True):
        if any(column) and are_most(column, is_number):
            has_titles |= bool(cell.strip()) and not is_number(cell)
        elif is_label(cell):
            has_titles |= not are_most(column, is_label)
        else:
            return False
    return has_titles


class Titles:
    """What a row would say if it were titles."""

    def __init__(self, row: Sequence[str], langs: tuple[str, str]) -> None:
        self._titles = [cell.strip(' "') for cell in row]
        self._langs = langs
        self._tags = list(map(_language, self._titles))
        self._roles = list(map(self._role, self._titles, self._tags))

    def are_certain(self) -> bool:
        """Tell whether the words alone show titles. A sentence pair names only one language."""
        major = {code for tag in self._tags if tag and len(code := languages.of(tag)) == 2}
        roles = sum(role is not None for role in self._roles)
        return bool(self.columns()) or roles + len(major) > 1

    def columns(self) -> list[int]:
        """Return the source's column and the references', or none if they are in doubt."""
        source, target = self._named(0), self._named(1)
        if source is None or target is None or {*source} & {*target}:
            return []
        free = [index for index in range(len(self._titles)) if index not in (*source, *target)]
        by_role = [[index for index in free if self._roles[index] == side] for side in (0, 1)]
        sources, targets = source or by_role[0], sorted([*target, *by_role[1]])
        return [*sources, *targets] if len(sources) == 1 and targets else []

    def _named(self, side: int) -> list[int] | None:
        """Return the columns titled closest to a side's language, or None if different ones tie."""
        lang, ranks = self._langs[side], {}
        for index, (title, tag) in enumerate(zip(self._titles, self._tags, strict=True)):
            if re.fullmatch(rf"{lang}(?:[ _]?\d+)?", title.replace("-", "_"), re.I):
                ranks[index] = 1000 if title.lower() == "id" else -1  # more often a row's number
            elif tag and languages.same(tag, lang):
                ranks[index] = languages.distance(lang, tag)
        best = [index for index, rank in ranks.items() if rank == min(ranks.values())]
        names = {_without_roles(self._titles[index]).lower() for index in best}
        return None if len(names) > 1 else best

    def _role(self, title: str, tag: str | None) -> int | None:
        """Return 0 if a title says source, and 1 if it says target. A language outranks a role."""
        if _without_roles(title) and (not tag or all(map(languages.known, self._langs))):
            return None
        matches = (re.search(rf"(?<![a-z])(?:{role})s?(?![a-z])", title, re.I) for role in _ROLES)
        sides = [side for side, match in enumerate(matches) if match]
        return sides[0] if len(sides) == 1 else None


def _without_roles(title: str) -> str:
    rest = _BESIDE_A_LANGUAGE.sub(" ", title).strip(" _-.:")
    return rest.strip("()[] ") if rest.startswith(("(", "[")) else rest


def _language(title: str) -> str | None:
    if not is_label(title) or _OF_CODES.search(title):
        return None
    name = _without_roles(title)
    if _TAG.fullmatch(name):
        is_code = languages.known(name) and name.lower() != "id" and name not in _NOT_CODES
        return name if is_code else None
    return languages.named(name) if name and len(name.split()) <= 3 else None

"""A table's first row as titles: the languages by code or by name, or source and target."""

import re
from collections.abc import Sequence

from fairseq_caps.text import languages

_ROLES = "src|source|original", "tgt|trg|target|ref|reference|translation|translated"
_FILLER = "text|sentence|segment|language|lang"
_BESIDE_A_LANGUAGE = re.compile(
    rf"(?<![a-z])(?:{'|'.join(_ROLES)}|{_FILLER})s?(?![a-z])|\d+|[():\[\]]", re.I
)
_TAG = re.compile(r"[a-z]{2,3}(?:[-_][a-z]{4})?(?:[-_][a-z]{2})?", re.I)
_LONGEST = 40


def columns(cells: Sequence[str], langs: tuple[str, str]) -> list[int]:
    """The source's column and the references', if `cells` are titles that give them."""
    sides = [_side(cell.strip(' "'), langs) for cell in cells]
    sources, targets = ([i for i, side in enumerate(sides) if side == one] for one in (0, 1))
    return sources + targets if len(sources) == 1 and targets else []


def named_languages(cells: Sequence[str]) -> list[str]:
    """The major languages in `cells`, if two differ. A sentence and its translation name one."""
    found = (_language(cell.strip(' "')) or "" for cell in cells)
    major = list(dict.fromkeys(code for code in found if len(code) == 2))
    return major if major[1:] else []


def _side(title: str, langs: tuple[str, str]) -> int | None:
    """0 for the source and 1 for the target. A language outranks a role."""
    spelled = title.replace("-", "_")
    for side, lang in enumerate(langs):
        if re.fullmatch(rf"{lang}(?:[ _]?\d+)?", spelled, re.I):
            return side
    if language := _language(title):
        sides = [side for side, lang in enumerate(langs) if languages.same(language, lang)]
        if len(sides) == 1:
            return sides[0]
        if not sides and all(map(languages.known, langs)):
            return None
    elif _without_roles(title):
        return None
    roles = (re.search(rf"(?<![a-z])(?:{role})s?(?![a-z])", title, re.I) for role in _ROLES)
    sides = [side for side, found in enumerate(roles) if found]
    return sides[0] if len(sides) == 1 else None


def _without_roles(title: str) -> str:
    return _BESIDE_A_LANGUAGE.sub(" ", title).strip(" _-.")


def _language(title: str) -> str | None:
    if len(title) > _LONGEST or title.endswith(tuple(".!?")):
        return None
    name = _without_roles(title)
    if _TAG.fullmatch(name):
        # A row's number is no Indonesian, and the words "No" and "Hi" are no codes.
        is_word = name.lower() == "id" or name in ("No", "Hi", "So", "To", "Is", "It", "Ja", "Da")
        return None if is_word else languages.known(name)
    return languages.named(name) if name and len(name.split()) <= 3 else None

"""Masking the characters that a tokeniser would split off and never join again.

Each is swapped for a letter on the way in, and put back on the way out.
"""

import functools
import re
import unicodedata
from collections.abc import Callable

Change = Callable[[str], str]

# To Moses a letter, and in neither case, like those of most scripts. jieba joins ASCII alone.
_FOR_MOSES, _FOR_JIEBA = "\u01c0", "q"
_JOINERS = "\u200c\u200d"
_LETTER = r"[^\W_]"
_WITHIN_A_WORD = re.compile(rf"(?<={_LETTER})[\xb7\u2010\u2011](?={_LETTER})")
_IN_HEBREW_ACRONYM = re.compile('(?<=[\u05d0-\u05ea])"(?=[\u05d0-\u05ea])')
_INNER_APOSTROPHE = re.compile(rf"(?<={_LETTER})['\u2019](?={_LETTER})")
_SINGLE = "['\u2018\u2019\u201a]"
# One that touches a word or mark. If it could open a quotation, that is the group.
_OUTER_APOSTROPHE = re.compile(rf"""((?<![^\s(\["]){_SINGLE}(?=\S))|(?<=\S){_SINGLE}""")
_SENTENCE_MARK = re.compile("DANDA|FULL STOP|COMMA|SEMICOLON|QUESTION MARK|EXCLAMATION MARK")


class _MaskTable(dict[int, str]):
    """A table for `str.translate` that is filled as characters are met."""

    def __init__(self, is_masked: Callable[[str], bool], letter: str) -> None:
        self._is_masked, self._letter = is_masked, letter

    def __missing__(self, code: int) -> str:
        character = chr(code)
        masked = not character.isascii() and self._is_masked(character)
        return self.setdefault(code, self._letter if masked else character)


@functools.cache
def _moses_letters() -> frozenset[str]:
    from sacremoses import MosesTokenizer
    from sacremoses.util import is_cjk

    # The detokeniser takes the spaces from between those that it calls CJK, Korean among them.
    return frozenset(letter for letter in MosesTokenizer.IsAlnum if not is_cjk(letter))


def _is_foreign_to_moses(character: str) -> bool:
    category = unicodedata.category(character)
    if category[0] == "M" or category in ("Cf", "Cn", "Co"):
        return True
    if category[0] == "L" or category == "Nd":
        return character not in _moses_letters()
    # A script's own punctuation, such as the danda, and emoji. Armenian's is also U+2024.
    is_common = "\u2000" <= character < "\u2190" and character != "\u2024"
    return category[0] != "Z" and character >= "\u0370" and not is_common


def _is_foreign_to_jieba(character: str) -> bool:
    is_chinese = "\u2e80" <= character <= "\u9fff" or character >= "\uf900"
    return unicodedata.category(character)[0] in "LM" and not is_chinese


_MOSES = _MaskTable(_is_foreign_to_moses, _FOR_MOSES)
_JIEBA = _MaskTable(_is_foreign_to_jieba, _FOR_JIEBA)


def _apply_and_unmask(letter: str, masked: str, line: str, change: Change) -> str:
    """Apply `change` to the masked line, and put back each character that `letter` stood for."""
    if letter not in masked:
        return change(line)
    originals = iter([was for was, now in zip(line, masked, strict=True) if now == letter])
    return re.sub(letter, lambda _: next(originals), change(masked))


def apply_moses(change: Change, line: str, lang: str) -> str:
    """Apply `change`, which is Moses' tokeniser or detokeniser, with fragile characters masked."""
    masked = line
    if not line.isascii():
        masked = _IN_HEBREW_ACRONYM.sub(_FOR_MOSES, line).translate(_MOSES)
        masked = _WITHIN_A_WORD.sub(_FOR_MOSES, masked)
    # Moses has rules for these languages' apostrophes, and takes any other for a quotation mark.
    if lang not in ("en", "fr", "it") and ("'" in line or "\u2019" in line):
        masked = _INNER_APOSTROPHE.sub(_FOR_MOSES, masked)
        opening = list(map(bool, _OUTER_APOSTROPHE.findall(masked)))
        if opening != [True, False] * (len(opening) // 2):
            masked = _OUTER_APOSTROPHE.sub(_FOR_MOSES, masked)
    return _apply_and_unmask(_FOR_MOSES, masked, line, change)


def apply_jieba(change: Change, line: str) -> str:
    masked = re.sub("(?<=[A-Za-z])'(?=[A-Za-z])", _FOR_JIEBA, line.translate(_JIEBA))
    return _apply_and_unmask(_FOR_JIEBA, masked, line, change)


def with_marks_joined(words: list[str], *, split_by_moses: bool) -> list[str]:
    """Join each combining mark to the word before it.

    With `split_by_moses`, the text was not masked, so joiners and a script's own punctuation were
    split off too, and are joined again.
    """
    joined: list[str] = []
    for word in words:
        first = word[0]
        follows = unicodedata.category(first)[0] == "M"
        if split_by_moses and joined:
            is_mark = not first.isascii() and _SENTENCE_MARK.search(unicodedata.name(first, ""))
            follows |= first in _JOINERS or joined[-1][-1] in _JOINERS
            follows |= bool(is_mark) and first > "\u0370" and unicodedata.category(first) == "Po"
        if follows and joined:
            joined[-1] += word
        else:
            joined.append(word)
    return joined

"""What a text's script or a file's name says of its language."""

import re
from collections.abc import Iterable, Sequence
from pathlib import PurePath

_HAN = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003134f"
_KANA = "\u3040-\u30ff"
_SOUTH_EAST_ASIAN = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Burmese, Khmer
_UNSPACED = _HAN + _KANA + _SOUTH_EAST_ASIAN
_UNIT = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")
# Those that Moses has rules for, and a few more. Not "as", "is" or "or", which are also words.
_CODES = (
    "ar bn ca cs de el en es et fi fr ga gu he hi hu it ja kk kn ko lt lv ml mr nl pa pl pt ro ru "
    "sk sl sv ta te tr uk vi zh"
)


def _sample(lines: Sequence[str]) -> str:
    return " ".join(lines[:: len(lines) // 1000 + 1])


def _count(characters: str, text: str) -> int:
    return len(re.findall(f"[{characters}]", text))


def script(lines: Sequence[str]) -> str:
    """One of "chinese", "unspaced" (others that put no spaces between words) and "spaced"."""
    text = _sample(lines)
    unspaced = _count(_UNSPACED, text)
    if unspaced <= 0.5 * len(_UNIT.findall(text)):
        return "spaced"
    return "chinese" if _count(_HAN, text) > 0.9 * unspaced else "unspaced"


def is_unsegmented(lines: Sequence[str]) -> bool:
    text = _sample(lines)
    return script(lines) != "spaced" and _count(_UNSPACED, text) > 3 * len(text.split())


def lengths(lines: Sequence[str]) -> tuple[str, list[int]]:
    """The unit, and each line's length. In characters, a run of Latin letters or digits is one."""
    unit, split = ("characters", _UNIT.findall) if is_unsegmented(lines) else ("words", str.split)
    return unit, [len(split(line)) for line in lines]


def from_file_names(names: Iterable[str]) -> str | None:
    """The language in the last such suffix of names like test.de.gz, if they agree on one."""
    found = set()
    for name in names:
        codes = [part for part in PurePath(name).name.split(".")[1:] if part in _CODES.split()]
        found.update(codes[-1:])
    return found.pop() if len(found) == 1 else None

"""Which language a code, a name or a file's suffix stands for, by langcodes."""

import functools
import re
from collections.abc import Iterable
from pathlib import PurePath

import langcodes

# Suffixes that corpora use, and that the standard gives to nothing or to another language.
_CUSTOMARY_CODES = {"cn": "zh", "jp": "ja"}
_ROLES = ("src", "tgt", "trg", "ref")
_SCRIPT_AND_REGION = re.compile(
    r"[a-z]+((?:[-_][a-z]{4})?(?:[-_](?:[a-z]{2}|\d{3}))?)(?:$|[-_])", re.I
)
# In a file's name, `en-de` is a pair of languages, and `pt-BR` is one.
_SUFFIX = re.compile(r"[a-z]{2,3}([-_][A-Z][a-z]{3})?([-_][A-Z]{2})?")
# Those that Moses has rules for, and a few more. Not "as", "is" or "or", which are also words.
_LIKELY_IN_NAMES = (
    "ar bn ca cs de el en es et fi fr ga gu he hi hu it ja kk kn ko lt lv ml mr nl pa pl pt ro ru "
    "sk sl sv ta te tr uk vi zh"
)


@functools.cache
def known(tag: str) -> str | None:
    """Return the shortest code of the tag's language: ko for kor, zh for cmn_Hans, pt for pt-BR."""
    code = re.split("[-_]", tag.lower())[0]
    code = _CUSTOMARY_CODES.get(code, code)
    if code in _ROLES or not re.fullmatch("[a-z]{2,3}", code) or not langcodes.tag_is_valid(code):
        return None
    return langcodes.Language.get(code).prefer_macrolanguage().language


def of(tag: str) -> str:
    """Return the code of the tag's language, or the tag's first part if the user made it up."""
    return known(tag) or re.split("[-_]", tag.lower())[0]


def name_of(tag: str) -> str:
    """Return the language's name in English, or the tag itself if the user made it up."""
    return langcodes.Language.get(code).language_name() if (code := known(tag)) else tag


def is_chinese(tag: str) -> bool:
    return known(tag) == "zh"


def _parse(tag: str) -> langcodes.Language:
    """Parse a known tag with its script and region, and drop whatever else users append."""
    rest = _SCRIPT_AND_REGION.match(tag)
    return langcodes.Language.get(f"{known(tag)}{rest[1] if rest else ''}")


def region(tag: str) -> str | None:
    return _parse(tag).territory if known(tag) else None


def differ(first: str, second: str) -> bool:
    """Tell whether the tags are known to name different languages, or different scripts.

    Norwegian and Bokmål do not differ, nor do zh and zh-TW; zh-CN and zh-Hant do.
    """
    if not (known(first) and known(second)):
        return False
    both = _parse(first), _parse(second)
    scripts = {tag.maximize().script for tag in both if tag.script or tag.territory}
    return len(scripts) > 1 or langcodes.tag_distance(of(first), of(second)) > 5


def same(first: str, second: str) -> bool:
    return bool(known(first) and known(second)) and not differ(first, second)


def distance(wanted: str, offered: str) -> int:
    """Measure how far apart two tags of the `same` language are in script and region."""
    both = _parse(wanted), _parse(offered)
    return 0 if both[0] == both[1] else 1 + both[0].distance(both[1])


def named(name: str) -> str | None:
    """Return the tag for a language's name in any language: de for German, Deutsch or allemand."""
    try:
        tag = langcodes.find(name).to_tag()
    except LookupError:
        return None
    return tag if known(tag) else None


def from_file_names(names: Iterable[str]) -> str | None:
    """Return the language that the suffixes of names such as test.de.gz give, if they agree."""
    codes: set[str] = set()
    for name in names:
        parts = filter(_SUFFIX.fullmatch, PurePath(name).name.split(".")[1:])
        tags = [part for part in parts if known(part) in _LIKELY_IN_NAMES.split()]
        surest = [tag for tag in tags if len(tag) != 3] or tags  # ref.de.cat is not Catalan
        codes.update(map(of, surest[-1:]))
    return codes.pop() if len(codes) == 1 else None

"""Which language a code, a name or a file's suffix stands for, by langcodes."""

import functools
import re
from collections.abc import Iterable
from pathlib import PurePath

import langcodes

# Suffixes that corpora use, and that the standard gives to nothing or to another language.
_BY_CUSTOM = {"cn": "zh", "jp": "ja"}
_ROLES = ("src", "tgt", "trg", "ref")
_SCRIPT_AND_REGION = re.compile(r"[a-z]+((?:[-_][a-z]{4})?(?:[-_][a-z]{2})?)(?:$|[-_])", re.I)
# In a file's name, `en-de` is a pair of languages, and `pt-BR` is one.
_SUFFIX = re.compile(r"[a-z]{2,3}([-_][A-Z][a-z]{3})?([-_][A-Z]{2})?")
# Those that Moses has rules for, and a few more. Not "as", "is" or "or", which are also words.
_LIKELY_IN_NAMES = (
    "ar bn ca cs de el en es et fi fr ga gu he hi hu it ja kk kn ko lt lv ml mr nl pa pl pt ro ru "
    "sk sl sv ta te tr uk vi zh"
)


@functools.cache
def known(tag: str) -> str | None:
    """The shortest code of the tag's language: ko for kor, zh for cmn_Hans, pt for pt-BR."""
    code = re.split("[-_]", tag.lower())[0]
    code = _BY_CUSTOM.get(code, code)
    if code in _ROLES or not re.fullmatch("[a-z]{2,3}", code) or not langcodes.tag_is_valid(code):
        return None
    return langcodes.Language.get(code).prefer_macrolanguage().language


def of(tag: str) -> str:
    """Like `known`, but a code of the user's own stands for itself."""
    return known(tag) or re.split("[-_]", tag.lower())[0]


def name_of(tag: str) -> str:
    """In English. A code of the user's own stands for itself."""
    return langcodes.Language.get(code).language_name() if (code := known(tag)) else tag


def is_chinese(tag: str) -> bool:
    return known(tag) == "zh"


def _whole(tag: str) -> langcodes.Language:
    """A known tag with its script and region, and without what else users append."""
    rest = _SCRIPT_AND_REGION.match(tag)
    return langcodes.Language.get(f"{known(tag)}{rest[1] if rest else ''}")


def differ(first: str, second: str) -> bool:
    """Whether the tags are known to be of two languages, or both to name a script and not one.

    Norwegian and Bokmål do not differ, nor do zh and zh-TW; zh-CN and zh-Hant do.
    """
    if not (known(first) and known(second)):
        return False
    both = _whole(first), _whole(second)
    scripts = {one.maximize().script for one in both if one.script or one.territory}
    return len(scripts) > 1 or langcodes.tag_distance(of(first), of(second)) > 5


def same(first: str, second: str) -> bool:
    return bool(known(first) and known(second)) and not differ(first, second)


def distance(wanted: str, offered: str) -> int:
    """Of tags that are the `same` language, the lower the closer in script and region."""
    both = _whole(wanted), _whole(offered)
    return 0 if both[0] == both[1] else 1 + both[0].distance(both[1])


def named(name: str) -> str | None:
    """The tag for a language's name in any language: de for German, Deutsch or allemand."""
    try:
        tag = langcodes.find(name).to_tag()
    except LookupError:
        return None
    return tag if known(tag) else None


def from_file_names(names: Iterable[str]) -> str | None:
    """The language in the last such suffix of names like test.de.gz, if they agree on one."""
    found: set[str] = set()
    for name in names:
        parts = filter(_SUFFIX.fullmatch, PurePath(name).name.split(".")[1:])
        tags = [part for part in parts if known(part) in _LIKELY_IN_NAMES.split()]
        surest = [tag for tag in tags if len(tag) != 3] or tags  # ref.de.cat is not Catalan
        found.update(map(of, surest[-1:]))
    return found.pop() if len(found) == 1 else None

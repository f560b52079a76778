"""A file's encoding: its byte-order mark decides, else the one named for it, else UTF-8."""

import codecs
from collections.abc import Collection
from pathlib import Path

from fairseq_caps.errors import OptionError, UsageError
from fairseq_caps.text import languages

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
# Files labelled GB2312 or GBK hold characters outside those sets, and the codecs utf-16 and utf-32
# would demand a mark.
_READ_AS = {"gb2312": "gb18030", "gbk": "gb18030", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}


def lookup(encoding: str) -> str:
    """Return the name of Python's codec for an encoding that the user has named."""
    try:
        "a".encode(encoding)  # refuses base64 and the like, which `codecs.lookup` knows
        codec = codecs.lookup(encoding).name
    except (LookupError, ValueError):
        raise UsageError(
            f"unknown encoding {encoding!r}; --encoding takes names such as gb18030 or cp1252"
        ) from None
    return _READ_AS.get(codec, codec)


def named_for(path: Path, option: str | None, langs: Collection[str] = ()) -> str | None:
    """Return the encoding that `--encoding` names for a file in `langs`, if it names one.

    The option lists FILE=NAME or LANG=NAME, with commas between. FILE is the end of a path, may
    hold wildcards, and outranks LANG. Without `langs`, the file's suffix gives its language.
    """
    langs = langs or [languages.from_file_names([path.name]) or ""]
    by_file = by_language = None
    for entry in option.split(",") if option else ():
        key, _, encoding = entry.strip().rpartition("=")
        if not Path(key).parts:  # applied to every file, it would garble those in UTF-8
            reason = (
                f"say which file or language has this encoding, as in FILE={encoding} or "
                f"LANG={encoding}, with commas between several; other files are read as UTF-8"
            )
            raise OptionError("--encoding", option, reason)
        codec = lookup(encoding)
        if Path(key) == path or path.absolute().match(key):
            by_file = codec
        elif key.replace("-", "_") in langs:
            by_language = codec
    return by_file or by_language

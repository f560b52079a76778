"""Which codec reads a file. Its first bytes decide, never its name, and nothing else is guessed."""

import codecs
import contextlib
import re

from fairseq_caps.errors import UsageError

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_ARCHIVES = {
    "a zip": rb"PK\x03\x04",
    "an xz": rb"\xfd7zXZ\x00",
    "a zstd": rb"\x28\xb5\x2f\xfd",
    "a bzip2": rb"BZh[1-9]1AY&SY",
    "a tar": rb"(?s).{257}ustar(\x0000|  \x00)",
}
# Files labelled GB2312 or GBK hold characters outside those sets, and the codecs utf-16 and utf-32
# would demand a mark.
_READ_AS = {
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "utf-8-sig": "utf-8",
    "utf-16": "utf-16-le",
    "utf-32": "utf-32-le",
}


def lookup(encoding: str | None) -> str | None:
    """The codec for an encoding that a user or a file has named."""
    if not encoding:
        return None
    try:
        "a".encode(encoding)  # refuses base64 and the like, which `codecs.lookup` knows
        name = codecs.lookup(encoding).name
    except (LookupError, ValueError):
        raise UsageError(
            f"unknown encoding {encoding!r}; --encoding takes names such as gb18030 or cp1252"
        ) from None
    return _READ_AS.get(name, name)


def identify(head: bytes, name: str, given: str | None) -> str:
    """The codec of the file that begins with `head`. A byte-order mark outranks the `given` one."""
    for kind, magic in _ARCHIVES.items():
        if re.match(magic, head):
            raise UsageError(f"{name} is {kind} archive, not text; unpack it first")
    marked = next((codec for mark, codec in MARKS.items() if head.startswith(mark)), None)
    return marked or given or _unmarked_utf16(head) or "utf-8"


def _unmarked_utf16(head: bytes) -> str | None:
    # It can be valid UTF-8. Its spaces and line feeds put zero bytes in one column of the pairs,
    # which a stray zero in a crawled corpus does not. charset-normalizer is fooled by one.
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) >= max(2, len(head) / 50, 4 * min(even, odd)):
        codec = "utf-16-le" if odd > even else "utf-16-be"
        with contextlib.suppress(UnicodeError):
            if "\n" in codecs.getincrementaldecoder(codec)().decode(head) or b"\n" not in head:
                return codec
    return None

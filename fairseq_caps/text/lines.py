"""Lines from files as people save them.

Only a line feed ends a line. Carriage returns just before it are dropped; one elsewhere is text,
as are U+2028 and U+0085. gzip, UTF-16 and byte-order marks are known by their bytes, not by the
file's name, and a byte-order mark outranks `encoding`.
"""

import codecs
import contextlib
import io
import itertools
import os
import re
import zlib
from collections.abc import Iterator
from typing import IO

from fairseq_caps.errors import UsageError

StrPath = str | os.PathLike[str]

_BLOCK = 1 << 16
_GZIP = b"\x1f\x8b"
# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = {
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
# Files labelled GB2312 or GBK hold characters outside those sets. The others are read without
# their mark here, which the codecs of these names would demand or swallow.
_CODECS = {
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "utf-8-sig": "utf-8",
    "utf-16": "utf-16-le",
    "utf-32": "utf-32-le",
}
_DECLARED = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""")


class EncodingError(UsageError):
    """Bytes that the encoding does not allow."""


def iter_lines(
    path: StrPath, *, encoding: str | None = None, max_bytes: int | None = None
) -> Iterator[str]:
    """Stream a file's lines, without their ends. `encoding` defaults to UTF-8.

    A line that takes more than `max_bytes` as UTF-8 is an error, and is never held whole.
    """
    with _open(path) as file:
        yield from iter_stream(file, os.fspath(path), encoding=encoding, max_bytes=max_bytes)


def read_lines(
    path: StrPath, *, encoding: str | None = None, max_bytes: int | None = None
) -> list[str]:
    return list(iter_lines(path, encoding=encoding, max_bytes=max_bytes))


def read_with_fallback(path: StrPath, *, encoding: str | None = None) -> list[str]:
    """Read a small file as Unicode if it is; else by `encoding`, or by its XML declaration.

    So one `--encoding` can serve a mixed set of files. The file is opened once: it may be a pipe.
    """
    name = os.fspath(path)
    if encoding:
        _codec(encoding)
    with _open(path) as file:
        data = b"".join(_unzipped(_blocks(file), name))
    try:
        return list(iter_stream(io.BytesIO(data), name))
    except EncodingError:
        declared = _DECLARED.match(data)
        encoding = encoding or (declared[1].decode() if declared else None)
        if not encoding:
            raise
    return list(iter_stream(io.BytesIO(data), name, encoding=encoding))


def iter_stream(
    stream: IO[bytes], name: str, *, encoding: str | None = None, max_bytes: int | None = None
) -> Iterator[str]:
    """`iter_lines` for an open binary stream. On a pipe, each line comes as soon as it is whole."""
    codec = _codec(encoding) if encoding else None
    blocks = _unzipped(_blocks(stream), name)
    return itertools.chain.from_iterable(_batches(blocks, name, codec, max_bytes))


def _open(path: StrPath) -> IO[bytes]:
    try:
        return open(path, "rb")
    except OSError as error:
        raise UsageError(f"cannot read {os.fspath(path)}: {error.strerror}") from None


def _codec(encoding: str) -> str:
    try:
        "a".encode(encoding)  # refuses base64 and the like, which `lookup` knows
        name = codecs.lookup(encoding).name
    except (LookupError, ValueError):
        raise UsageError(
            f"unknown encoding {encoding!r}; --encoding takes names such as gb18030 or cp1252"
        ) from None
    return _CODECS.get(name, name)


def _blocks(stream: IO[bytes]) -> Iterator[bytes]:
    read = getattr(stream, "read1", stream.read)  # `read` would wait for a full block
    while block := read(_BLOCK):
        yield block


def _head(blocks: Iterator[bytes], *magics: bytes) -> bytes:
    """Take the first block, and more only while it could still grow into one of `magics`."""
    head = b""
    for block in blocks:
        head += block
        if not any(magic.startswith(head) for magic in magics):
            break
    return head


def _unzipped(blocks: Iterator[bytes], name: str) -> Iterator[bytes]:
    head = _head(blocks, _GZIP)
    blocks = itertools.chain([head], blocks)
    if not head.startswith(_GZIP):
        yield from blocks
        return
    # The gzip module waits for full reads, and so would hold lines back on a pipe.
    member, lines = zlib.decompressobj(wbits=31), 0
    for block in blocks:
        while True:
            if member.eof:
                block = block.lstrip(b"\0")  # padding, or the next member
                if not block:
                    break
                member = zlib.decompressobj(wbits=31)
            try:
                data = member.decompress(block, _BLOCK)
            except zlib.error:
                raise UsageError(f"{name}: the gzip data is damaged after line {lines:,}") from None
            block = member.unused_data if member.eof else member.unconsumed_tail
            if not data and not block:
                break
            lines += data.count(b"\n")
            yield data
    if not member.eof:
        raise UsageError(f"{name}: the gzip file is truncated after line {lines:,}")


def _detect(head: bytes, name: str, codec: str | None) -> str:
    for kind, magic in _ARCHIVES.items():
        if re.match(magic, head):
            raise UsageError(f"{name} is {kind} archive, not text; unpack it first")
    for mark, marked in _MARKS.items():
        if head.startswith(mark):
            return marked
    if codec:
        return codec
    # UTF-16 with no mark can be valid UTF-8. Its spaces and line feeds put zero bytes in one
    # column of the pairs, which a stray zero in a crawled corpus does not.
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) >= max(2, len(head) / 50, 4 * min(even, odd)):
        guess = "utf-16-le" if odd > even else "utf-16-be"
        with contextlib.suppress(UnicodeError):
            text = codecs.getincrementaldecoder(guess)().decode(head)
            if "\n" in text or b"\n" not in head:
                return guess
    return "utf-8"


def _batches(
    blocks: Iterator[bytes], name: str, codec: str | None, max_bytes: int | None
) -> Iterator[list[str]]:
    """The lines that each block completes. Working by the block keeps Python out of the loop."""
    head = _head(blocks, *_MARKS)
    codec = _detect(head, name, codec)
    decoder = codecs.getincrementaldecoder(codec)()
    done, started = 0, False
    pending: list[str] = []  # the pieces of the unfinished line
    pending_size = 0
    for block in itertools.chain([head], blocks, [None]):
        bad = b""
        try:
            text = decoder.decode(block or b"", final=block is None)
        except UnicodeDecodeError as error:
            text = error.object[: error.start].decode(codec, "replace")
            bad = error.object[error.start : error.end]
        if text and not started:
            text, started = text.lstrip("\ufeff"), True
        *lines, rest = text.split("\n")
        if lines:
            lines[0] = "".join([*pending, lines[0]])
            pending, pending_size = [], 0
            if "\r" in text or lines[0].endswith("\r"):
                lines = [line.rstrip("\r") for line in lines]
            if max_bytes is not None and 4 * max(map(len, lines)) > max_bytes:
                for index, line in enumerate(lines):
                    if 4 * len(line) > max_bytes and len(line.encode()) > max_bytes:
                        yield lines[:index]
                        raise _too_long(name, done + index + 1, max_bytes)
            done += len(lines)
            yield lines
        if bad:
            raise EncodingError(
                f"{name}, line {done + 1:,}: 0x{bad.hex()} is not valid {codec.upper()}; "
                "name the file's encoding with --encoding (gb18030 or cp1252, for example)"
            )
        pending.append(rest)
        pending_size += len(rest.encode())
        if max_bytes is not None and pending_size > max_bytes + 1:  # a CRLF may be half here
            raise _too_long(name, done + 1, max_bytes)
    if last := "".join(pending):
        line = last.rstrip("\r")
        if not done and "\r" in line and last.endswith("\r"):
            raise UsageError(
                f"{name}: its lines end in carriage returns alone; "
                "convert them to line feeds, as with tr '\\r' '\\n'"
            )
        if max_bytes is not None and len(line.encode()) > max_bytes:
            raise _too_long(name, done + 1, max_bytes)
        yield [line]


def _too_long(name: str, number: int, max_bytes: int) -> UsageError:
    return UsageError(f"{name}, line {number:,}: longer than the limit of {max_bytes:,} bytes")

"""Lines from files as people save them. `gzip` unpacks them, and `io.TextIOWrapper` decodes them.

Only a line feed ends a line. Carriage returns just before it are dropped; one elsewhere is text,
as are U+2028 and U+0085.
"""

import codecs
import collections
import contextlib
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, Any

from fairseq_caps.errors import UsageError
from fairseq_caps.text import encodings

StrPath = str | os.PathLike[str]

MAX_LINE_BYTES = 1_000_000
# Of a file that is held whole, once unpacked.
MAX_BYTES = 200_000_000
MAX_LINES = 2_000_000

_BLOCK = 1 << 16
_MAX_GZIP_LAYERS = 4
_GZIP = b"\x1f\x8b"
_DECLARED = re.compile(r"""\s*<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""", re.A)
# The decoder works ahead of the lines. So that an error can name its line, and the lines before it
# still be given, bad bytes are first written into the text, behind what no sound text holds.
_BAD = "\ud800"


def _mark_bad_bytes(error: Any) -> tuple[str, int]:
    return f"{_BAD}{error.object[error.start : error.end].hex()}{_BAD}", error.end


codecs.register_error(__name__, _mark_bad_bytes)


class TextError(UsageError):
    """A fault on one line of a file. `line` counts from 1."""

    def __init__(self, problem: str, path: str, line: int) -> None:
        super().__init__(problem, path, line)
        self.problem, self.path, self.line = problem, path, line

    def __str__(self) -> str:
        return f"{self.path}, line {self.line:,}: {self.problem}"


class EncodingError(TextError):
    """Bytes that the encoding does not allow."""


def iter_lines(
    path: StrPath, *, encoding: str | None = None, max_bytes: int | None = None
) -> Iterator[str]:
    """Stream a file's lines, without their ends. `encoding` defaults to UTF-8.

    A line that takes more than `max_bytes` as UTF-8 is an error, and is never held whole.
    """
    with _open(path) as file:
        yield from iter_stream(file, os.fspath(path), encoding=encoding, max_bytes=max_bytes)


def read_lines(path: StrPath) -> list[str]:
    return list(iter_lines(path))


def iter_unicode_first(path: StrPath, encoding: str | None) -> Iterator[str]:
    """Stream a file as Unicode if it is, and else by `encoding`. A pipe can only be the latter."""
    if encodings.lookup(encoding) and os.path.isfile(path):
        with contextlib.suppress(EncodingError):
            collections.deque(iter_lines(path, max_bytes=MAX_LINE_BYTES), maxlen=0)
            encoding = None
    return iter_lines(path, encoding=encoding, max_bytes=MAX_LINE_BYTES)


def held_whole(lines: Iterable[str], name: str) -> list[str]:
    """Refuses as soon as the lines are more than any test set's."""
    held, size = [], 0
    for line in lines:
        held.append(line)
        size += len(line.encode()) + 1
        if size > MAX_BYTES or len(held) > MAX_LINES:
            raise _too_large(name)
    return held


def _too_large(name: str) -> UsageError:
    return UsageError(
        f"{name} is too large for a test set; the limit is {MAX_LINES:,} lines and "
        f"{MAX_BYTES:,} bytes, unpacked"
    )


def read_with_fallback(path: StrPath, *, encoding: str | None = None) -> list[str]:
    """Read a small file as Unicode if it is; else by `encoding`, or by its XML declaration.

    So one `--encoding` can serve a mixed set of files. The file is opened once: it may be a pipe.
    """
    codec, name = encodings.lookup(encoding), os.fspath(path)
    with _open(path) as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise _too_large(name)

    def read(codec: str | None) -> list[str]:
        lines = iter_stream(io.BytesIO(data), name, encoding=codec, max_bytes=MAX_LINE_BYTES)
        return held_whole(lines, name)

    try:
        return read(None)
    except EncodingError:
        if codec:
            return read(codec)
        if declared := _DECLARED.match("\n".join(read("latin-1"))):
            return read(declared[1])
        raise


def iter_stream(
    stream: IO[bytes], name: str, *, encoding: str | None = None, max_bytes: int | None = None
) -> Iterator[str]:
    """`iter_lines` for an open stream. A pipe's lines come at once, or if gzipped in blocks."""
    return _lines(stream, name, encodings.lookup(encoding), max_bytes)


def _open(path: StrPath) -> IO[bytes]:
    try:
        return open(path, "rb")
    except OSError as error:
        raise UsageError(f"cannot read {os.fspath(path)}: {error.strerror}") from None


class _Peeked(io.RawIOBase):
    """A stream whose `head` can be seen before it is read. `peek` may see just a byte of a pipe."""

    def __init__(self, stream: IO[bytes] | gzip.GzipFile) -> None:
        self._read = getattr(stream, "read1", stream.read)  # `read` would wait for a full block
        self.head = b""
        while any(start.startswith(self.head) for start in (_GZIP, *encodings.MARKS)):
            if not (more := self._read(_BLOCK)):
                break
            self.head += more
        self._unread = io.BytesIO(self.head)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._unread.read(len(buffer)) or self._read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _unpacked(stream: IO[bytes], name: str) -> _Peeked:
    raw = _Peeked(stream)
    for _ in range(_MAX_GZIP_LAYERS + 1):
        if not raw.head.startswith(_GZIP):
            return raw
        raw = _Peeked(gzip.GzipFile(fileobj=io.BufferedReader(raw), mode="rb"))
    raise UsageError(f"{name} is gzipped more than {_MAX_GZIP_LAYERS} times over; unpack it first")


def _lines(stream: IO[bytes], name: str, codec: str | None, max_bytes: int | None) -> Iterator[str]:
    limit = -1 if max_bytes is None else max_bytes + 16  # with room for a mark and the line's end
    number = 0
    try:
        raw = _unpacked(stream, name)
        codec = encodings.identify(raw.head, name, codec)
        text = io.TextIOWrapper(io.BufferedReader(raw), codec, errors=__name__, newline="\n")
        whole = text.readline(limit).lstrip("\ufeff")
        # One within a line is text, unless that line is all there is.
        has_return = "\r" in whole.rstrip("\r\n") and _BAD not in whole
        second = text.readline(limit) if has_return and whole.endswith("\n") else ""
        if has_return and (not second or (not second.strip() and whole.count("\r") > 2)):
            advice = "convert them to line feeds, as with tr '\\r' '\\n'"
            raise UsageError(f"{name}: its lines end in carriage returns alone; {advice}")
        while whole:
            number += 1
            line = whole.rstrip("\r\n")
            if _BAD in line:
                problem = f"0x{line.split(_BAD)[1]} is not valid {codec.upper()}"
                advice = "name the file's encoding with --encoding (gb18030 or cp1252, for example)"
                raise EncodingError(f"{problem}; {advice}", name, number)
            if max_bytes is not None and (len(line.encode()) > max_bytes or len(whole) == limit):
                raise TextError(f"longer than the limit of {max_bytes:,} bytes", name, number)
            yield line
            whole, second = second or text.readline(limit), ""
    except EOFError:
        raise UsageError(f"{name}: the gzip file is truncated after line {number:,}") from None
    except (gzip.BadGzipFile, zlib.error):
        raise UsageError(f"{name}: the gzip data is damaged after line {number:,}") from None

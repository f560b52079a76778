"""Lines from files as people save them. `gzip` unpacks them, and `io.TextIOWrapper` decodes them.

Only a line feed ends a line. Carriage returns just before it are dropped; one elsewhere is text,
as are U+2028 and U+0085.
"""

import contextlib
import gzip
import io
import os
import re
import zlib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from fairseq_caps.errors import UsageError
from fairseq_caps.text import encodings

StrPath = str | os.PathLike[str]

MAX_LINE_BYTES = 1_000_000
# The limits of a file that is held in memory, once unpacked.
MAX_BYTES = 200_000_000
MAX_LINES = 2_000_000

_BLOCK = 1 << 16
_PEEK = 1 << 12
_MAX_GZIP_LAYERS = 4
_GZIP = b"\x1f\x8b"
_FAULTS = (UnicodeDecodeError, EOFError, gzip.BadGzipFile, zlib.error)
_TABLES = {
    "a workbook or an Office document": (
        rb"(?s)\xd0\xcf\x11\xe0\xa1\xb1|PK\x03\x04.{26}(\[Content_Types|_rels/|docProps/|xl/)"
    ),
    "parquet": rb"PAR1\x15",
    "an Arrow file": rb"ARROW1\x00\x00",
}
_ARCHIVES = {
    "a zip": rb"PK\x03\x04",
    "an xz": rb"\xfd7zXZ\x00",
    "a zstd": rb"\x28\xb5\x2f\xfd",
    "a bzip2": rb"BZh[1-9]1AY&SY",
    "a tar": rb"(?s).{257}ustar(\x0000|  \x00)",
}


class TextError(UsageError):
    """A fault on one line of a file. `line` counts from 1."""

    def __init__(self, problem: str, path: str, line: int) -> None:
        super().__init__(problem, path, line)
        self.problem, self.path, self.line = problem, path, line

    def __str__(self) -> str:
        return f"{self.path}, line {self.line:,}: {self.problem}"


def iter_lines(
    path: StrPath, *, encoding: str | None = None, max_bytes: int | None = None
) -> Iterator[str]:
    """Stream a file's lines, without their ends. The file is opened once, so it may be a pipe.

    A line that takes more than `max_bytes` as UTF-8 is an error, and is never held whole.
    """
    name, codec = os.fspath(path), encodings.lookup(encoding) if encoding else None
    with _opened(path) as file:
        yield from _lines(file, name, codec, max_bytes, f"--encoding {name}=NAME")


@contextlib.contextmanager
def _opened(path: StrPath) -> Iterator[IO[bytes]]:
    try:
        with open(path, "rb") as file:
            yield file
    except OSError as error:
        raise UsageError(f"cannot read {os.fspath(path)}: {error.strerror}") from None


def iter_stream(
    stream: IO[bytes], name: str, *, encoding: str | None = None, max_bytes: int | None = None
) -> Iterator[str]:
    """Stream the lines of an open stream. A pipe's come at once, or in blocks if it is gzipped."""
    codec = encodings.lookup(encoding) if encoding else None
    return _lines(stream, name, codec, max_bytes, "--encoding NAME")


def read_lines(path: StrPath) -> list[str]:
    return list(iter_lines(path))


def iter_input(path: StrPath, encoding: str | None, langs: Collection[str] = ()) -> Iterator[str]:
    """Stream one of a command's input files. `encoding` is the command's `--encoding` option."""
    codec = encodings.named_for(Path(path), encoding, langs)
    return iter_lines(path, encoding=codec, max_bytes=MAX_LINE_BYTES)


def iter_blocks(path: Path, encoding: str | None, langs: Collection[str]) -> Iterator[str]:
    """Stream an input file as `iter_input` does, but in pieces: XML may be all on one line."""
    name, flag = str(path), f"--encoding {path}=NAME"
    number, text = 0, None
    with _opened(path) as file:
        try:
            text = _as_text(file, name, encodings.named_for(path, encoding, langs), flag)
            pieces = [text.readline(_BLOCK).lstrip("\ufeff")]
            size = 0
            while pieces[-1]:
                number += pieces[-1][-1] == "\n"  # line by line, so that a fault has its place
                if (size := size + len(pieces[-1])) > _BLOCK:
                    yield "".join(pieces)
                    pieces, size = [], 0
                pieces.append(text.readline(_BLOCK))
        except _FAULTS as error:
            raise _explained(error, name, number, text, flag) from None
    if size:
        yield "".join(pieces)


def peek(path: Path) -> str:
    """Return a file's beginning, unpacked and roughly decoded, by which to tell its format."""
    with _opened(path) as file:
        try:
            head = _unpacked(file, str(path)).read(_PEEK) or b""
        except _FAULTS:  # whatever reads the file will say more
            return ""
    return head.decode(_marked_codec(head) or "latin-1", "replace").lstrip("\ufeff")


def read_input(
    path: StrPath, *, encoding: str | None = None, langs: Collection[str] = ()
) -> list[str]:
    """Read a test set, or another small input file. `encoding` is the `--encoding` option."""
    return collect_within_limits(iter_input(path, encoding, langs), os.fspath(path))


def collect_within_limits(lines: Iterable[str], name: str) -> list[str]:
    """List the lines, and refuse them as soon as they are more than any test set's."""
    collected, size = [], 0
    for line in lines:
        collected.append(line)
        size += len(line.encode()) + 1
        if size > MAX_BYTES or len(collected) > MAX_LINES:
            raise UsageError(
                f"{name} is too large for a test set; the limit is {MAX_LINES:,} lines and "
                f"{MAX_BYTES:,} bytes, unpacked"
            )
    return collected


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
    raw, layers = _Peeked(stream), 0
    while raw.head.startswith(_GZIP):
        if (layers := layers + 1) > _MAX_GZIP_LAYERS:
            raise UsageError(f"{name} is gzipped more than {_MAX_GZIP_LAYERS} times; unpack it")
        raw = _Peeked(gzip.GzipFile(fileobj=io.BufferedReader(raw), mode="rb"))
    return raw


def _marked_codec(head: bytes) -> str | None:
    return next((codec for mark, codec in encodings.MARKS.items() if head.startswith(mark)), None)


def _as_text(stream: IO[bytes], name: str, codec: str | None, flag: str) -> io.TextIOWrapper:
    """Unpack and decode a stream, and refuse one that is clearly not text."""
    raw = _unpacked(stream, name)
    for kind, magic in _TABLES.items():
        if re.match(magic, raw.head):
            raise UsageError(f"{name} is {kind}, not text; check its name, or save it as text")
    for kind, magic in _ARCHIVES.items():
        if re.match(magic, raw.head):
            raise UsageError(f"{name} is {kind} archive, not text; unpack it first")
    codec = _marked_codec(raw.head) or codec
    # UTF-16 can be valid UTF-8, and would be garbled in silence. Crawled text has a few zeros too.
    if not codec and raw.head.count(0) > max(2, len(raw.head) / 50):
        raise UsageError(
            f"{name}, line 1: this is not UTF-8 text, for it is full of zero bytes; give {flag}, "
            "where NAME is its encoding, such as utf-16-le"
        )
    return io.TextIOWrapper(io.BufferedReader(raw), codec or "utf-8", newline="\n")


def _lines(
    stream: IO[bytes], name: str, codec: str | None, max_bytes: int | None, flag: str
) -> Iterator[str]:
    """Yield the stream's lines. `flag` shows, in an error, how the user names its encoding."""
    limit = -1 if max_bytes is None else max_bytes + 16  # with room for a mark and the line's end
    number, text = 0, None
    try:
        text = _as_text(stream, name, codec, flag)
        with_end = text.readline(limit).lstrip("\ufeff")
        # A carriage return within the first line is text, unless that line is all there is.
        has_return = "\r" in with_end.rstrip("\r\n")
        second = ""
        if has_return and with_end.endswith("\n"):
            number = 1  # for an error in the second line
            second, number = text.readline(limit), 0
        if has_return and (not second or (not second.strip() and with_end.count("\r") > 2)):
            advice = "convert them to line feeds, as with tr '\\r' '\\n'"
            raise UsageError(f"{name}: its lines end in carriage returns alone; {advice}")
        while with_end:
            number += 1
            line = with_end.rstrip("\r\n")
            if max_bytes is not None and (len(line.encode()) > max_bytes or len(with_end) == limit):
                raise TextError(f"longer than the limit of {max_bytes:,} bytes", name, number)
            yield line
            with_end, second = second or text.readline(limit), ""
    except _FAULTS as error:
        raise _explained(error, name, number, text, flag) from None


def _explained(
    error: Exception, name: str, number: int, text: io.TextIOWrapper | None, flag: str
) -> UsageError:
    """Explain one of `_FAULTS`, which came after `number` whole lines."""
    if isinstance(error, UnicodeDecodeError) and text:
        # The decoder fails on a whole block, which begins in the line after the last one read.
        number += 1 + error.object[: error.start].decode(text.encoding, "replace").count("\n")
        problem = (
            f"0x{error.object[error.start : error.end].hex()} is not valid "
            f"{text.encoding.upper()}; save the file as UTF-8, or give {flag}, where NAME is its "
            "encoding, such as gb18030 or cp1252"
        )
        return TextError(problem, name, number)
    fault = "file is truncated" if isinstance(error, EOFError) else "data is damaged"
    return UsageError(f"{name}: the gzip {fault} after line {number:,}")

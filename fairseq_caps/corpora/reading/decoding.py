"""Which encoding a file is in: Unicode, else the one given, else GB18030 for Chinese."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.errors import UsageError
from fairseq_caps.text.languages import is_chinese
from fairseq_caps.text.lines import (
    MAX_LINE_BYTES,
    EncodingError,
    held_whole,
    iter_lines,
    read_with_fallback,
)

_HAN = re.compile("[\u3000-\u303f\u4e00-\u9fff\uff00-\uffef\u2010-\u2027]")


@dataclass(frozen=True)
class TextFile:
    """A file that has been decoded once, and may be streamed again."""

    path: Path
    encoding: str | None
    count: int  # of lines
    filled: int  # the number of the last line that is not blank

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[str]:
        return _lines(self.path, self.encoding)


def read_whole(path: Path, job: PrepareJob, *langs: str) -> list[str]:
    """Like `scan`, for a small file. If it is XML, it may name its own encoding."""
    with contextlib.suppress(EncodingError):  # `scan` would first go through all of a huge file
        held_whole(_lines(path, None), str(path))
    try:
        return held_whole(scan(path, job, *langs), str(path))
    except EncodingError:
        with contextlib.suppress(UsageError):
            if next(_lines(path, "latin-1")).startswith("<?xml"):
                return read_with_fallback(path)
        raise


def scan(path: Path, job: PrepareJob, *langs: str) -> TextFile:
    """Unicode comes first, so that one `--encoding` serves a mixed set of files."""
    given = job.settings.encoding
    count = filled = non_ascii = 0
    try:
        for line in _lines(path, None):
            count += 1
            filled = count if line.strip() else filled
            if non_ascii < 8 and not line.isascii():
                non_ascii += _count_non_ascii(line)
        if non_ascii or not given:
            return TextFile(path, None, count, filled)
    except EncodingError:
        chinese = any(map(is_chinese, langs))
        if not given and not chinese:
            raise
        if non_ascii >= 8:  # another encoding would garble the sound lines
            problem = (
                "not Unicode, though the lines before it are; the file is damaged or mixes "
                "encodings, and --encoding cannot mend that"
            )
            raise EncodingError(problem, str(path), count + 1) from None
        if not given or (chinese and _is_single_byte(given)):  # meant for the other language
            return _scan_gb18030(path, count + 1, job)
    return _counted(path, given)


def _counted(path: Path, encoding: str) -> TextFile:
    count = filled = 0
    for count, line in enumerate(_lines(path, encoding), 1):
        filled = count if line.strip() else filled
    return TextFile(path, encoding, count, filled)


def _scan_gb18030(path: Path, bad_line: int, job: PrepareJob) -> TextFile:
    advice = "name the file's encoding with --encoding (big5, for example)"
    try:
        found = _counted(path, "gb18030")
    except EncodingError as error:
        problem = f"not UTF-8, and line {error.line:,} is not GB18030; {advice}"
        raise EncodingError(problem, str(path), bad_line) from None
    # Big5 decodes as GB18030 too, but to kana, Greek and private characters.
    sample = "".join(itertools.islice(_lines(path, "gb18030"), 2000))
    if len(_HAN.findall(sample)) < 0.9 * _count_non_ascii(sample):
        problem = f"not UTF-8, and as GB18030 it does not look like Chinese; {advice}"
        raise EncodingError(problem, str(path), bad_line)
    job.say(f"{path} is not UTF-8; reading it as GB18030")
    return found


def _lines(path: Path, encoding: str | None) -> Iterator[str]:
    return iter_lines(path, encoding=encoding, max_bytes=MAX_LINE_BYTES)


def _count_non_ascii(text: str) -> int:
    return sum(not character.isascii() for character in text)


def _is_single_byte(encoding: str) -> bool:
    try:
        return len("\u4e2d".encode("gb18030").decode(encoding, "replace")) == 2
    except LookupError:
        return False  # for the reader to refuse

"""A format's records as text. One that lacks text is left out of training, and refused in a set."""

import itertools
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.reading.cells import NotText
from fairseq_caps.corpora.reading.corpus import Bitext
from fairseq_caps.corpora.reading.formats import Format
from fairseq_caps.errors import UsageError
from fairseq_caps.text.lines import collect_within_limits
from fairseq_caps.text.segments import one_line

_SURROGATE = re.compile("[\ud800-\udfff]")


def training_pairs(path: Path, form: Format, folder: Path, job: PrepareJob) -> Bitext:
    """Copy the pairs into `folder` as plain lines, which later steps read many times faster."""
    count, left_out, first = 0, 0, ""
    with tempfile.NamedTemporaryFile("wb", dir=folder, delete=False) as copy:
        for number, (source, target, *_) in form.read(path, job):
            if fault := _fault(source) or _fault(target):
                left_out += 1
                first = first or f"{form.unit} {number:,} has {fault}"
            else:
                count += 1
                copy.write(f"{_line(source)}\n{_line(target)}\n".encode())
    if not count:
        raise UsageError(f"{path} holds no pair of texts; {first}" if first else f"{path} is empty")
    if left_out:
        share = f"{left_out:,} of {count + left_out:,} {form.unit}s"
        job.warn(f"{path.name}: {share} are left out, since they lack a text; {first}")

    def pairs() -> Iterator[tuple[str, str]]:
        with open(copy.name, encoding="utf-8", newline="\n") as file:
            for source, target in zip(file, file, strict=False):
                yield source[:-1], target[:-1]

    return Bitext(path.name, count, pairs)


def set_rows(path: Path, form: Format, job: PrepareJob) -> list[list[str]]:
    """Return each segment's source and references. Only the later references may have gaps."""

    def joined() -> Iterator[str]:
        for number, (source, *targets) in form.read(path, job):
            given = [text for text in targets if not (isinstance(text, NotText) and text.is_absent)]
            row = [source, *(given or targets)]
            if fault := next(filter(None, map(_fault, row)), None):
                raise UsageError(
                    f"{path}, {form.unit} {number:,} has {fault}; no segment of a validation or "
                    f"test set is left out, so correct or delete that {form.unit}"
                )
            yield "\n".join(map(_line, row))

    rows = [row.split("\n") for row in collect_within_limits(joined(), str(path))]
    width = max(map(len, rows), default=0)
    return [[*row, *itertools.repeat("", width - len(row))] for row in rows]


def _fault(cell: str) -> str | None:
    if isinstance(cell, NotText):
        return cell.found
    return "a broken character" if not cell.isascii() and _SURROGATE.search(cell) else None


def _line(text: str) -> str:
    return one_line(text.replace("\r", "\n")) if "\n" in text or "\r" in text else text

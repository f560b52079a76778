"""IWSLT's `train.tags.*` files, in which each talk's metadata stands among the sentences."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from fairseq_caps.errors import UsageError

Row = TypeVar("Row", bound=Sequence[str])

_TAGS = "doc|url|keywords|speaker|talkid|title|description|reviewer|translator|transcript"
_METADATA = re.compile(rf"\s*</?(?:{_TAGS})(?:\s[^<>]*)?/?>(?:.*</(?:{_TAGS})>)?\s*", re.S)
_TALK = re.compile(r"\s*<talkid>\d+</talkid>")


def is_tagged(path: Path, lines: Iterable[str]) -> bool:
    """By its name, or by a talk's id anywhere. IWSLT's test sets have <seg>, and are not."""
    if any("<seg" in line for line in itertools.islice(filter(str.strip, lines), 20)):
        return False
    return ".tags." in path.name or any(map(_TALK.match, lines))


def sentences(paths: Sequence[Path], rows: Iterable[Row]) -> Iterator[Row]:
    """The rows that are no metadata. Each has a line of every file."""
    for number, row in enumerate(rows, 1):
        tagged = [bool(_METADATA.fullmatch(line)) for line in row]
        if not any(tagged):
            yield row
        elif not all(tagged):
            raise UsageError(
                f"line {number:,} is a talk's metadata in {paths[tagged.index(True)]} but not in "
                f"{paths[tagged.index(False)]}, so the files are out of step"
            )

"""The segments of a test set: known by document and id in markup, or else by their lines."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from fairseq_caps.errors import UsageError

Key = tuple[str, str]  # (docid, segment id)


@dataclass
class SegmentSet:
    """The source, one reference or one system's output."""

    file: str
    kind: str  # "srcset", "refset" or "tstset"; empty for documents outside any set
    label: str  # the refid or sysid; empty for a source
    segments: dict[Key, str] = field(default_factory=dict)  # in the file's order
    # WMT's XML alone: every segment of the file's source, and whether it is one to score.
    scored: dict[Key, bool] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.file} ({self.label})" if self.label else self.file


def align(source: SegmentSet, sets: Sequence[SegmentSet]) -> list[list[str]]:
    """Return each of `sets` as lines in `source`'s order, matched by docid and segment id.

    Where documents were shared out among translators, so that no sysid covers the test set but
    each segment has equally many translations, the result has that many lists.
    """
    for other in sets:
        for key in other.segments:
            if key not in source.segments:
                raise UsageError(f"{other} has {describe(key)}, which {source} lacks")
    rows = [[s.segments[key] for s in sets if key in s.segments] for key in source.segments]
    most = max(map(len, rows))
    for key, row in zip(source.segments, rows, strict=True):
        if len(row) < most:
            lacking = next(s for s in sets if key not in s.segments)
            raise UsageError(f"{lacking} lacks {describe(key)}, which {source} has")
    return [list(column) for column in zip(*rows, strict=True)]


def describe(key: Key) -> str:
    return f"segment {key[1]} of document {key[0]}"


def one_line(text: str) -> str:
    return " ".join(filter(None, (line.strip() for line in text.split("\n"))))


def filled_length(lines: Iterable[str]) -> int:
    """Count the lines, without the blank ones at the end."""
    return max((number for number, line in enumerate(lines, 1) if line.strip()), default=0)


def refuse_joined_references(lines: Sequence[str], name: str) -> None:
    """Refuse a reference with tabs on so many lines that it seems to be a table of several."""
    joined, filled = sum("\t" in line.strip() for line in lines), sum(map(bool, lines))
    if joined > filled / 10 and joined >= min(2, filled):
        raise UsageError(
            f"{name} has a tab on {joined:,} of its {len(lines):,} lines, so it seems to hold "
            "several columns; give each reference as a file of its own, as cut -f1 and cut -f2 "
            "make them. If the tabs are text, change them to spaces"
        )

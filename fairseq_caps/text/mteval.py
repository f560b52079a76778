"""Test sets in NIST's mteval formats, SGML and XML.

The SGML is not XML (either case, unquoted values, bare `&` and `<`), and files that claim to be XML
often are not either, so one tolerant scanner reads both.
"""

import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from fairseq_caps.errors import UsageError
from fairseq_caps.text.lines import TextError

Key = tuple[str, str]  # (docid, segment id)

_START = re.compile(
    r"<(\?xml\s|!doctype\s+(mteval|srcset|refset|tstset)|(mteval|srcset|refset|tstset)[\s>]"
    r"|doc\s[^>]*docid)",
    re.I,
)
_ATTRIBUTES = r"""(?:"[^"<\n]*"|'[^'<\n]*'|[^<>"']|["'](?=[^<>"']*>))*?"""
_TAG = re.compile(
    rf"<!--.*?-->|<!\[CDATA\[.*?\]\]>|<(/?)(srcset|refset|tstset|doc|seg)(\s{_ATTRIBUTES})?(/?)>",
    re.I | re.S,
)
_ATTRIBUTE = re.compile(r"""([\w:-]+)\s*=\s*(?:"([^"]*)"|'([^']*)'|(\S+))""")
_ESCAPE = re.compile(
    r"<!\[CDATA\[(.*?)\]\]>|<!--.*?-->|&(amp|lt|gt|quot|apos|#\d{1,7}|#x[\da-f]{1,6});", re.I | re.S
)
_NAMED = {"amp": "&", "lt": "<", "gt": ">", "quot": '"', "apos": "'"}


@dataclass
class SegmentSet:
    """The source, one reference or one system's output."""

    file: str
    kind: str  # "srcset", "refset" or "tstset"; empty for documents outside any set
    label: str  # the refid or sysid; empty for a source
    segments: dict[Key, str] = field(default_factory=dict)  # in the file's order

    def __str__(self) -> str:
        return f"{self.file} ({self.label})" if self.label else self.file


def is_mteval(lines: Iterable[str]) -> bool:
    """Whether text that begins with these lines is markup. Only its start is read."""
    start = ""
    for line in lines:
        start = re.sub(r"(?s)^\s*<!--.*?-->", "", f"{start}{line}\n").lstrip()
        if len(start) > 4096 or not (start.startswith("<") or not start):
            break
        if ">" in start and not start.startswith("<!--"):
            break
    return bool(_START.match(start))


def parse_sets(lines: Iterable[str], name: str) -> list[SegmentSet]:
    """One set for each sysid or refid, in order of appearance. Entities are decoded."""
    text = "\n".join(lines)

    def fault(tag: re.Match[str], problem: str) -> TextError:
        return TextError(problem, name, text.count("\n", 0, tag.start()) + 1)

    sets: dict[tuple[int, str], SegmentSet] = {}
    kind, set_label, set_number = "", "", 0
    doc = seg = None  # the open tags
    docid, label, position = "", "", 0
    for tag in _TAG.finditer(text):
        if not tag[2]:
            continue
        closing, element, empty = bool(tag[1]), tag[2].lower(), bool(tag[4])
        if seg and not (closing and element == "seg"):
            raise fault(seg, "this <seg> has no </seg>")
        if element == "doc":
            doc = None if closing or empty else tag
            if doc:
                given = _attributes(tag)
                docid, position = given.get("docid", ""), 0
                label = "" if kind == "srcset" else set_label or given.get("sysid", "")
                if not docid:
                    raise fault(tag, "this <doc> has no docid")
        elif element != "seg":
            given = _attributes(tag)
            kind, set_number = "" if closing else element, set_number + 1
            set_label = given.get("refid") or given.get("sysid", "")
        elif not doc:
            raise fault(tag, "a <seg> outside any <doc>")
        elif not closing and not empty:
            seg = tag
        elif closing and not seg:
            raise fault(tag, "a </seg> with no <seg>")
        else:
            opening, seg, position = seg or tag, None, position + 1
            # The oldest sets number their segments by place alone.
            key = docid, _attributes(opening).get("id") or str(position)
            found = sets.setdefault((set_number, label), SegmentSet(name, kind, label))
            if key in found.segments:
                raise fault(opening, f"{_describe(key)} comes twice")
            found.segments[key] = _plain(text[opening.end() : tag.start()])
    if unclosed := seg or doc:
        raise fault(unclosed, f"this <{unclosed[2]}> is never closed; is the file truncated?")
    if not sets:
        raise UsageError(f"{name} has no <seg> elements, so it is not an mteval test set")
    return list(sets.values())


def align(source: SegmentSet, sets: Sequence[SegmentSet]) -> list[list[str]]:
    """Each of `sets` as lines in `source`'s order, matched by docid and segment id.

    Where documents were shared out among translators, so that no sysid covers the test set but
    each segment has equally many translations, the result has that many lists.
    """
    for other in sets:
        for key in other.segments:
            if key not in source.segments:
                raise UsageError(f"{other} has {_describe(key)}, which {source} lacks")
    rows = [[s.segments[key] for s in sets if key in s.segments] for key in source.segments]
    most = max(map(len, rows))
    for key, row in zip(source.segments, rows, strict=True):
        if len(row) < most:
            lacking = next(s for s in sets if key not in s.segments)
            raise UsageError(f"{lacking} lacks {_describe(key)}, which {source} has")
    return [list(column) for column in zip(*rows, strict=True)]


def _describe(key: Key) -> str:
    return f"segment {key[1]} of document {key[0]}"


def _attributes(tag: re.Match[str]) -> dict[str, str]:
    found = _ATTRIBUTE.findall(tag[3] or "")
    return {name.lower(): _plain("".join(values)) for name, *values in found}


def _plain(markup: str) -> str:
    text = _ESCAPE.sub(_unescape, markup)
    return " ".join(filter(None, (line.strip() for line in text.split("\n"))))


def _unescape(match: re.Match[str]) -> str:
    # Not html.unescape, which reads the bare `&` of "R&D&copy" as the start of an entity.
    if not match[2]:
        return match[1] or ""
    name = match[2].lower()
    if name in _NAMED:
        return _NAMED[name]
    code = int(name[2:], 16) if name.startswith("#x") else int(name[1:])
    return match[0] if code > sys.maxunicode or 0xD800 <= code < 0xE000 else chr(code)

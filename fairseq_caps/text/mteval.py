"""Test sets in NIST's mteval formats, SGML and XML.

The SGML is not XML (either case, unquoted values, bare `&` and `<`), and files that claim to be XML
often are not either, so one tolerant scanner reads both.
"""

import re
import sys

from fairseq_caps.errors import UsageError
from fairseq_caps.text.lines import TextError
from fairseq_caps.text.segments import SegmentSet, describe, one_line

_ATTRIBUTES = r"""(?:"[^"<\n]*"|'[^'<\n]*'|[^<>"']|["'](?=[^<>"']*>))*?"""
_TAG = re.compile(
    rf"<!--.*?-->|<!\[CDATA\[.*?\]\]>|<(/?)(srcset|refset|tstset|doc|seg)(\s{_ATTRIBUTES})?(/?)>"
    r"|(?P<unclosed><!--|<!\[CDATA\[)",
    re.I | re.S,
)
_ATTRIBUTE = re.compile(r"""(?<![\w:-])([\w:-]+)\s*=\s*(?:"([^"]*)"|'([^']*)'|(\S+))""")
_ESCAPE = re.compile(
    r"<!\[CDATA\[(.*?)\]\]>|<!--.*?-->|&(amp|lt|gt|quot|apos|#\d{1,7}|#x[\da-f]{1,6});", re.I | re.S
)
_NAMED = {"amp": "&", "lt": "<", "gt": ">", "quot": '"', "apos": "'"}


def parse(text: str, name: str) -> list[SegmentSet]:
    """Return one set for each sysid or refid, in order of appearance, with entities decoded."""

    def fault(tag: re.Match[str], problem: str) -> TextError:
        return TextError(problem, name, text.count("\n", 0, tag.start()) + 1)

    sets: dict[tuple[int, str], SegmentSet] = {}
    kind, set_label, set_number = "", "", 0
    doc = seg = None  # the open tags
    docid, label, position = "", "", 0
    for tag in _TAG.finditer(text):
        if tag["unclosed"]:
            raise fault(tag, f"this {tag[0]} is never closed; is the file truncated?")
        if not tag[2]:
            continue
        closing, element, empty = bool(tag[1]), tag[2].lower(), bool(tag[4])
        if seg and not (closing and element == "seg"):
            raise fault(seg, "this <seg> has no </seg>")
        if element == "doc":
            doc = None if closing or empty else tag
            if doc:
                attributes = _attributes(tag)
                docid, position = attributes.get("docid", ""), 0
                label = "" if kind == "srcset" else set_label or attributes.get("sysid", "")
                if not docid:
                    raise fault(tag, "this <doc> has no docid")
        elif element != "seg":
            attributes = _attributes(tag)
            kind, set_number = "" if closing else element, set_number + 1
            set_label = attributes.get("refid") or attributes.get("sysid", "")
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
            current = sets.setdefault((set_number, label), SegmentSet(name, kind, label))
            if key in current.segments:
                raise fault(opening, f"{describe(key)} comes twice")
            current.segments[key] = _plain(text[opening.end() : tag.start()])
    if unclosed := seg or doc:
        raise fault(unclosed, f"this <{unclosed[2]}> is never closed; is the file truncated?")
    if not sets:
        raise UsageError(f"{name} has no <seg> elements, so it is not an mteval test set")
    return list(sets.values())


def _attributes(tag: re.Match[str]) -> dict[str, str]:
    matches = _ATTRIBUTE.findall(tag[3] or "")
    return {name.lower(): _plain("".join(values)) for name, *values in matches}


def _plain(markup: str) -> str:
    return one_line(_ESCAPE.sub(_unescape, markup))


def _unescape(match: re.Match[str]) -> str:
    # Not html.unescape, which reads the bare `&` of "R&D&copy" as the start of an entity.
    if not match[2]:
        return match[1] or ""
    name = match[2].lower()
    if name in _NAMED:
        return _NAMED[name]
    code = int(name[2:], 16) if name.startswith("#x") else int(name[1:])
    return match[0] if code > sys.maxunicode or 0xD800 <= code < 0xE000 else chr(code)

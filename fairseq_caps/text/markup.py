"""Test sets in markup: whether a file is one, and which kind."""

import re
from collections.abc import Iterable

from fairseq_caps.text import mteval, wmt_xml
from fairseq_caps.text.lines import TextError
from fairseq_caps.text.segments import SegmentSet

_ROOTS = "mteval|srcset|refset|tstset|dataset"
_START = re.compile(rf"<(\?xml\s|!doctype\s+({_ROOTS})|({_ROOTS})[\s>]|doc\s[^>]*docid)", re.I)
_ROOT = re.compile(rf"<({_ROOTS}|doc)[\s>]", re.I)
_DECLARATION = re.compile(r"<!ENTITY\s+(?!(?:amp|lt|gt|quot|apos)\s)([\w.:-]+)", re.I)
_ENTITY = re.compile(r"&([\w.:-]+);")


def is_markup(lines: Iterable[str]) -> bool:
    """Tell whether a text is a test set in SGML or XML. Only its first lines are read."""
    start = ""
    for line in lines:
        start = re.sub(r"(?s)^\s*<!--.*?-->", "", f"{start}{line}\n").lstrip()
        if len(start) > 4096 or (start and not start.startswith("<")):
            break
        if ">" in start and not start.startswith("<!--"):
            break
    return bool(_START.match(start))


def is_wmt(text: str) -> bool:
    root = _ROOT.search(text)
    return bool(root and root[1] == "dataset" and re.search(r"<src[\s>]", text))


def parse_sets(
    lines: Iterable[str], name: str, source_lang: str = "", target_lang: str = ""
) -> list[SegmentSet]:
    """Parse the source, references and systems' outputs. In WMT's XML, the languages choose."""
    text = "\n".join(lines)
    _refuse_declared_entities(text, name)
    if is_wmt(text):
        return wmt_xml.parse(text, name, source_lang, target_lang)
    return mteval.parse(text, name)


def _refuse_declared_entities(text: str, name: str) -> None:
    """Refuse entities that the file declares: other scorers keep them, and they can be huge."""
    declared = set(_DECLARATION.findall(text))
    for use in _ENTITY.finditer(text) if declared else ():
        if use[1] in declared:
            problem = (
                f"{use[0]} is an entity that the file itself declares; write its text out, as "
                "xmllint --noent --dropdtd does"
            )
            raise TextError(problem, name, text.count("\n", 0, use.start()) + 1)

"""Text that is not in the form that a score needs: put right where that is sure, or else refused.

Nothing here may refuse a system that is merely bad.
"""

import re
from collections.abc import Callable
from statistics import mode
from unicodedata import normalize

from fairseq_caps.errors import UsageError
from fairseq_caps.scoring.checks import MOSES_ESCAPE
from fairseq_caps.scoring.inputs import Document, Inputs
from fairseq_caps.scoring.order import Order
from fairseq_caps.scoring.results import Notice
from fairseq_caps.text.scripts import has_loose_stops, words_of
from fairseq_caps.text.segments import refuse_joined_references

_BYTES = re.compile(r"(?:<0x[0-9A-F]{2}>)+")
_FEW = 0.02  # of the lines; a mark on no more of them may be the system's own mistake


def _join_bytes(line: str) -> str:
    def text(found: re.Match[str]) -> str:
        return bytes.fromhex(re.sub("<0x|>", "", found[0])).decode(errors="replace")

    return _BYTES.sub(text, line)


# Each kind of subword: its mark, the share of lines above which it is undone, and how.
_SUBWORDS: dict[str, tuple[re.Pattern[str], float, Callable[[str], str]]] = {
    "sentencepiece's pieces": (
        re.compile("^\u2581"),
        0.5,
        lambda line: line.replace(" ", "").replace("\u2581", " ").strip(),
    ),
    "BPE's subwords": (re.compile(r"[^\s@]@@ \S"), _FEW, lambda line: re.sub("@@( |$)", "", line)),
    "bytes such as <0xC3>": (_BYTES, 0, _join_bytes),
}


def put_right(given: Inputs) -> None:
    """Check the user's files, and join any subwords in the translations, in place."""
    first, *others = given.references
    for reference in given.references:
        refuse_joined_references(reference.lines, reference.name)
    for run in given.runs:
        _refuse_columns(run)
        for kind, (mark, least, undo) in _SUBWORDS.items():
            if _share(run, mark) > least and _share(first, mark) <= least:
                run.lines = list(map(undo, run.lines))
                given.notices.append(
                    Notice("subwords", f"{run.name} has {kind}, which were joined")
                )
        is_escaped = _share(run, MOSES_ESCAPE) > _FEW >= _share(first, MOSES_ESCAPE)
        if is_escaped and has_loose_stops(run.lines):
            raise UsageError(
                f"{run.name} is as Moses tokenised it, with escapes such as &quot;, and the "
                "references are not; detokenise it first, as sacremoses detokenize does"
            )
    order = Order(first.lines, first.name)
    for document in (*others, *given.runs):
        order.check(document.lines, document.name)


def unify_accents(given: Inputs) -> bool:
    """Bring all text to Unicode's form NFC, if a word would otherwise miss its very self.

    Returns whether it did. Other text stays as it is, so that its score is sacrebleu's own.
    """
    references = list(map(" ".join, zip(*(one.lines for one in given.references), strict=True)))
    for run in given.runs:
        if any(map(_differ_in_form, run.lines, references)):
            for document in (*given.references, *given.runs):
                document.lines = [normalize("NFC", line) for line in document.lines]
            finding = f"{run.name} and the references encode accents differently"
            given.notices.append(Notice("accents", f"{finding}, so all were brought to NFC"))
            return True
    return False


def _differ_in_form(line: str, references: str) -> bool:
    composed = normalize("NFC", line), normalize("NFC", references)
    if composed == (line, references):
        return False
    before, after = (
        len(set(words_of(one)) & set(words_of(other)))
        for one, other in ((line, references), composed)
    )
    return after > before


def _share(document: Document, mark: re.Pattern[str]) -> float:
    return sum(bool(mark.search(line)) for line in document.lines) / len(document.lines)


def _refuse_columns(run: Document) -> None:
    """A model may write tabs, but not equally many in nearly all of its different lines."""
    rows = [line.strip().split("\t") for line in set(run.lines)]
    width = mode(map(len, rows))
    regular = sum(len(row) == width and all(row) for row in rows)
    if 1 < width < 6 and regular > 0.9 * len(run.lines):
        raise UsageError(
            f"{run.name} has {width} tab-separated columns; give only that of the translations, "
            f"as cut -f{width} would"
        )

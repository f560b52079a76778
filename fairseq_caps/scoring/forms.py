"""Text that is not in the form that a score needs: fixed where the fix is certain, or refused.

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
    def decode(match: re.Match[str]) -> str:
        return bytes.fromhex(re.sub("<0x|>", "", match[0])).decode(errors="replace")

    return _BYTES.sub(decode, line)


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


def check_and_join_subwords(texts: Inputs) -> None:
    """Refuse files that would give a wrong score, and join the translations' subwords in place."""
    first, *others = texts.references
    for reference in texts.references:
        refuse_joined_references(reference.lines, reference.name)
    for run in texts.runs:
        _refuse_columns(run)
        for kind, (mark, threshold, undo) in _SUBWORDS.items():
            if _share(run, mark) > threshold >= _share(first, mark):
                run.lines = list(map(undo, run.lines))
                message = f"{run.name} has {kind}, which were joined before scoring"
                texts.notices.append(Notice("subwords", message))
        is_escaped = _share(run, MOSES_ESCAPE) > _FEW >= _share(first, MOSES_ESCAPE)
        if is_escaped and has_loose_stops(run.lines):
            raise UsageError(
                f"{run.name} is still tokenised by Moses, with escapes such as &quot;, and the "
                "references are not; run it through sacremoses detokenize first"
            )
    order = Order(first.lines, first.name)
    for document in (*others, *texts.runs):
        order.check(document.lines, document.name)


def unify_accents(texts: Inputs) -> bool:
    """Bring all text to Unicode's form NFC, if equal words would otherwise fail to match.

    Returns whether it did. Other text stays as it is, so that its score is sacrebleu's own.
    """
    references = list(map(" ".join, zip(*(ref.lines for ref in texts.references), strict=True)))
    for run in texts.runs:
        if any(map(_differ_in_form, run.lines, references)):
            for document in (*texts.references, *texts.runs):
                document.lines = [normalize("NFC", line) for line in document.lines]
            finding = f"{run.name} and the references encode accents differently"
            texts.notices.append(Notice("accents", f"{finding}, so all text was normalised to NFC"))
            return True
    return False


def _differ_in_form(line: str, references: str) -> bool:
    composed = normalize("NFC", line), normalize("NFC", references)
    if composed == (line, references):
        return False
    before, after = (
        len(set(words_of(translation)) & set(words_of(reference)))
        for translation, reference in ((line, references), composed)
    )
    return after > before


def _share(document: Document, mark: re.Pattern[str]) -> float:
    return sum(bool(mark.search(line)) for line in document.lines) / len(document.lines)


def _refuse_columns(run: Document) -> None:
    """Refuse a table. A model may write tabs, but not equally many in nearly all of its lines."""
    rows = [line.strip().split("\t") for line in set(run.lines)]
    width = mode(map(len, rows))
    regular = sum(len(row) == width and all(row) for row in rows)
    if 1 < width < 6 and regular > 0.9 * len(run.lines):
        raise UsageError(
            f"{run.name} has {width} tab-separated columns; give only the column of translations, "
            f"for example with cut -f{width}"
        )

"""Text that is not in the form that a score needs: fixed if that is safe, refused, or warned of.

Nothing here may refuse a system that is merely bad.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from statistics import mode
from unicodedata import normalize

from fairseq_caps.errors import UsageError
from fairseq_caps.scoring.inputs import Document, Inputs
from fairseq_caps.scoring.order import Order
from fairseq_caps.scoring.protocols import Protocol
from fairseq_caps.scoring.results import Notice
from fairseq_caps.scoring.tables import counted
from fairseq_caps.text.scripts import has_loose_stops, words_of
from fairseq_caps.text.segments import refuse_joined_references

UNDERSTATED = "so its spread over seeds may be understated"

_SUBWORD_MARK = re.compile(r"@@(?= |$)|\u2581|</w>")
_MOSES_ESCAPE = re.compile(r"&(?:apos|quot|amp|lt|gt|#91|#93|#124);|@-@|##AT##")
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
        is_escaped = _share(run, _MOSES_ESCAPE) > _FEW >= _share(first, _MOSES_ESCAPE)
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


def doubts(
    texts: Inputs, references: Sequence[Sequence[str]], protocol: Protocol
) -> Iterator[Notice]:
    """Warn of a score that may not be the one wanted. `references` holds each sentence's."""
    if blank := [number for number, refs in enumerate(references, 1) if not refs[0].strip()]:
        yield Notice(
            "no-reference",
            f"every reference is empty on {counted(len(blank), 'line')} (the first is line "
            f"{blank[0]:,}); words translated there count as wrong",
        )
    tokenized = [ref for ref in texts.references if has_loose_stops(ref.lines)]
    if protocol.tokenize != "none":
        yield from map(_tokenized, tokenized)
    capitals = min(_share_changed(ref, str.lower) for ref in texts.references)
    cased = capitals > 0.5 and not protocol.uncased
    for name, runs in texts.systems.items():
        for index, run in enumerate(runs):
            if finding := _leftovers(run, references, _SUBWORD_MARK, "subword marks"):
                advice = "join the pieces first (fairseq-generate --post-process)"
                yield Notice.with_advice("subwords", finding, advice)
            if finding := _leftovers(run, references, _MOSES_ESCAPE, "Moses escapes"):
                yield Notice("escapes", f"{finding}; detokenise and unescape it first")
            # `--ref mt03.ref*` makes systems of all the references but the first.
            if any(_differ_only_in_number(run.name, ref.name) for ref in texts.references):
                finding = f"{run.name} is scored as a system, but is named like the references"
                advice = "if it is a reference, put --ref before it"
                yield Notice.with_advice("reference-as-system", finding, advice)
            if has_loose_stops(run.lines) and not tokenized:
                yield _tokenized(run)
            if cased and _share_changed(run, str.lower) < 0.02 < _share_changed(run, str.upper):
                finding = f"{run.name} is in lower case but the references are not"
                yield Notice.with_advice("case", finding, "--lowercase ignores case")
            if twin := next((other for other in runs[:index] if other.lines == run.lines), None):
                yield Notice(
                    "same-seeds",
                    f"two seeds of {name} are the same text ({twin.name} and {run.name}), "
                    f"{UNDERSTATED}",
                )


def _leftovers(
    run: Document, references: Sequence[Sequence[str]], pattern: re.Pattern[str], what: str
) -> str | None:
    """Describe the marks of preprocessing that a translation still has, if it has any."""
    marks = [(n, hit[0]) for n, line in enumerate(run.lines, 1) if (hit := pattern.search(line))]
    # A mark that the reference has too may be the sentence's own, unless they are everywhere.
    foreign = [(n, mark) for n, mark in marks if all(mark not in r for r in references[n - 1])]
    if not foreign and len(marks) <= _FEW * len(run.lines):
        return None
    number, mark = (foreign or marks)[0]
    where = f"{counted(len(marks), 'line')} (such as {mark} on line {number:,})"
    return f"{run.name} has {what} on {where}, which distort the score"


def _differ_only_in_number(first: str, second: str) -> bool:
    number = re.compile(r"\d+|(?<=\.)[A-Z](?=\.|$)")  # ref0, or WMT's ref.A.de
    return first != second and number.sub("#", first) == number.sub("#", second)


def _tokenized(document: Document) -> Notice:
    return Notice.with_advice(
        "tokenized",
        f"{document.name} looks tokenised (its lines end in ' .'), but every protocol takes "
        "detokenised text",
        "to score tokens as they are, use --tokenize none",
    )


def _share_changed(document: Document, change: Callable[[str], str]) -> float:
    return sum(line != change(line) for line in document.lines) / len(document.lines)

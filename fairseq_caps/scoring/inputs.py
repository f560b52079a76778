"""Systems, references and a source, in whatever form, as lines that belong together."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

from fairseq_caps.errors import UsageError
from fairseq_caps.scoring.results import Notice, advise
from fairseq_caps.text import generated, mteval
from fairseq_caps.text.lines import StrPath, read_with_fallback

Text = StrPath | Sequence[str]  # a file, or its lines
Texts = StrPath | Sequence[Text]
Systems = Mapping[str, Texts] | Sequence[StrPath] | StrPath

_WMT14_HINT = (
    ". WMT14 En-De has two test sets: papers report on the full 3,003 lines (sacrebleu's "
    "wmt14/full), and sacrebleu's wmt14 is the filtered 2,737"
)


@dataclass
class Document:
    name: str
    lines: list[str]
    sets: list[mteval.SegmentSet] = field(default_factory=list)  # markup not yet aligned


@dataclass
class Inputs:
    systems: dict[str, list[Document]]
    references: list[Document]
    source: Document | None
    notices: list[Notice]


def load(systems: Systems, references: Texts, source: Text | None, encoding: str | None) -> Inputs:
    refs = _read_all(references, "reference", "refset", encoding)
    runs = {
        name: _read_all(texts, name, "tstset", encoding)
        for name, texts in name_systems(systems).items()
    }
    sources = [] if source is None else [_read(source, "the source", "srcset", encoding)]
    hypotheses = [run for seeds in runs.values() for run in seeds]
    notices = []

    documents = [*sources, *refs, *hypotheses]
    if marked := [document for document in documents if document.sets]:
        order = _segment_order(marked[0])
        source_leads = bool(sources and sources[0].sets)
        if len(marked) < len(documents) and not source_leads:
            notices += _check_order(order, marked)
        for document in (*sources, *hypotheses):
            if document.sets:
                document.lines = _single_text(document, mteval.align(order, document.sets))
        if sets := [found for ref in refs for found in ref.sets]:
            names = [found.file for found in sets]
            aligned = map(Document, names, mteval.align(order, sets))
            refs = [*aligned, *(ref for ref in refs if not ref.sets)]

    for ref in refs:
        if not any(line.strip() for line in ref.lines):
            raise UsageError(f"{ref.name} is empty, so it cannot be a reference")
    for document in (*refs, *sources, *hypotheses):
        _check_count(document, refs[0])
    return Inputs(runs, refs, sources[0] if sources else None, notices)


def name_systems(systems: Systems) -> dict[str, Texts]:
    """Files are named by their last part where that tells them apart, else by their path."""
    if isinstance(systems, Mapping):
        named = {str(name): texts for name, texts in systems.items()}
    else:
        words = [systems] if isinstance(systems, str | os.PathLike) else systems
        parsed = [_parse_system(word) for word in words]
        short = Counter(name or PurePath(files[0]).name for name, files in parsed)
        given = Counter(name for name, _ in parsed if name)
        named = {}
        for name, files in parsed:
            if given[name] > 1:
                raise UsageError(f"two systems are named {name}; seeds go as {name}=FILE,FILE")
            if not name:
                last = PurePath(files[0]).name
                name = stem = last if short[last] == 1 else files[0]
                copies = 1
                while name in named or name in given:
                    copies += 1
                    name = f"{stem} ({copies})"
            named[name] = files
    if not named:
        raise UsageError("there is no system to score")
    return named


def _parse_system(word: StrPath) -> tuple[str, list[str]]:
    """FILE or NAME=FILE,FILE. Names and paths may hold `=` too, so what exists decides."""
    if not isinstance(word, str | os.PathLike):
        raise UsageError('systems given as lines need names: {"name": [lines]}')
    if not isinstance(word, str) or os.path.exists(word):
        return "", [os.fspath(word)]
    readings = []
    for at in (at for at, character in enumerate(word) if character == "=" and at):
        rest = word[at + 1 :]
        files = [rest] if os.path.exists(rest) else rest.split(",")
        # The shell expands no `~` after a comma.
        readings.append((word[:at], [os.path.expanduser(file) for file in files]))
    if not readings:
        if "," in word and all(map(os.path.exists, word.split(","))):
            raise UsageError(f"several seeds need a name: NAME={word}")
        return "", [word]
    name, files = max(readings, key=lambda reading: sum(map(os.path.exists, reading[1])))
    if not all(files):
        raise UsageError(f"{word}: a file name is missing; write NAME=FILE,FILE with no spaces")
    return name, files


def _read_all(texts: Texts, name: str, kind: str, encoding: str | None) -> list[Document]:
    given = [texts] if isinstance(texts, str | os.PathLike) else list(texts)
    if not given:
        raise UsageError(f"{name}: no file was given")
    first = given[0]
    if isinstance(first, str) and " " in first and "/" not in first and not os.path.exists(first):
        raise UsageError(
            f"cannot read {first[:80]}: no such file (from Python, give lines as [lines])"
        )
    return [
        _read(text, f"{name} #{number}" if len(given) > 1 else name, kind, encoding)
        for number, text in enumerate(given, 1)
    ]


def _read(text: Text, name: str, kind: str, encoding: str | None) -> Document:
    if isinstance(text, str | os.PathLike):
        name = os.fspath(text)
        lines = read_with_fallback("/dev/stdin" if text == "-" else text, encoding=encoding)
    else:
        lines = _given_lines(text, name, kind)
    if mteval.is_mteval(lines):
        sets = mteval.parse_sets(lines, name)
        # One file may hold the source and its references. Else take what it has: a reference can
        # be scored as a system, and WMT13 ships its references as sources.
        return Document(name, [], [found for found in sets if found.kind == kind] or sets)
    if generated.is_generated(lines):
        if kind != "tstset":
            role = "reference" if kind == "refset" else "source"
            raise UsageError(f"{name} is fairseq-generate's output; the {role} must be raw text")
        lines = generated.parse_hypotheses(lines, name)
    return Document(name, lines)


def _given_lines(text: Iterable[str], name: str, kind: str) -> list[str]:
    lines = []
    for number, line in enumerate(text, 1):
        if line is None and kind == "refset":  # sacrebleu's way to say that one is missing
            line = ""
        if not isinstance(line, str):
            raise UsageError(f"{name}, line {number:,}: a {type(line).__name__}, not a string")
        lines.append(line.rstrip("\r\n"))
    return lines


def _segment_order(document: Document) -> mteval.SegmentSet:
    segments = {key: "" for found in document.sets for key in found.segments}
    return mteval.SegmentSet(document.name, "", "", segments)


def _check_order(order: mteval.SegmentSet, marked: list[Document]) -> list[Notice]:
    """Plain lines have no keys, so their order is a guess once the markup offers two."""
    for found in (found for document in marked for found in document.sets):
        if list(found.segments) != [key for key in order.segments if key in found.segments]:
            finding = (
                f"{found} has its segments in another order than {order}, which the plain files "
                "are taken to follow"
            )
            advice = "give the source's SGML or XML as --source to use its order"
            return [advise("order", finding, advice)]
    return []


def _single_text(document: Document, aligned: list[list[str]]) -> list[str]:
    if len(aligned) > 1:
        labels = ", ".join(found.label or "unnamed" for found in document.sets)
        raise UsageError(f"{document.name} holds {len(aligned)} texts ({labels}); one was expected")
    return aligned[0]


def _check_count(document: Document, reference: Document) -> None:
    counts = len(document.lines), len(reference.lines)
    if counts[0] == counts[1]:
        return
    longer = max(document, reference, key=lambda each: len(each.lines))
    if set(counts) == {2737, 3003}:
        hint = _WMT14_HINT
    elif not any(line.strip() for line in longer.lines[min(counts) :]):
        hint = f" (the extra lines at the end of {longer.name} are empty)"
    else:
        hint = ""
    raise UsageError(
        f"{document.name} has {counts[0]:,} line{'s' * (counts[0] != 1)} but {reference.name} has "
        f"{counts[1]:,}; they need the same number{hint}"
    )

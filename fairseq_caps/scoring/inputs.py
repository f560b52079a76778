"""Systems, references and a source, in whatever form, as lines that belong together."""

import functools
import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

from fairseq_caps.errors import UsageError
from fairseq_caps.scoring.results import Notice
from fairseq_caps.scoring.tables import counted
from fairseq_caps.text import generated, markup
from fairseq_caps.text.lines import StrPath, read_input
from fairseq_caps.text.segments import SegmentSet, align, filled_length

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
    sets: list[SegmentSet] = field(default_factory=list)  # markup not yet aligned


@dataclass
class Inputs:
    systems: dict[str, list[Document]]
    references: list[Document]
    source: Document | None
    notices: list[Notice]

    @property
    def runs(self) -> list[Document]:
        return [run for seeds in self.systems.values() for run in seeds]


def load(
    systems: Systems,
    references: Texts,
    source: Text | None,
    encoding: str | None,
    lang: str | None = None,
) -> Inputs:
    """Read every text, align any markup by its keys, and check that the line counts agree."""
    read = functools.partial(_read, encoding=encoding, lang=lang or "")
    refs = _read_all(references, "reference", "refset", read)
    runs = {
        name: _read_all(texts, name, "tstset", read)
        for name, texts in name_systems(systems).items()
    }
    if not runs:
        raise UsageError("there is no system to score")
    sources = [] if source is None else [read(source, "the source", "srcset")]
    hypotheses = [run for seeds in runs.values() for run in seeds]
    notices = []

    documents = [*sources, *refs, *hypotheses]
    if marked := [document for document in documents if document.sets]:
        _leave_out_unscored(documents)
        keys = {key: "" for part in marked[0].sets for key in part.segments}
        order = SegmentSet(marked[0].name, "", "", keys)
        source_leads = bool(sources and sources[0].sets)
        if len(marked) < len(documents) and not source_leads:
            notices += _check_order(order, marked)
        for document in (*sources, *hypotheses):
            if document.sets:
                document.lines = _single_text(document, align(order, document.sets))
        if sets := _segment_sets(refs):
            aligned = map(Document, (part.file for part in sets), align(order, sets))
            refs = [*aligned, *(ref for ref in refs if not ref.sets)]

    for ref in refs:
        if not any(line.strip() for line in ref.lines):
            raise UsageError(f"{ref.name} is empty, so it cannot be a reference")
    documents = [*refs, *sources, *hypotheses]
    for document, other in itertools.combinations(documents, 2):
        _check_count(other, document)
    count = max(filled_length(document.lines) for document in documents)
    for document in documents:
        del document.lines[count:]
    return Inputs(runs, refs, sources[0] if sources else None, notices)


def load_source(source: Text, encoding: str | None) -> Document:
    """Read a source in its own order, where there is no other text to align it with."""
    document = _read(source, "the source", "srcset", encoding, "")
    if document.sets:
        _leave_out_unscored([document])
        texts = [list(part.segments.values()) for part in document.sets]
        document.lines = _single_text(document, texts)
    return document


def name_systems(systems: Systems) -> dict[str, Texts]:
    """Name the systems. A lone file gets its file name if that is unique, or else its path."""
    if isinstance(systems, Mapping):
        return {str(name): texts for name, texts in systems.items()}
    words = [systems] if isinstance(systems, str | os.PathLike) else systems
    parsed = [_parse_system(word) for word in words]
    short = Counter(name or PurePath(files[0]).name for name, files in parsed)
    explicit = Counter(name for name, _ in parsed if name)
    named: dict[str, Texts] = {}
    for name, files in parsed:
        if explicit[name] > 1:
            raise UsageError(f"two systems are named {name}; write its seeds as {name}=FILE,FILE")
        if not name:
            last = PurePath(files[0]).name
            stem = last if short[last] == 1 else files[0]
            names = (f"{stem} ({n})" if n > 1 else stem for n in itertools.count(1))
            name = next(free for free in names if free not in named and free not in explicit)
        named[name] = files
    return named


def _parse_system(word: StrPath) -> tuple[str, list[str]]:
    """Parse FILE or NAME=FILE,FILE. Both may hold `=` too, so the files that exist decide."""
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
            raise UsageError(f"a system's files need a name; write NAME={word}")
        return "", [word]
    name, files = max(readings, key=lambda reading: sum(map(os.path.exists, reading[1])))
    if not all(files):
        raise UsageError(f"{word}: a file name is missing; write NAME=FILE,FILE with no spaces")
    if len(set(map(os.path.realpath, files))) < len(files):
        raise UsageError(f"{word}: a file is given twice, but each seed needs its own")
    return name, files


def list_texts(texts: Texts, name: str) -> list[Text]:
    """List a system's seeds, or the references. There is at least one."""
    listed: list[Text] = [texts] if isinstance(texts, str | os.PathLike) else list(texts)
    if not listed:
        raise UsageError(f"{name}: no file was given")
    return listed


def read_file(path: StrPath, encoding: str | None) -> list[str]:
    return read_input("/dev/stdin" if path == "-" else path, encoding=encoding)


def _read_all(texts: Texts, name: str, kind: str, read: Callable[..., Document]) -> list[Document]:
    listed = list_texts(texts, name)
    first = listed[0]
    if isinstance(first, str) and " " in first and "/" not in first and not os.path.exists(first):
        raise UsageError(
            f"cannot read {first[:80]}: no such file (from Python, give lines as [lines])"
        )
    return [
        read(text, f"{name} #{number}" if len(listed) > 1 else name, kind)
        for number, text in enumerate(listed, 1)
    ]


def _read(text: Text, name: str, kind: str, encoding: str | None, lang: str) -> Document:
    if isinstance(text, str | os.PathLike):
        name, lines = os.fspath(text), read_file(text, encoding)
    else:
        lines = _checked_lines(text, name, kind)
    if markup.is_markup(lines):
        sets = markup.parse_sets(lines, name, target_lang=lang)
        if sets[0].scored and all(part.kind != kind for part in sets):
            raise UsageError(f"{name} has no {'<ref>' if kind == 'refset' else '<hyp>'} to score")
        # One file may hold the source and its references. Else take what it has: a reference can
        # be scored as a system, and WMT13 ships its references as sources.
        return Document(name, [], [part for part in sets if part.kind == kind] or sets)
    if generated.is_generated(lines):
        if kind != "tstset":
            role = "reference" if kind == "refset" else "source"
            raise UsageError(f"{name} is fairseq-generate's output; the {role} must be raw text")
        lines = generated.parse_hypotheses(lines, name)
    return Document(name, lines)


def _checked_lines(text: Iterable[str], name: str, kind: str) -> list[str]:
    lines = []
    for number, line in enumerate(text, 1):
        if line is None and kind == "refset":  # sacrebleu's way to say that one is missing
            line = ""
        if not isinstance(line, str):
            raise UsageError(f"{name}, line {number:,}: a {type(line).__name__}, not a string")
        lines.append(line.rstrip("\r\n"))
    return lines


def _segment_sets(documents: list[Document]) -> list[SegmentSet]:
    return [part for document in documents for part in document.sets]


def _leave_out_unscored(documents: list[Document]) -> None:
    """Drop the test suites of WMT's sources and submissions, which have no reference."""
    sets = _segment_sets(documents)
    unscored = {key for part in sets for key, scored in part.scored.items() if not scored}
    for part in sets:
        part.segments = {key: text for key, text in part.segments.items() if key not in unscored}
    sources = {len(part.scored): part.scored for part in sets if part.scored}
    for document in documents:
        if keys := sources.get(len(document.lines)):
            lines = zip(keys, document.lines, strict=True)
            document.lines = [line for key, line in lines if key not in unscored]


def _check_order(order: SegmentSet, marked: list[Document]) -> list[Notice]:
    """Warn if the markup has two orders, since plain lines have no keys to say which is theirs."""
    for part in _segment_sets(marked):
        if list(part.segments) != [key for key in order.segments if key in part.segments]:
            finding = (
                f"{part} and {order} have their segments in different orders, and the plain files "
                "are assumed to follow the latter"
            )
            advice = "give the source's SGML or XML as --source to use its order"
            return [Notice.with_advice("order", finding, advice)]
    return []


def _single_text(document: Document, aligned: list[list[str]]) -> list[str]:
    if len(aligned) > 1:
        labels = ", ".join(part.label or "unnamed" for part in document.sets)
        raise UsageError(f"{document.name} holds {len(aligned)} texts ({labels}); one was expected")
    return aligned[0]


def _check_count(document: Document, reference: Document) -> None:
    """Refuse unequal numbers of lines. Blank lines at the end of the longer text do not count."""
    counts = len(document.lines), len(reference.lines)
    if any(line.strip() for text in (document, reference) for line in text.lines[min(counts) :]):
        hint = _WMT14_HINT if set(counts) == {2737, 3003} else ""
        raise UsageError(
            f"{document.name} has {counted(counts[0], 'line')} but {reference.name} has "
            f"{counts[1]:,}; they need the same number{hint}"
        )

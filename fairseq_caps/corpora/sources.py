"""A corpus as the pipeline sees it, and the reading of its files."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fairseq_caps import files
from fairseq_caps.corpora.options import Settings
from fairseq_caps.corpora.progress import Reporter
from fairseq_caps.corpora.words import is_chinese
from fairseq_caps.errors import UsageError
from fairseq_caps.text import mteval
from fairseq_caps.text.lines import EncodingError, iter_lines, read_with_fallback

MAX_LINE_BYTES = 1_000_000

_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_HAN = re.compile("[\u3000-\u303f\u4e00-\u9fff\uff00-\uffef\u2010-\u2027]")


@dataclass(frozen=True)
class Input:
    """A file, known by its checksum: it may move without counting as changed."""

    origin: str  # a path or an address
    checksum: str  # "sha256:..." or "md5:..."

    @classmethod
    def of(cls, path: Path, algorithm: str = "sha256") -> "Input":
        return cls(str(path.absolute()), f"{algorithm}:{files.checksum(path, algorithm)}")


@dataclass(frozen=True)
class Bitext:
    """Training pairs whose files have been read through once, and found sound."""

    name: str
    count: int
    pairs: Callable[[], Iterator[tuple[str, str]]]


@dataclass(frozen=True)
class Segments:
    """A validation or test set."""

    source: list[str]
    references: list[list[str]]


@dataclass
class Corpus:
    """Inputs are known at once. The rest is read, or downloaded, only if there is work to do."""

    train: Callable[[Path], list[Bitext]]  # takes a folder to unpack into
    train_inputs: list[Input] = field(default_factory=list)
    inputs: dict[str, list[Input]] = field(default_factory=dict)  # by the name of the set
    sets: dict[str, Callable[[], Segments]] = field(default_factory=dict)  # validation first


class Reader:
    def __init__(self, settings: Settings, reporter: Reporter) -> None:
        self._settings = settings
        self._reporter = reporter

    def bitext(self, paths: Sequence[Path]) -> Bitext:
        """From a file for each language, or one tab-separated file."""
        if len(paths) == 1:
            encoding, _ = self._scan(paths[0], *self._settings.langs)
            count = sum(1 for _ in self._rows(paths[0], encoding))
            _check_counts(paths, [count])
            return Bitext(
                paths[0].name,
                count,
                lambda: ((row[0], row[1]) for row in self._rows(paths[0], encoding)),
            )
        encodings, counts = zip(*map(self._scan, paths, self._settings.langs), strict=True)
        _check_counts(paths, counts)
        for path, encoding in zip(paths, encodings, strict=True):
            if mteval.is_mteval(_lines(path, encoding)):
                raise UsageError(f"{path} is SGML or XML; training text has one sentence a line")
        return Bitext(
            paths[0].name,
            counts[0],
            lambda: zip(
                _lines(paths[0], encodings[0]), _lines(paths[1], encodings[1]), strict=False
            ),
        )

    def segments(self, paths: Sequence[Path]) -> Segments:
        """From the source and its references, plain or mteval, or from one tab-separated file."""
        source_lang, target_lang = self._settings.langs
        source = self._read(paths[0], source_lang, *([target_lang] if len(paths) == 1 else []))
        references = [self._read(path, target_lang) for path in paths[1:]]
        marked = [mteval.is_mteval(lines) for lines in (source, *references)]
        if all(marked):
            return _from_mteval(paths, [source, *references])
        if any(marked):
            raise UsageError(
                f"{paths[marked.index(True)]} is SGML or XML but {paths[marked.index(False)]} is "
                "plain text, so their segments cannot be matched; give both in the same form"
            )
        if len(paths) == 1:
            rows = [row for row in self._split(paths[0], iter(source)) if any(row)]
            source, *references = map(list, zip(*rows, strict=True)) if rows else [[]]
        _check_counts(paths, [len(lines) for lines in (source, *references)])
        return Segments(source, references)

    def _read(self, path: Path, *langs: str) -> list[str]:
        try:
            return list(_lines(path, self._scan(path, *langs)[0]))
        except EncodingError as error:
            try:
                if next(_lines(path, "latin-1")).startswith("<?xml"):  # it may name its encoding
                    return read_with_fallback(path)
            except UsageError:
                pass
            raise error from None

    def _scan(self, path: Path, *langs: str) -> tuple[str | None, int]:
        """The file's encoding and its number of lines.

        Unicode comes first, so that one `--encoding` serves a mixed set of files.
        """
        given = self._settings.encoding
        count = wide = 0
        try:
            for line in _lines(path, None):
                count += 1
                if wide < 8 and not line.isascii():
                    wide += sum(not character.isascii() for character in line)
            if wide or not given:
                return None, count
        except EncodingError as error:
            chinese = any(map(is_chinese, langs))
            if wide >= 8 and (given or chinese):  # another encoding would garble the sound lines
                place = str(error).rpartition("; ")[0]
                raise EncodingError(
                    f"{place}, though the lines before it are; the file is damaged or mixes "
                    "encodings, and --encoding cannot mend that"
                ) from None
            if not given and not chinese:
                raise
        if given:
            return given, sum(1 for _ in _lines(path, given))
        return "gb18030", self._scan_gb18030(path, count + 1)

    def _scan_gb18030(self, path: Path, bad_line: int) -> int:
        try:
            count = sum(1 for _ in _lines(path, "gb18030"))
        except EncodingError as error:
            place, _, advice = str(error).rpartition("; ")
            raise EncodingError(f"{place}, and line {bad_line:,} is not UTF-8; {advice}") from None
        # Big5 decodes as GB18030 too, but to kana, Greek and private characters.
        sample = "".join(itertools.islice(_lines(path, "gb18030"), 2000))
        wide = sum(not character.isascii() for character in sample)
        if len(_HAN.findall(sample)) < 0.9 * wide:
            raise EncodingError(
                f"{path}, line {bad_line:,}: not UTF-8, and as GB18030 it does not look like "
                "Chinese; name the file's encoding with --encoding (big5, for example)"
            )
        self._reporter.say(f"{path} is not UTF-8; reading it as GB18030")
        return count

    def _rows(self, path: Path, encoding: str | None) -> Iterator[list[str]]:
        return self._split(path, _lines(path, encoding))

    def _split(self, path: Path, lines: Iterator[str]) -> Iterator[list[str]]:
        """The chosen columns of each line. A tab inside a sentence would shift them unseen."""
        width, chosen = 0, [0, 1]
        for number, line in enumerate(lines, 1):
            if not line.strip():
                yield [""] * len(chosen)
                continue
            cells = line.split("\t")
            if not width:
                width = len(cells)
                chosen, is_header = self._choose_columns(path, number, cells)
                if is_header:
                    continue
            elif len(cells) != width:
                raise UsageError(
                    f"{path}, line {number:,}: {len(cells)} tab-separated "
                    f"column{'s' * (len(cells) > 1)}, where the lines before it have {width}"
                )
            yield [_unquote(cells[index]) for index in chosen]

    def _choose_columns(self, path: Path, number: int, cells: list[str]) -> tuple[list[int], bool]:
        columns = self._settings.columns
        source_lang, target_lang = self._settings.langs
        if len(cells) < max((columns or (1, 2))[:2]):
            raise UsageError(
                f"{path}, line {number:,}: {len(cells)} tab-separated "
                f"column{'s' * (len(cells) > 1)}, too few for a source and a target; for a file "
                f"a language, name what comes before .{source_lang} and .{target_lang}"
            )
        titles = [cell.strip(' "').lower() for cell in cells]
        source = rf"{source_lang}|src|source"
        target = rf"({target_lang}|tgt|trg|target|ref|reference|translation)[ _]?\d*"
        sources = [i for i, title in enumerate(titles) if re.fullmatch(source, title, re.I)]
        targets = [i for i, title in enumerate(titles) if re.fullmatch(target, title, re.I)]
        is_header = len(sources) == 1 and bool(targets) and sources[0] not in targets
        if columns:
            return [column - 1 for column in columns if column <= len(cells)], is_header
        if is_header:
            return sources + targets, True
        if len(cells) > 2:
            self._reporter.warn(
                f"{path} has {len(cells)} columns, and only the first two are read; "
                "--columns 1,2,3 would take the third as a second reference"
            )
        return [0, 1], False


def _lines(path: Path, encoding: str | None) -> Iterator[str]:
    return iter_lines(path, encoding=encoding, max_bytes=MAX_LINE_BYTES)


def _unquote(cell: str) -> str:
    """A spreadsheet quotes a cell that holds quotation marks, and doubles them."""
    if '""' in cell and len(cell) > 2 and (quoted := _QUOTED.fullmatch(cell)):
        return quoted[1].replace('""', '"')
    return cell


def _check_counts(paths: Sequence[Path], counts: Sequence[int]) -> None:
    for path, count in zip(paths, counts, strict=False):
        if not count:
            raise UsageError(f"{path} is empty")
        if count != counts[0]:
            raise UsageError(
                f"{paths[0]} has {counts[0]:,} lines but {path} has {count:,}; "
                "parallel files need the same number"
            )


def _from_mteval(paths: Sequence[Path], texts: list[list[str]]) -> Segments:
    first, *others = map(mteval.parse_sets, texts, map(str, paths))
    sources = [found for found in first if found.kind != "refset"] or first
    if len(sources) > 1:
        raise UsageError(f"{paths[0]} holds {len(sources)} texts, where one source was expected")
    # WMT13 marks every language as a source; other files repeat the source beside the references.
    references = [
        found
        for sets in others
        for found in ([found for found in sets if found.kind == "refset"] or sets)
    ] or [found for found in first if found is not sources[0]]
    if not references:
        raise UsageError(f"{paths[0]} holds a source but no references")
    return Segments(list(sources[0].segments.values()), mteval.align(sources[0], references))

"""A corpus as the pipeline sees it, and the reading of its files."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fairseq_caps import files
from fairseq_caps.corpora import tabular
from fairseq_caps.corpora.options import Settings
from fairseq_caps.corpora.progress import Reporter
from fairseq_caps.corpora.words import is_chinese
from fairseq_caps.errors import UsageError
from fairseq_caps.text import mteval
from fairseq_caps.text.lines import EncodingError, iter_lines, read_with_fallback

MAX_LINE_BYTES = 1_000_000

_HAN = re.compile("[\u3000-\u303f\u4e00-\u9fff\uff00-\uffef\u2010-\u2027]")


@dataclass(frozen=True)
class Input:
    """A file, known by its checksum: it may move without counting as changed."""

    origin: str  # a path or an address
    checksum: str  # "sha256:..." or "md5:..."

    @classmethod
    def of(cls, path: Path, algorithm: str = "sha256") -> "Input":
        origin = bytes(path.absolute()).decode(errors="replace")  # the manifest is UTF-8
        return cls(origin, f"{algorithm}:{files.checksum(path, algorithm)}")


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
            _check_not_empty(paths[0], count)
            return Bitext(
                paths[0].name,
                count,
                lambda: ((row[0], row[1]) for row in self._rows(paths[0], encoding)),
            )
        encodings, counts = zip(*map(self._scan, paths, self._settings.langs), strict=True)
        count = self._common_count(paths, counts, list(map(_lines, paths, encodings)))
        for path, encoding in zip(paths, encodings, strict=True):
            if mteval.is_mteval(_lines(path, encoding)):
                raise UsageError(f"{path} is SGML or XML; training text has one sentence a line")
        return Bitext(
            paths[0].name,
            count,
            lambda: zip(
                _lines(paths[0], encodings[0]), _lines(paths[1], encodings[1]), strict=False
            ),
        )

    def segments(self, paths: Sequence[Path]) -> Segments:
        """From the source and its references, plain or mteval, or from one tab-separated file."""
        source_lang, target_lang = self._settings.langs
        source = self._read(paths[0], source_lang, *([target_lang] if len(paths) == 1 else []))
        references = [self._read(path, target_lang) for path in paths[1:]]
        for path, lines in zip(paths, (source, *references), strict=True):
            _check_not_empty(path, len(lines))
        marked = [mteval.is_mteval(lines) for lines in (source, *references)]
        if all(marked):
            return _from_mteval(paths, [source, *references])
        if any(marked):
            raise UsageError(
                f"{paths[marked.index(True)]} is SGML or XML but {paths[marked.index(False)]} is "
                "plain text, so their segments cannot be matched; give both in the same form"
            )
        if len(paths) == 1:
            found = tabular.rows(
                paths[0], iter(source), self._settings, self._reporter, references=True
            )
            rows = [row for row in found if any(row)]
            _check_not_empty(paths[0], len(rows))
            source, *references = map(list, zip(*rows, strict=True))
            return Segments(source, references)
        texts = [source, *references]
        count = self._common_count(paths, list(map(len, texts)), texts)
        return Segments(source[:count], [lines[:count] for lines in references])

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
            if given and chinese and _is_single_byte(given):  # it is meant for the other language
                given = None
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
        return tabular.rows(path, _lines(path, encoding), self._settings, self._reporter)

    def _common_count(
        self, paths: Sequence[Path], counts: Sequence[int], texts: Sequence[Iterable[str]]
    ) -> int:
        """Parallel files have equally many lines, but for blank ones that an editor appended."""
        for path, count in zip(paths, counts, strict=True):
            _check_not_empty(path, count)
        least = min(counts)
        for index, (count, text) in enumerate(zip(counts, texts, strict=True)):
            if count == least:
                continue
            if any(map(str.strip, itertools.islice(text, least, None))):
                first, second = sorted((index, counts.index(least)))
                raise UsageError(
                    f"{paths[first]} has {counts[first]:,} lines but {paths[second]} has "
                    f"{counts[second]:,}; parallel files need the same number"
                )
            self._reporter.warn(
                f"{paths[index]}: the blank lines after line {least:,} are not read"
            )
        return least


def _lines(path: Path, encoding: str | None) -> Iterator[str]:
    return iter_lines(path, encoding=encoding, max_bytes=MAX_LINE_BYTES)


def _is_single_byte(encoding: str) -> bool:
    try:
        return len("\u4e2d".encode("gb18030").decode(encoding, "replace")) == 2
    except LookupError:
        return False  # for the reader to refuse


def _check_not_empty(path: Path, count: int) -> None:
    if not count:
        raise UsageError(f"{path} is empty")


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

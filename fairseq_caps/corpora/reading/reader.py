"""Parallel files, in whatever form, read as training pairs or as a set."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.reading import formats, records, tabular
from fairseq_caps.corpora.reading.corpus import Bitext, Corpus, Input, Segments
from fairseq_caps.errors import UsageError
from fairseq_caps.text import markup
from fairseq_caps.text.lines import iter_input, read_input
from fairseq_caps.text.segments import align, filled_length, refuse_joined_references

# In IWSLT's train.tags.* files, each talk's metadata stands among the sentences.
_TAGS = "doc|url|keywords|speaker|talkid|title|description|reviewer|translator|transcript"
_METADATA = re.compile(rf"\s*</?(?:{_TAGS})(?:\s[^<>]*)?/?>(?:.*</(?:{_TAGS})>)?\s*", re.S)
_TALK = re.compile(r"\s*<talkid>\d+</talkid>")


class _TextFile:
    """A file that is too large to hold. It is counted once, and streamed at each iteration."""

    def __init__(self, path: Path, encoding: str | None, langs: Sequence[str]) -> None:
        self.path, self._encoding, self._langs = path, encoding, langs
        self._count = self.filled = 0  # `filled` leaves out the blank lines at the end
        for line in self:
            self._count += 1
            if line.strip():
                self.filled = self._count

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[str]:
        return iter_input(self.path, self._encoding, self._langs)


def corpus_of_files(
    train: list[list[Path]], sets: dict[str, list[Path]], job: PrepareJob
) -> Corpus:
    return Corpus(
        train_inputs=[Input.of(path) for paths in train for path in paths],
        set_inputs={name: list(map(Input.of, paths)) for name, paths in sets.items()},
        read_train=lambda folder: [_read_training(paths, folder, job) for paths in train],
        read_set=lambda name: read_segments(sets[name], job),
    )


def _read_training(paths: Sequence[Path], folder: Path, job: PrepareJob) -> Bitext:
    if len(paths) == 1 and (form := formats.of(paths[0])):
        return records.training_pairs(paths[0], form, folder, job)
    return read_bitext(paths, job)


def read_bitext(paths: Sequence[Path], job: PrepareJob) -> Bitext:
    """Read training pairs from a file for each language, or from one table in text."""
    langs, encoding, name = job.settings.langs, job.settings.encoding, paths[0].name
    if len(paths) == 1:
        table = tabular.TextTable(paths[0], _not_markup(_TextFile(paths[0], encoding, langs)), job)
        count = filled_length("".join(row) for row in table)
        _check_not_empty(paths[0], count)
        return Bitext(name, count, lambda: ((r[0], r[1]) for r in itertools.islice(table, count)))
    texts = [_TextFile(path, encoding, [lang]) for path, lang in zip(paths, langs, strict=True)]
    count = _common_count(paths, texts)
    if not _has_metadata(paths, texts, job):
        return Bitext(name, count, functools.partial(_rows, list(map(_not_markup, texts)), count))

    def pairs() -> Iterator[Any]:
        return _without_metadata(paths, _rows(texts, count))

    sentences = sum(1 for _ in pairs())
    return Bitext(name, sentences, pairs, metadata=count - sentences)


def _rows(texts: Sequence[Iterable[str]], count: int) -> Iterator[Any]:
    """Yield the first `count` lines of each text side by side, without tabs at their ends."""
    sides = ((line.rstrip("\t") for line in text) for text in texts)
    return itertools.islice(zip(*sides, strict=False), count)


def _not_markup(text: _TextFile) -> _TextFile:
    if markup.is_markup(text):
        raise UsageError(
            f"{text.path} is SGML or XML; training text has one sentence a line, or is TMX"
        )
    return text


def _has_metadata(paths: Sequence[Path], texts: Sequence[Iterable[str]], job: PrepareJob) -> bool:
    """Tell IWSLT's tagged text by its name, or by a talk's id. Its test sets have <seg> instead."""
    if job.settings.preprocessing_version == 1 or len(paths) == 1:
        return False
    if any("<seg" in line for line in itertools.islice(filter(str.strip, texts[0]), 20)):
        return False
    return ".tags." in paths[0].name or any(map(_TALK.match, texts[0]))


def _without_metadata(paths: Sequence[Path], rows: Iterable[Sequence[str]]) -> Iterator[Any]:
    for number, row in enumerate(rows, 1):
        tagged = [bool(_METADATA.fullmatch(line)) for line in row]
        if not any(tagged):
            yield row
        elif not all(tagged):
            raise UsageError(
                f"line {number:,} is a talk's metadata in {paths[tagged.index(True)]} but not in "
                f"{paths[tagged.index(False)]}, so the files are out of step"
            )


def read_segments(paths: Sequence[Path], job: PrepareJob) -> Segments:
    """Read a set from its source and references, plain or in markup, or from one file."""
    if len(paths) == 1 and (form := formats.of(paths[0])):
        return _from_rows(paths[0], records.set_rows(paths[0], form, job))
    langs = job.settings.langs
    read = functools.partial(read_input, encoding=job.settings.encoding)
    texts = [read(paths[0], langs=langs[:1] if paths[1:] else langs)]
    texts += [read(path, langs=langs[1:]) for path in paths[1:]]
    for path, lines in zip(paths, texts, strict=True):
        _check_not_empty(path, len(lines))
    if _has_metadata(paths, texts, job):
        rows = _rows(texts, _common_count(paths, texts))
        return _from_rows(paths[0], _without_metadata(paths, rows))
    marked = list(map(markup.is_markup, texts))
    if all(marked):
        return _from_markup(paths, texts, langs)
    if any(marked):
        raise UsageError(
            f"{paths[marked.index(True)]} is SGML or XML but {paths[marked.index(False)]} is "
            "plain text, so their segments cannot be matched; give both in the same form"
        )
    if len(paths) == 1:
        table = tabular.TextTable(paths[0], texts[0], job)
        return _from_rows(paths[0], filter(any, table))
    if job.is_new:
        for path, lines in zip(paths[1:], texts[1:], strict=True):
            refuse_joined_references(lines, str(path))
    return _from_rows(paths[0], _rows(texts, _common_count(paths, texts)))


def _from_rows(path: Path, rows: Iterable[Sequence[str]]) -> Segments:
    columns = list(map(list, zip(*rows, strict=True)))
    _check_not_empty(path, len(columns))
    for side, lines in (("source", columns[0]), ("reference", columns[1])):
        if not any(map(str.strip, lines)):
            raise UsageError(f"{path}: every {side} of this set is empty")
    return Segments(columns[0], columns[1:])


def _common_count(paths: Sequence[Path], texts: Sequence[_TextFile | list[str]]) -> int:
    """Return the number of lines that parallel files must share, without final blank ones."""
    counts = list(map(len, texts))
    filled = [text.filled if isinstance(text, _TextFile) else filled_length(text) for text in texts]
    shortest = counts.index(min(counts))
    _check_not_empty(paths[shortest], min(counts[shortest], max(filled)))
    if max(filled) > counts[shortest]:
        first, second = sorted((filled.index(max(filled)), shortest))
        raise UsageError(
            f"{paths[first]} has {counts[first]:,} lines but {paths[second]} has "
            f"{counts[second]:,}; parallel files need the same number"
        )
    return max(filled)


def _check_not_empty(path: Path, count: int) -> None:
    if not count:
        raise UsageError(f"{path} is empty")


def _from_markup(paths: Sequence[Path], texts: list[list[str]], langs: Sequence[str]) -> Segments:
    sets_by_file = []
    for path, lines in zip(paths, texts, strict=True):
        sets = markup.parse_sets(lines, str(path), *langs)
        # In WMT's XML, a system's output is never the source or a reference.
        sets_by_file.append([text for text in sets if text.kind != "tstset" or not text.scored])
    first, *others = sets_by_file
    source, *rivals = [text for text in first if text.kind != "refset"] or first
    if rivals:
        raise UsageError(f"{paths[0]} holds {len(rivals) + 1} texts, where one source was expected")
    references = []
    for sets in others:
        # WMT13 marks every language as a source; other files repeat the source beside references.
        references += [text for text in sets if text.kind == "refset"] or sets
    references = references or [text for text in first if text is not source]
    if not references:
        raise UsageError(f"{paths[0]} holds a source but no references")
    return Segments(list(source.segments.values()), align(source, references))

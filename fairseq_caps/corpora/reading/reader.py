"""Parallel files, plain, tab-separated or mteval, read as training pairs or as a set."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.reading import tabular
from fairseq_caps.corpora.reading.corpus import Bitext, Corpus, Input, Segments
from fairseq_caps.corpora.reading.decoding import TextFile, read_whole, scan
from fairseq_caps.errors import UsageError
from fairseq_caps.text import mteval


def corpus_of_files(
    train: list[list[Path]], sets: dict[str, list[Path]], job: PrepareJob
) -> Corpus:
    return Corpus(
        train_inputs=[Input.of(path) for paths in train for path in paths],
        set_inputs={name: list(map(Input.of, paths)) for name, paths in sets.items()},
        read_train=lambda _: [read_bitext(paths, job) for paths in train],
        read_set=lambda name: read_segments(sets[name], job),
    )


def read_bitext(paths: Sequence[Path], job: PrepareJob) -> Bitext:
    """From a file for each language, or one tab-separated file."""
    langs = job.settings.langs
    if len(paths) == 1:
        table = scan(paths[0], job, *langs)

        def pairs() -> Iterator[tuple[str, str]]:
            return ((row[0], row[1]) for row in tabular.rows(table.path, iter(table), job))

        count = sum(1 for _ in pairs())
        _check_not_empty(table.path, count)
        return Bitext(table.path.name, count, pairs)
    source, target = (scan(path, job, lang) for path, lang in zip(paths, langs, strict=True))
    count = _common_count(paths, (source, target), job)
    for side in (source, target):
        if mteval.is_mteval(iter(side)):
            raise UsageError(f"{side.path} is SGML or XML; training text has one sentence a line")
    return Bitext(source.path.name, count, lambda: zip(source, target, strict=False))


def read_segments(paths: Sequence[Path], job: PrepareJob) -> Segments:
    """From the source and its references, plain or mteval, or from one tab-separated file."""
    langs = job.settings.langs
    texts = [read_whole(paths[0], job, *(langs if len(paths) == 1 else langs[:1]))]
    texts += [read_whole(path, job, langs[1]) for path in paths[1:]]
    for path, lines in zip(paths, texts, strict=True):
        _check_not_empty(path, len(lines))
    marked = list(map(mteval.is_mteval, texts))
    if all(marked):
        return _from_mteval(paths, texts)
    if any(marked):
        raise UsageError(
            f"{paths[marked.index(True)]} is SGML or XML but {paths[marked.index(False)]} is "
            "plain text, so their segments cannot be matched; give both in the same form"
        )
    if len(paths) == 1:
        rows = list(filter(any, tabular.rows(paths[0], iter(texts[0]), job, references=True)))
        _check_not_empty(paths[0], len(rows))
        source, *references = map(list, zip(*rows, strict=True))
    else:
        count = _common_count(paths, texts, job)
        source, *references = (lines[:count] for lines in texts)
    return Segments(source, references)


def _common_count(
    paths: Sequence[Path], texts: Sequence[TextFile | list[str]], job: PrepareJob
) -> int:
    """Parallel files have equally many lines, but for blank ones that an editor appended."""
    counts = list(map(len, texts))
    least = min(counts)
    _check_not_empty(paths[counts.index(least)], least)
    for index, text in enumerate(texts):
        if len(text) == least:
            continue
        if any(map(str.strip, itertools.islice(text, least, None))):
            first, second = sorted((index, counts.index(least)))
            raise UsageError(
                f"{paths[first]} has {counts[first]:,} lines but {paths[second]} has "
                f"{counts[second]:,}; parallel files need the same number"
            )
        job.warn(f"{paths[index]}: the blank lines after line {least:,} are not read")
    return least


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

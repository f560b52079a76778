"""Words to subwords and back, by a model of subword-nmt or of sentencepiece."""

import functools
import io
from collections import Counter
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.settings import Settings
from fairseq_caps.corpora.steps import binary
from fairseq_caps.corpora.steps.blocks import CountedBlock, counted_block, mapped_blocks
from fairseq_caps.corpora.steps.pieces import Pieces
from fairseq_caps.errors import UsageError

Splitter = Callable[[list[str]], str]  # words to a line of subwords

_CACHED_WORDS = 200_000


def models(settings: Settings) -> dict[str, tuple[str, ...]]:
    """Return each model's file name, and the languages that it serves."""
    stem, suffix = ("bpe", "codes") if settings.has_merges else ("sentencepiece", "model")
    if settings.forms:
        names = {f"given.{lang}.{suffix}": lang for lang in settings.langs}
        names |= {vocabulary_name(lang): lang for lang, f in settings.forms.items() if f.restricted}
        return {name: (lang,) for name, lang in names.items()}
    if settings.joint:
        return {f"{stem}.{suffix}": settings.langs}
    return {f"{stem}.{lang}.{suffix}": (lang,) for lang in settings.langs}


def model_name(settings: Settings, lang: str) -> str:
    return next(name for name, langs in models(settings).items() if lang in langs)


def vocabulary_name(lang: str) -> str:
    """Name the file that lists, one a line, the subwords to which given codes are restricted."""
    return f"given.{lang}.vocab"


def read_codes(path: Path) -> tuple[str, list[list[str]]] | None:
    """Read the version line and the merges of subword-nmt or fastBPE; None for any other file."""
    try:
        lines = path.read_bytes().decode("utf-8-sig").rstrip("\r\n").split("\n")
    except UnicodeError:
        return None
    rows = [line.strip("\r ").split(" ") for line in lines]
    if all(len(row) == 3 and row[2].isdigit() for row in rows):  # fastBPE adds a count
        return "#version: 0.2", [row[:2] for row in rows]
    if any(len(row) != 2 for row in rows):
        return None
    if rows[0] in (["#version:", "0.1"], ["#version:", "0.2"]):
        return " ".join(rows[0]), rows[1:]
    # The first version has no such line, and ends a word with a symbol of its own.
    return ("#version: 0.1", rows) if any(row[1] == "</w>" for row in rows) else None


def merges_in(codes: Path) -> int:
    return max(0, codes.read_bytes().count(b"\n") - 1) if codes.exists() else 0


def load_splitter(kind: str, model: Path, known: Collection[str] | None = None) -> Splitter:
    """Load a subword model. With `known` symbols, BPE undoes merges that give any other."""
    if kind != "bpe":
        import sentencepiece

        pieces = sentencepiece.SentencePieceProcessor(model_proto=model.read_bytes())
        return lambda words: " ".join(pieces.encode(" ".join(words), out_type=str))
    from subword_nmt.apply_bpe import BPE

    if not (codes := read_codes(model)):
        raise UsageError(f"{model} is damaged")
    version, merges = codes
    # subword-nmt refuses a file with no merges. No word holds a tab.
    lines = [version, *map(" ".join, merges or [["\t", "\t"]])]
    bpe = BPE(io.StringIO("\n".join(lines)), vocab=known)
    split = functools.lru_cache(_CACHED_WORDS)(functools.partial(_segment_uncached, bpe))
    return lambda words: " ".join(map(split, words))


def joined(line: str, pieces: Pieces | None) -> list[str]:
    """Join subwords into words. They are BPE's, unless they are these `pieces`."""
    if pieces is not None:
        return pieces.join(line.split()).split()
    return (" ".join(line.split()) + " ").replace("@@ ", "").split()


def _segment_uncached(bpe: Any, word: str) -> str:
    """Split a word, and empty subword-nmt's cache, which would grow to hold the whole corpus."""
    split = " ".join(bpe.segment_tokens([word]))
    bpe.cache.clear()
    return split


def _split_block(splitter: Splitter, lines: list[str]) -> CountedBlock:
    return counted_block(splitter(line.split()) for line in lines)


def segment(
    tokenized: Path, learned: Path, pairs: int, job: PrepareJob, folder: Path
) -> dict[str, int]:
    """Write train.LANG in subwords, and dict.LANG.txt. Return each language's count of subwords."""
    settings = job.settings
    totals: dict[str, Counter[str]] = {lang: Counter() for lang in settings.langs}
    for lang in settings.langs:
        splitter = load_splitter(settings.subword, learned / model_name(settings, lang))
        work, name = functools.partial(_split_block, splitter), f"train.{lang}"
        with (
            job.task(f"applying subwords to {lang}", pairs) as show,
            open(folder / name, "wb") as output,
        ):
            for text, counts in mapped_blocks(work, tokenized / name, job.cores, show):
                output.write(text)
                totals[lang].update(counts)
    return write_dictionaries(totals, settings, folder)


def write_dictionaries(
    totals: dict[str, Counter[str]], settings: Settings, folder: Path
) -> dict[str, int]:
    """Write dict.LANG.txt, unseen symbols included. Return each language's count of subwords."""
    both = totals[settings.source_lang].copy()
    both.update(totals[settings.target_lang])
    for lang, counts in totals.items():
        binary.write_dictionary(folder / f"dict.{lang}.txt", both if settings.joint else counts)
    return {lang: counts.total() for lang, counts in totals.items()}

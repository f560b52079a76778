"""Words to subwords and back, by a model of subword-nmt or of sentencepiece."""

import functools
import io
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.settings import Settings
from fairseq_caps.corpora.steps import binary
from fairseq_caps.corpora.steps.blocks import mapped_blocks

_CACHED_WORDS = 200_000


def models(settings: Settings) -> dict[str, tuple[str, ...]]:
    """Each model's file name, and the languages that it serves."""
    stem, suffix = ("bpe", "codes") if settings.subword == "bpe" else ("sentencepiece", "model")
    if settings.joint:
        return {f"{stem}.{suffix}": settings.langs}
    return {f"{stem}.{lang}.{suffix}": (lang,) for lang in settings.langs}


def model_name(settings: Settings, lang: str) -> str:
    return next(name for name, langs in models(settings).items() if lang in langs)


def merges_in(codes: Path) -> int:
    return max(0, codes.read_bytes().count(b"\n") - 1) if codes.exists() else 0


class Splitter:
    """Words to subwords. With `known`, BPE undoes merges whose result is not among them."""

    def __init__(self, kind: str, model: Path, known: Collection[str] | None = None) -> None:
        self._bpe = self._pieces = None
        self._cache: dict[str, str] = {}
        if kind == "bpe":
            from subword_nmt.apply_bpe import BPE

            # subword-nmt refuses a file with no merges. No word holds a tab.
            codes = model.read_text(encoding="utf-8") + ("" if merges_in(model) else "\t \t\n")
            self._bpe = BPE(io.StringIO(codes), vocab=known)
        else:
            import sentencepiece

            self._pieces = sentencepiece.SentencePieceProcessor(model_proto=model.read_bytes())

    def __call__(self, words: list[str]) -> str:
        if self._pieces is not None:
            return " ".join(self._pieces.encode(" ".join(words), out_type=str))
        cached = self._cache.get
        return " ".join([cached(word) or self._split(word) for word in words])

    def _split(self, word: str) -> str:
        if len(self._cache) >= _CACHED_WORDS:  # the common words come back at once
            self._cache.clear()
        self._cache[word] = split = _segment_uncached(self._bpe, word)
        return split


def _segment_uncached(bpe: Any, word: str) -> str:
    """subword-nmt's own cache has no limit, and would come to hold every word of the corpus."""
    split = " ".join(bpe.segment_tokens([word]))
    bpe.cache.clear()
    return split


def to_words(kind: str, line: str) -> list[str]:
    if kind == "bpe":
        return (" ".join(line.split()) + " ").replace("@@ ", "").split()
    return "".join(line.split()).replace("\u2581", " ").split()


def segment(
    tokenized: Path, learned: Path, folder: Path, pairs: int, job: PrepareJob
) -> dict[str, int]:
    """Write train.LANG in subwords, and dict.LANG.txt. Returns the subwords of each language."""
    settings = job.settings
    totals: dict[str, Counter[str]] = {lang: Counter() for lang in settings.langs}
    for lang in settings.langs:
        splitter = Splitter(settings.subword, learned / model_name(settings, lang))
        work = functools.partial(_segment_lines, splitter)
        with (
            job.task(f"applying subwords to {lang}", pairs) as show,
            open(folder / f"train.{lang}", "wb") as output,
            mapped_blocks(work, tokenized / f"train.{lang}", job.cores, show) as results,
        ):
            for text, counts in results:
                output.write(text)
                totals[lang].update(counts)
    both = totals[settings.source_lang] + totals[settings.target_lang]
    for lang, counts in totals.items():
        binary.write_dictionary(folder / f"dict.{lang}.txt", both if settings.joint else counts)
    return {lang: counts.total() for lang, counts in totals.items()}


def _segment_lines(splitter: Splitter, lines: list[str]) -> tuple[bytes, Counter[str]]:
    text = "".join([f"{splitter(line.split())}\n" for line in lines])
    return text.encode(), Counter(text.split())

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
from fairseq_caps.corpora.steps.words import Words

Splitter = Callable[[list[str]], str]  # words to a line of subwords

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


def load_splitter(kind: str, model: Path, known: Collection[str] | None = None) -> Splitter:
    """With `known`, BPE undoes merges whose result is not among them."""
    if kind == "sentencepiece":
        import sentencepiece

        pieces = sentencepiece.SentencePieceProcessor(model_proto=model.read_bytes())
        return lambda words: " ".join(pieces.encode(" ".join(words), out_type=str))
    from subword_nmt.apply_bpe import BPE

    # subword-nmt refuses a file with no merges. No word holds a tab.
    codes = model.read_text(encoding="utf-8") + ("" if merges_in(model) else "\t \t\n")
    bpe = BPE(io.StringIO(codes), vocab=known)
    split = functools.lru_cache(_CACHED_WORDS)(functools.partial(_segment_uncached, bpe))
    return lambda words: " ".join(map(split, words))


def _segment_uncached(bpe: Any, word: str) -> str:
    """subword-nmt's own cache has no limit, and would come to hold every word of the corpus."""
    split = " ".join(bpe.segment_tokens([word]))
    bpe.cache.clear()
    return split


class Codec:
    """One language's way from raw text to the model's subwords, and back."""

    def __init__(self, folder: Path, lang: str, settings: Settings) -> None:
        self.words = Words(lang, settings)
        self._kind = settings.subword
        self._model = folder / "subwords" / model_name(settings, lang)
        self._dictionary = folder / "data-bin" / f"dict.{lang}.txt"

    @functools.cached_property
    def dictionary(self) -> binary.Dictionary:
        return binary.Dictionary(self._dictionary)

    @functools.cached_property
    def splitter(self) -> Splitter:
        return load_splitter(self._kind, self._model, self.dictionary.ids)

    def __getstate__(self) -> dict[str, Any]:
        """The splitter cannot be pickled, so a copy in another process loads its own."""
        return {name: value for name, value in vars(self).items() if name != "splitter"}

    def encode(self, line: str) -> str:
        return self.splitter(self.words.split(line))

    def decode(self, line: str) -> str:
        if self._kind == "bpe":
            text = (" ".join(line.split()) + " ").replace("@@ ", "")
        else:
            text = "".join(line.split()).replace("\u2581", " ")
        return self.words.join(text.split())


def _split_block(splitter: Splitter, lines: list[str]) -> CountedBlock:
    return counted_block(splitter(line.split()) for line in lines)


def segment(
    tokenized: Path, learned: Path, pairs: int, job: PrepareJob, folder: Path
) -> dict[str, int]:
    """Write train.LANG in subwords, and dict.LANG.txt. Returns the subwords of each language."""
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
    both = totals[settings.source_lang] + totals[settings.target_lang]
    for lang, counts in totals.items():
        binary.write_dictionary(folder / f"dict.{lang}.txt", both if settings.joint else counts)
    return {lang: counts.total() for lang, counts in totals.items()}

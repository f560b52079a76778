"""Subword models: learned from word counts, by subword-nmt or sentencepiece, and applied."""

import contextlib
import gc
import io
import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from fairseq_caps.corpora.merges import merges
from fairseq_caps.corpora.options import Settings
from fairseq_caps.corpora.words import is_chinese
from fairseq_caps.errors import UsageError

_CACHED_WORDS = 200_000


def models(settings: Settings) -> dict[str, tuple[str, ...]]:
    """Each model's file name, and the languages that it serves."""
    stem, suffix = ("bpe", "codes") if settings.subword == "bpe" else ("sentencepiece", "model")
    if settings.joint:
        return {f"{stem}.{suffix}": settings.langs}
    return {f"{stem}.{lang}.{suffix}": (lang,) for lang in settings.langs}


def model_name(settings: Settings, lang: str) -> str:
    return next(name for name, langs in models(settings).items() if lang in langs)


def learn(settings: Settings, counts: list[Path], model: Path) -> int:
    """Write `model` from files of "word count" lines. Returns its merges or pieces.

    It stops the garbage collector, so it wants a process of its own.
    """
    gc.disable()  # subword-nmt makes millions of objects, and no cycles
    with contextlib.ExitStack() as stack:
        opened = [stack.enter_context(open(path, encoding="utf-8")) for path in counts]
        lines = (line for file in opened for line in file)
        if settings.subword == "sentencepiece":
            chinese = any(map(is_chinese, models(settings)[model.name]))
            entries = (line.rstrip("\n").replace(" ", "\t") for line in lines)
            return _learn_pieces(entries, model, settings.vocab_size, chinese)

        # A line at a time, since the progress bar counts them.
        with open(model, "w", buffering=1, encoding="utf-8") as codes:
            codes.write("#version: 0.2\n")
            for first, second in itertools.islice(merges(lines), settings.vocab_size):
                codes.write(f"{first} {second}\n")
    return merges_in(model)


def merges_in(codes: Path) -> int:
    return max(0, codes.read_bytes().count(b"\n") - 1) if codes.exists() else 0


def _learn_pieces(entries: Iterator[str], model: Path, size: int, chinese: bool) -> int:
    import sentencepiece

    written = io.BytesIO()  # a model that sentencepiece writes itself holds its own path
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=entries,
            input_format="tsv",
            model_type="bpe",  # its unigram trainer takes 5 GB at a million pairs
            model_writer=written,
            vocab_size=min(size, 10_000_000),
            hard_vocab_limit=False,
            character_coverage=0.9995 if chinese else 1.0,
            normalization_rule_name="identity",
            num_threads=1,
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        if least := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
            raise UsageError(
                f"--vocab-size {size} is too small: the corpus's characters alone take {least[1]}"
            ) from None
        cause = " ".join(str(error).split())
        raise UsageError(f"sentencepiece could not learn {size} pieces: {cause}") from None
    model.write_bytes(written.getvalue())
    return len(sentencepiece.SentencePieceProcessor(model_proto=written.getvalue()))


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
        assert self._bpe is not None
        if len(self._cache) >= _CACHED_WORDS:  # the common words come back at once
            self._cache.clear()
        self._cache[word] = split = " ".join(self._bpe.segment_tokens([word]))
        self._bpe.cache.clear()
        return split


def to_words(kind: str, line: str) -> list[str]:
    if kind == "bpe":
        return (" ".join(line.split()) + " ").replace("@@ ", "").split()
    return "".join(line.split()).replace("\u2581", " ").split()

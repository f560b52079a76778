"""One language's way from raw text to the model's subwords, and back."""

import abc
import functools
from pathlib import Path
from typing import Any

from fairseq_caps.corpora.settings import Settings
from fairseq_caps.corpora.steps import binary, subwords
from fairseq_caps.corpora.steps.pieces import SPACE, Pieces
from fairseq_caps.corpora.steps.words import Words


class Codec(abc.ABC):
    def __init__(self, folder: Path, lang: str, settings: Settings) -> None:
        self._lang, self._settings = lang, settings
        self._model = folder / "subwords" / subwords.model_name(settings, lang)
        self._dictionary = folder / "data-bin" / f"dict.{lang}.txt"

    @staticmethod
    def of(folder: Path, lang: str, settings: Settings) -> "Codec":
        return (_RawCodec if settings.raw else _MosesCodec)(folder, lang, settings)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the splitter, which cannot be pickled. A copy loads its own."""
        return {name: value for name, value in vars(self).items() if name != "_splitter"}

    @functools.cached_property
    def dictionary(self) -> binary.Dictionary:
        return binary.Dictionary(self._dictionary)

    @abc.abstractmethod
    def encode(self, line: str) -> str: ...

    @abc.abstractmethod
    def decode(self, line: str) -> str: ...

    @abc.abstractmethod
    def words(self, line: str) -> list[str]:
        """Join subwords into words, without detokenising them."""

    @abc.abstractmethod
    def as_cleaned(self, line: str) -> str:
        """Return a raw line as cleaning would write it, if it were a training sentence."""

    def round_trip(self, line: str) -> str:
        """Take a line through subwords, the dictionary and back, as a perfect translation goes."""
        known, unknown = self.dictionary.ids, binary.SPECIALS[binary.UNK]
        symbols = self.encode(line).split()
        return self.decode(" ".join(symbol if symbol in known else unknown for symbol in symbols))


class _MosesCodec(Codec):
    @functools.cached_property
    def _words(self) -> Words:
        return Words(self._lang, self._settings)

    @functools.cached_property
    def _splitter(self) -> subwords.Splitter:
        return subwords.load_splitter(self._settings.subword, self._model, self.dictionary.ids)

    def encode(self, line: str) -> str:
        return self._splitter(self._words.split(line))

    def decode(self, line: str) -> str:
        return self._words.join(self.words(line))

    def words(self, line: str) -> list[str]:
        if self._settings.subword == "bpe":
            return (" ".join(line.split()) + " ").replace("@@ ", "").split()
        return "".join(line.split()).replace(SPACE, " ").split()

    def as_cleaned(self, line: str) -> str:
        return " ".join(self._words.split(line))


class _RawCodec(Codec):
    @functools.cached_property
    def _splitter(self) -> Pieces:
        return Pieces(self._model, lowercase=self._settings.lowercase)

    def encode(self, line: str) -> str:
        return " ".join(self._splitter.split(line))

    def decode(self, line: str) -> str:
        return self._splitter.join(line.split())

    def words(self, line: str) -> list[str]:
        return self.decode(line).split()

    def as_cleaned(self, line: str) -> str:
        return self.encode(line)

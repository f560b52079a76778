"""One language's way from raw text to the model's subwords, and back."""

import functools
from collections.abc import Collection
from pathlib import Path
from typing import Any

from fairseq_caps.corpora.settings import Settings
from fairseq_caps.corpora.steps import binary, subwords
from fairseq_caps.corpora.steps.pieces import SPACE, Pieces
from fairseq_caps.corpora.steps.words import GivenWords, Words


class Codec:
    """Raw text goes straight to pieces. With Moses, it goes to words and then to subwords."""

    def __init__(self, folder: Path, lang: str, settings: Settings) -> None:
        self._settings, self._form = settings, (settings.forms or {}).get(lang)
        self._is_raw = settings.raw and not self._form
        self._words = (
            GivenWords(self._form, pretokenized=lang in settings.pretokenized)
            if self._form
            else Words(lang, settings)
        )
        self._vocabulary = folder / "subwords" / subwords.vocabulary_name(lang)
        self._model = folder / "subwords" / subwords.model_name(settings, lang)
        self._dictionary = folder / "data-bin" / f"dict.{lang}.txt"

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the subword model, which cannot be pickled. A copy loads its own."""
        return {k: v for k, v in vars(self).items() if k not in ("_pieces", "_splitter")}

    @functools.cached_property
    def dictionary(self) -> binary.Dictionary:
        return binary.Dictionary(self._dictionary)

    @functools.cached_property
    def _pieces(self) -> Pieces:
        return Pieces(self._model, lowercase=self._settings.lowercase)

    @functools.cached_property
    def _splitter(self) -> subwords.Splitter:
        known: Collection[str] | None = None
        if not self._form:
            known = self.dictionary.ids
        elif self._form.restricted:
            known = set(self._vocabulary.read_text(encoding="utf-8").split())
        return subwords.load_splitter(self._settings.subword, self._model, known)

    def encode(self, line: str) -> str:
        if self._is_raw:
            return " ".join(self._pieces.split(line))
        return " ".join(self._splitter(self._words.split(line)).split())

    def decode(self, line: str) -> str:
        if self._is_raw:
            return self._pieces.join(line.split())
        return self._words.join(self.words(line))

    def words(self, line: str) -> list[str]:
        """Join subwords into words, without detokenising them."""
        if self._settings.has_merges:
            return subwords.joined(line, None)
        if self._settings.raw or self._form:
            return subwords.joined(line, self._pieces)
        return "".join(line.split()).replace(SPACE, " ").split()

    def as_cleaned(self, line: str) -> str:
        """Return a raw line as cleaning would write it, if it were a training sentence."""
        if self._form:
            return self._as_binarized(line)
        return self.encode(line) if self._is_raw else " ".join(self._words.split(line))

    def round_trip(self, line: str) -> str:
        """Take a line through subwords, the dictionary and back, as a perfect translation goes."""
        return self.decode(self._as_binarized(line))

    def _as_binarized(self, line: str) -> str:
        known, unknown = self.dictionary.ids, binary.SPECIALS[binary.UNK]
        symbols = self.encode(line).split()
        return " ".join(symbol if symbol in known else unknown for symbol in symbols)

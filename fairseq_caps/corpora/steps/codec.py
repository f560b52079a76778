"""One language's way from raw text to the model's subwords, and back."""

import functools
from pathlib import Path

from fairseq_caps.corpora.settings import Settings
from fairseq_caps.corpora.steps import binary, subwords
from fairseq_caps.corpora.steps.words import Words


class Codec:
    def __init__(self, folder: Path, lang: str, settings: Settings) -> None:
        self.words = Words(lang, settings)
        self._kind = settings.subword
        self._model = folder / "subwords" / subwords.model_name(settings, lang)
        self._dictionary = folder / "data-bin" / f"dict.{lang}.txt"

    @functools.cached_property
    def dictionary(self) -> binary.Dictionary:
        return binary.Dictionary(self._dictionary)

    @functools.cached_property
    def splitter(self) -> subwords.Splitter:
        return subwords.Splitter(self._kind, self._model, self.dictionary.ids)

    def encode(self, line: str) -> str:
        return self.splitter(self.words.split(line))

    def decode(self, line: str) -> str:
        return self.words.join(subwords.to_words(self._kind, line))

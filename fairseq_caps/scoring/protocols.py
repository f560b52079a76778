"""How text becomes the tokens that BLEU counts, and how a score says so."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from fairseq_caps.errors import OptionError
from fairseq_caps.scoring import languages, options
from fairseq_caps.scoring.results import Notice, advise

_HYPHEN = re.compile(r"(\S)-(\S)")


@dataclass(frozen=True)
class Protocol:
    """Bad values raise an OptionError. Its option is `compare`'s flag; its reason names no flag."""

    name: str = "sacrebleu"
    lowercase: bool = False
    tokenize: str | None = None
    target_lang: str | None = None
    ref_length: str = "closest"

    def __post_init__(self) -> None:
        options.check_choice("--protocol", self.name, options.PROTOCOLS)
        options.check_choice("--ref-length", self.ref_length, options.REF_LENGTHS)
        if self.tokenize is not None:
            options.check_choice("--tokenize", self.tokenize, options.TOKENIZERS)
            if self.uses_moses:
                reason = f"protocol {self.name} tokenises with Moses; drop this option"
                raise OptionError("--tokenize", self.tokenize, reason)
        if self.ref_length != "closest" and self.name != "nist":
            raise OptionError("--ref-length", self.ref_length, "needs protocol nist")

    @property
    def uses_moses(self) -> bool:
        return self.name in ("tokenized", "compound-split")

    @property
    def uncased(self) -> bool:
        return self.lowercase or self.name == "nist"

    def for_references(
        self, references: Sequence[str], language_hint: str | None
    ) -> tuple["Protocol", list[Notice]]:
        """Fill in the tokeniser or the language, where the user has left them to the text."""
        chinese = languages.script(references) == "chinese"
        language = re.split("[-_]", (self.target_lang or language_hint or "").lower())[0]  # de-DE
        notices: list[Notice] = []
        if self.uses_moses:
            usual = "de" if self.name == "compound-split" else "en"
            filled = dataclasses.replace(self, target_lang=language or usual)
            notices += self._check_moses_language(language, usual)
        else:
            usual = "zh" if chinese or (language == "zh" and self.target_lang) else "13a"
            filled = dataclasses.replace(self, tokenize=self.tokenize or usual, target_lang=None)
        can_split = filled.tokenize in ("char", "zh" if chinese else "ja-mecab")
        if not can_split and languages.is_unsegmented(references):
            finding = (
                "the references have no spaces between words, so this BLEU counts whole phrases "
                "as words"
            )
            protocol = "--protocol sacrebleu " if self.uses_moses else ""
            tokenize = "zh" if chinese else "char (or ja-mecab)"
            notices.append(advise("tokenizer", finding, f"use {protocol}--tokenize {tokenize}"))
        return filled, notices

    def _check_moses_language(self, language: str, usual: str) -> Iterator[Notice]:
        from sacremoses.corpus import NonbreakingPrefixes

        if not language:
            finding = f"the target language is not known, so Moses's rules for {usual!r} are used"
            yield advise("language", finding, "name it with --target-lang")
        elif not re.fullmatch("[a-z]{2,3}", language):
            raise OptionError("--target-lang", self.target_lang, "give a code such as de or en")
        elif language not in NonbreakingPrefixes().available_langs.values():
            finding = f"Moses has no list of abbreviations for {language!r}, so English's is used"
            yield advise("language", finding, "--target-lang takes codes such as de")

    def moses_tokenizer(self) -> Callable[[str], str]:
        from sacremoses import MosesPunctNormalizer, MosesTokenizer

        normalizer = MosesPunctNormalizer(lang=self.target_lang)
        moses = MosesTokenizer(lang=self.target_lang)

        def tokenize(text: str) -> str:
            text = normalizer.normalize(text.lower() if self.lowercase else text)
            text = moses.tokenize(text, escape=False, return_str=True)
            if self.name == "compound-split":
                text = _HYPHEN.sub(r"\1 ##AT##-##AT## \2", text)
            return text

        return tokenize

    def describe(self) -> str:
        parts = ["case-insensitive" if self.uncased else "cased"]
        if self.uses_moses:
            parts.append(f"Moses tokens for {self.target_lang}")
        else:
            parts.append(f"tokeniser {self.tokenize}")
        if self.name == "compound-split":
            parts.append("split at hyphens")
        if self.name == "nist":
            parts.append(f"{self.ref_length} reference length")
        return ", ".join(parts)

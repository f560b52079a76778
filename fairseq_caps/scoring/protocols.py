"""How text becomes the tokens that BLEU counts, and how a score says so."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import sacrebleu

from fairseq_caps.errors import OptionError, UsageError
from fairseq_caps.scoring import options
from fairseq_caps.scoring.results import Notice
from fairseq_caps.text import languages, scripts

_HYPHEN = re.compile(r"(\S)-(\S)")


@functools.cache
def _sacrebleu_tokenizer(name: str) -> Callable[[str], str] | None:
    """Return the tokeniser, or None if it needs a package that is not installed."""
    try:
        return sacrebleu.BLEU(tokenize=name).tokenizer
    except (ImportError, RuntimeError):
        return None


def _install_command(mecab: str) -> str:
    return f"pip install 'sacrebleu[{mecab[:2]}]'"


class UnsplitError(UsageError):
    """The user named no tokeniser, and the default one cannot find the references' words."""

    def __init__(self, fitting: str, needs_protocol: bool) -> None:
        super().__init__(fitting, needs_protocol)
        self.fitting, self.needs_protocol = fitting, needs_protocol

    def advice(self, tokenize: str, protocol: str = "--protocol sacrebleu ") -> str:
        """Name a tokeniser that would do. The arguments spell the options as flags or as keys."""
        start = f"use {protocol}" if self.needs_protocol else "use "
        if _sacrebleu_tokenizer(self.fitting):
            return start + tokenize.format(self.fitting)
        install = _install_command(self.fitting)
        return f"{start}{tokenize.format('char')}, or {install} for {self.fitting}"

    def explain(self, *spellings: str) -> str:
        cause = "the references are written without spaces, and BLEU's tokeniser cannot split them"
        if self.fitting == "ko-mecab":
            cause = "the references are Korean, and its usual tokeniser is not installed"
        return f"{cause}; {self.advice(*spellings)}"

    def __str__(self) -> str:
        return self.explain("--tokenize {}")


@dataclass(frozen=True)
class Protocol:
    """How text is cased and tokenised before it is scored.

    Bad values raise an OptionError. Its option is `compare`'s flag; its reason names no flag.
    """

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
        if self.uses_moses:
            language = languages.of(self.target_lang or language_hint or "")
            if not language and self.name == "tokenized":
                raise UsageError(
                    "protocol tokenized needs the language; name it with --target-lang"
                )
            filled = dataclasses.replace(self, target_lang=language or "de")
            notices = list(self._check_moses_language(language))
        else:
            tokenize, notices = self.tokenize or self._default_tokenizer(references), []
            filled = dataclasses.replace(self, tokenize=tokenize, target_lang=None)
        if scripts.is_unsegmented(references):
            notices += self._check_splitting(filled, references)
        return filled, notices

    def _default_tokenizer(self, references: Sequence[str]) -> str:
        """Choose sacrebleu's tokeniser for the language, as its script or its code tells it."""
        script, language = scripts.script(references), languages.of(self.target_lang or "")
        if script == "japanese" and scripts.is_unsegmented(references):
            language = "ja"
        elif scripts.is_korean(references):
            language = "ko"
        if language not in ("ja", "ko"):
            return "zh" if script == "chinese" or language == "zh" else "13a"
        if not _sacrebleu_tokenizer(mecab := f"{language}-mecab"):
            raise UnsplitError(mecab, needs_protocol=False)
        return mecab

    def _check_splitting(self, filled: "Protocol", references: Sequence[str]) -> list[Notice]:
        """Check that the tokeniser finds words, or even a perfect translation would score zero."""
        if not scripts.is_unsegmented(list(map(filled.tokenizer(), scripts.sample(references)))):
            return []
        fitting = {"chinese": "zh", "japanese": "ja-mecab"}.get(scripts.script(references), "char")
        error = UnsplitError(fitting, needs_protocol=self.uses_moses)
        if not self.tokenize:
            raise error
        finding = (
            "the references have no spaces between words, so this BLEU counts whole phrases "
            "as words"
        )
        return [Notice.with_advice("tokenizer", finding, error.advice("--tokenize {}"))]

    def _check_moses_language(self, language: str) -> Iterator[Notice]:
        from sacremoses.corpus import NonbreakingPrefixes

        if not language:
            finding = "the target language is not known, so Moses's rules for 'de' are used"
            yield Notice.with_advice("language", finding, "name it with --target-lang")
        elif not re.fullmatch("[a-z]{2,3}", language):
            raise OptionError("--target-lang", self.target_lang, "give a code such as de or en")
        elif language not in NonbreakingPrefixes().available_langs.values():
            finding = f"Moses has no list of abbreviations for {language!r}, so English's is used"
            yield Notice.with_advice("language", finding, "--target-lang takes codes such as de")

    def tokenizer(self) -> Callable[[str], str]:
        """Return the tokeniser of a protocol that `for_references` has filled in."""
        if self.uses_moses:
            return self._moses_tokenizer()
        name = str(self.tokenize)
        if not (tokenizer := _sacrebleu_tokenizer(name)):
            raise OptionError("--tokenize", name, f"needs more packages: {_install_command(name)}")
        return tokenizer

    def _moses_tokenizer(self) -> Callable[[str], str]:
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

"""How text becomes the tokens that BLEU counts, and how a score says so."""

import dataclasses
import importlib.metadata
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sacrebleu.metrics import BLEU, CHRF

from fairseq_caps.errors import UsageError
from fairseq_caps.scoring import languages, options
from fairseq_caps.scoring.results import Notice

_HYPHEN = re.compile(r"(\S)-(\S)")


def _moses_languages() -> set[str]:
    from sacremoses.corpus import NonbreakingPrefixes

    return set(NonbreakingPrefixes().available_langs.values())


@dataclass(frozen=True)
class Protocol:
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
            if self.moses:
                raise UsageError(f"--protocol {self.name} tokenises with Moses; drop --tokenize")
        if self.ref_length != "closest" and self.name != "nist":
            raise UsageError(f"--ref-length {self.ref_length} needs --protocol nist")

    @property
    def moses(self) -> bool:
        return self.name in ("tokenized", "compound-split")

    @property
    def uncased(self) -> bool:
        return self.lowercase or self.name == "nist"

    def settled(
        self, references: Sequence[str], language_hint: str | None
    ) -> tuple["Protocol", list[Notice]]:
        """Fill in the tokeniser or the language, where the user has left them to the text."""
        script = languages.script(references)
        given = self.target_lang or language_hint or ""
        language = re.split("[-_]", given.lower())[0]  # de-DE, zh_CN
        notices = []
        if self.moses:
            if not language:
                language = "de" if self.name == "compound-split" else "en"
                message = (
                    f"the target language is not known, so Moses's rules for {language!r} are "
                    "used; name it with --target-lang"
                )
                notices.append(Notice(code="language", message=message))
            elif not re.fullmatch("[a-z]{2,3}", language):
                raise UsageError(f"--target-lang {given}: give a code such as de or en")
            elif language not in _moses_languages():
                message = (
                    f"Moses has no list of abbreviations for {language!r}, so English's is used; "
                    "--target-lang takes codes such as de"
                )
                notices.append(Notice(code="language", message=message))
            settled = dataclasses.replace(self, target_lang=language)
        else:
            chinese = script == "chinese" or (language == "zh" and bool(self.target_lang))
            tokenize = self.tokenize or ("zh" if chinese else "13a")
            settled = dataclasses.replace(self, tokenize=tokenize, target_lang=None)
        splits = ("char", "zh") if script == "chinese" else ("char", "ja-mecab")
        if settled.tokenize not in splits and languages.is_unsegmented(references):
            flag = "--tokenize zh" if script == "chinese" else "--tokenize char (or ja-mecab)"
            message = (
                "the references have no spaces between words, so this BLEU counts whole phrases "
                f"as words; use {'--protocol sacrebleu ' if self.moses else ''}{flag}"
            )
            notices.append(Notice(code="tokenizer", message=message))
        return settled, notices

    def metrics(self) -> tuple[BLEU, CHRF]:
        try:
            bleu = BLEU(lowercase=self.uncased, tokenize="none" if self.moses else self.tokenize)
        except (ImportError, RuntimeError):
            extra = str(self.tokenize)[:2]
            raise UsageError(
                f"--tokenize {self.tokenize} needs more packages: pip install 'sacrebleu[{extra}]'"
            ) from None
        return bleu, CHRF(lowercase=self.uncased)

    def tokenizer(self, bleu: BLEU) -> Callable[[str], str]:
        """The steps before BLEU. chrF ignores spaces, and takes the plain text."""
        if not self.moses:
            return bleu._preprocess_segment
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

    def signatures(self, references: Sequence[Sequence[str]]) -> tuple[str, str]:
        """sacrebleu's, for BLEU and chrF, with whatever we do that it would not."""
        counts = set(map(len, references))
        bleu, chrf = self.metrics()
        bleu.num_refs = chrf.num_refs = min(counts) if len(counts) == 1 else -1
        signature = bleu.get_signature()
        if self.moses:
            split = "-compound-split" if self.name == "compound-split" else ""
            signature.update("tok", f"moses-{self.target_lang}{split}")
            signature.update("sacremoses", importlib.metadata.version("sacremoses"))
        if self.ref_length != "closest":
            signature.update("reflen", self.ref_length)
        return signature.format(), chrf.get_signature().format()

    def describe(self) -> str:
        parts = ["case-insensitive" if self.uncased else "cased"]
        if self.moses:
            parts.append(f"Moses tokens for {self.target_lang}")
        else:
            parts.append(f"tokeniser {self.tokenize}")
        if self.name == "compound-split":
            parts.append("split at hyphens")
        if self.name == "nist":
            parts.append(f"{self.ref_length} reference length")
        return ", ".join(parts)

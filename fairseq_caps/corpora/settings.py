"""The settings that, with the inputs, decide a prepared folder's content. Its manifest has them."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from fairseq_caps.errors import UsageError
from fairseq_caps.validation import Count, Options, expecting

# The newest version of how text is read and split. A folder keeps the version that made it.
# Version 1 takes a language code by its spelling, and leaves Moses' faults as they are.
PREPROCESSING_VERSION = 2
OWN_MODEL = "own"  # as `subword`, the user's --subword-model


def option(default: Any, description: str, metavar: str | None = None) -> Any:
    """Declare a field that is also a flag of `fairseq-caps prepare`, with its text for --help."""
    return Field(default, description=description, title=metavar)


def _without_hyphens(lang: str) -> str:
    """Respell a code so that fairseq can read it back from names such as train.en-de.en.bin."""
    return lang.replace("-", "_")


def _chosen_languages(value: Any, info: ValidationInfo) -> tuple[Any, ...]:
    langs = info.data.get("source_lang"), info.data.get("target_lang")
    if type(value) is bool:
        return langs if value else ()
    chosen = value.split(",") if isinstance(value, str) else value
    if isinstance(chosen, list | tuple):
        chosen = [_without_hyphens(str(lang)) for lang in chosen]
    if not isinstance(chosen, list) or any(lang not in langs for lang in chosen):
        raise ValueError(f"expected {langs[0]}, {langs[1]} or both")
    return tuple(lang for lang in langs if lang in chosen)


def _column_numbers(value: Any) -> tuple[Any, ...]:
    columns = list(map(int, value.split(","))) if isinstance(value, str) else value
    if not isinstance(columns, list | tuple) or any(columns.count(n) > 1 for n in columns):
        raise ValueError
    return tuple(columns)


def _ratio(ratio: float) -> float:
    if not (ratio == 0 or 1 <= ratio < math.inf):
        raise ValueError("expected a number of 1 or more, or 0 for no limit")
    return ratio


_Language = Annotated[
    str,
    Field(pattern="^[A-Za-z0-9_]+(-[A-Za-z0-9]+)*$"),
    AfterValidator(_without_hyphens),
    expecting("a code such as en, kor, pt-BR or zho_Hans"),
]
_Languages = Annotated[tuple[str, ...], BeforeValidator(_chosen_languages)]
_Subword = Annotated[
    Literal["bpe", "sentencepiece", "unigram", "own"],
    expecting("unigram or bpe, or with --moses bpe or sentencepiece"),
]
_Columns = Annotated[
    tuple[Count, ...],
    Field(min_length=2),
    BeforeValidator(_column_numbers),
    expecting("the source's column, then the target's, from 1: such as 2,1"),
]


class Form(Options):
    """How one language's text was made in the user's own data-bin, and so how the sets must be."""

    moses: str | None  # the language whose rules tokenised it, or None if it is not tokenised
    normalized: bool  # by Moses' normalize-punctuation.perl
    escaped: bool  # as &apos;
    hyphen: str | None  # the token for a hyphen that was split off, such as @-@
    lowercase: Literal["no", "first", "last"]  # before or after tokenising
    restricted: bool  # to a vocabulary, as by `subword-nmt apply-bpe --vocabulary`

    def describe(self) -> str:
        parts = {
            "not tokenised": not self.moses,
            f"tokenised as {self.moses}": self.moses,
            "punctuation normalised": self.normalized,
            "escaped": self.escaped,
            f"hyphens as {self.hyphen}": self.hyphen,
            "lower-cased" + " first" * (self.lowercase == "first"): self.lowercase != "no",
            "subwords restricted to a vocabulary": self.restricted,
        }
        return ", ".join(text for text, holds in parts.items() if holds)


class Settings(Options):
    source_lang: _Language = option(..., "the source files' suffix, such as en", "LANG")
    target_lang: _Language = option(..., "the target files' suffix", "LANG")
    pretokenized: _Languages = option((), "these languages, or both, are tokenised already", "LANG")
    pretokenized_train: _Languages = option(
        (), "likewise, but only in the training text; Moses tokenises the sets to match", "LANG"
    )
    lowercase: bool = option(False, "lower-case the text; references stay as they are")
    lowercase_first: bool = False  # before tokenising
    max_words: Count = option(
        250, "drop training pairs with a longer side; with --raw, in pieces and by default 250", "N"
    )
    max_ratio: Annotated[float, AfterValidator(_ratio)] = option(
        9.0, "drop training pairs with one side this many times longer; 0 for no limit", "X"
    )
    subword: _Subword = option(
        "bpe",
        "on raw text, unigram (the default) or bpe; with Moses, subword-nmt's bpe (the default) or "
        "sentencepiece's",
        "{bpe,sentencepiece,unigram}",
    )
    vocab: Annotated[Literal["joint", "separate"], expecting("joint or separate")] = option(
        "joint", "one vocabulary for both languages, or one each", "{joint,separate}"
    )
    vocab_size: Count = option(10_000, "merges for BPE, pieces for sentencepiece", "N")
    encoding: str | None = option(
        None, "for languages or files not in UTF-8, as in zh=gb18030,dev.en=cp1252", "LANG=NAME"
    )
    columns: _Columns | None = option(
        None, "in a table, the source's column, then the references' (default: 1,2)", "N,N"
    )
    raw: bool = option(
        False,
        "use sentencepiece alone, which changes no text (the default, but for WMT14 and NIST)",
    )
    rules: Literal[1, 2] = 2  # the stored name of `preprocessing_version`
    forms: dict[str, Form] | None = None  # by language, with --data-bin

    @model_validator(mode="after")
    def _check_together(self) -> "Settings":
        if (lang := self.source_lang).lower() == self.target_lang.lower():
            raise UsageError(f"--source-lang and --target-lang are both {lang}; they must differ")
        if both := set(self.pretokenized) & set(self.pretokenized_train):
            raise UsageError(
                f"{min(both)} is given to both --pretokenized and --pretokenized-train"
            )
        if self.raw and self.pretokenized_train:
            raise UsageError(
                "--raw tokenises nothing, so raw sets could not match --pretokenized-train; "
                "give one or the other"
            )
        if not (self.raw or self.forms) and self.subword not in ("bpe", "sentencepiece"):
            raise UsageError(f"--subword {self.subword} needs --raw, and cannot go with Moses")
        return self

    @property
    def preprocessing_version(self) -> int:
        return self.rules

    @property
    def langs(self) -> tuple[str, str]:
        return self.source_lang, self.target_lang

    @property
    def joint(self) -> bool:
        return self.vocab == "joint"

    @property
    def has_merges(self) -> bool:
        """Tell whether the subwords are subword-nmt's, and not sentencepiece's."""
        return self.subword == "bpe" and (bool(self.forms) or not self.raw)

    @property
    def counts_pieces(self) -> bool:
        """Tell whether cleaning measures a sentence in subwords, and not in words."""
        return self.raw or bool(self.forms)

    @classmethod
    def taken_from(cls, values: Mapping[str, Any]) -> "Settings":
        """Read every field from `values` with no defaults, so a lost one is never made up."""
        values = {"forms": None, **values}  # older records have none
        return cls(**{name: values[name] for name in cls.model_fields})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")

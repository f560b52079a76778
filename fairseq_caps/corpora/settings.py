"""All that decides a prepared folder's content, besides the inputs. The manifest stores it."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from fairseq_caps.errors import UsageError
from fairseq_caps.validation import Count, Options, expecting

# How text is read and split. A folder keeps the rules that it was made by, whatever comes later:
# 1 takes a language code by its spelling, and leaves Moses' faults as they are.
RULES = 2
OWN_MODEL = "own"  # as `subword`, the user's --subword-model


def _without_hyphens(lang: str) -> str:
    """fairseq reads a code back from names such as train.en-de.en.bin."""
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
    if not isinstance(columns, list | tuple) or any(columns.count(one) > 1 for one in columns):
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
_Columns = Annotated[
    tuple[Count, ...],
    Field(min_length=2),
    BeforeValidator(_column_numbers),
    expecting("the source's column, then the target's, from 1: such as 2,1"),
]


class Settings(Options):
    source_lang: _Language
    target_lang: _Language
    pretokenized: _Languages = ()
    pretokenized_train: _Languages = ()  # their validation and test sets are raw
    lowercase: bool = False
    lowercase_first: bool = False  # before tokenising
    max_words: Count = 250
    max_ratio: Annotated[float, AfterValidator(_ratio)] = 9.0
    subword: Annotated[
        Literal["bpe", "sentencepiece", "unigram", "own"],
        expecting("unigram or bpe, or with --moses bpe or sentencepiece"),
    ] = "bpe"
    vocab: Annotated[Literal["joint", "separate"], expecting("joint or separate")] = "joint"
    vocab_size: Count = 10_000
    encoding: str | None = None
    columns: _Columns | None = None
    raw: bool = False
    rules: Literal[1, 2] = 2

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
        if not self.raw and self.subword not in ("bpe", "sentencepiece"):
            raise UsageError(f"--subword {self.subword} needs --raw, and cannot go with Moses")
        return self

    @property
    def langs(self) -> tuple[str, str]:
        return self.source_lang, self.target_lang

    @property
    def joint(self) -> bool:
        return self.vocab == "joint"

    @property
    def has_merges(self) -> bool:
        """Whether the subwords are subword-nmt's, and not sentencepiece's."""
        return self.subword == "bpe" and not self.raw

    @property
    def unit(self) -> str:
        """What lengths are counted in."""
        return "pieces" if self.raw else "words"

    @classmethod
    def taken_from(cls, values: Mapping[str, Any]) -> "Settings":
        """No default applies, so what a manifest lacks is never made up."""
        return cls(**{name: values[name] for name in cls.model_fields})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")

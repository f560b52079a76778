"""All that decides a prepared folder's content, besides the inputs. The manifest stores it."""

import dataclasses
from collections.abc import Mapping
from typing import Any


@dataclasses.dataclass(frozen=True)
class Settings:
    source_lang: str
    target_lang: str
    pretokenized: tuple[str, ...]  # languages
    pretokenized_train: tuple[str, ...]  # likewise, but their sets are raw
    lowercase: bool
    lowercase_first: bool  # before tokenising
    max_words: int
    max_ratio: float
    subword: str
    vocab: str
    vocab_size: int
    encoding: str | None
    columns: tuple[int, ...] | None

    @property
    def langs(self) -> tuple[str, str]:
        return self.source_lang, self.target_lang

    @property
    def joint(self) -> bool:
        return self.vocab == "joint"

    def to_json(self) -> dict[str, Any]:
        items = dataclasses.asdict(self).items()
        return {name: list(value) if type(value) is tuple else value for name, value in items}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Settings":
        values: list[Any] = [stored[field.name] for field in dataclasses.fields(cls)]
        return cls(*(tuple(value) if type(value) is list else value for value in values))


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def without_region(lang: str) -> str:
    return lang.lower().partition("_")[0]


def is_chinese(lang: str) -> bool:
    return without_region(lang) in ("zh", "zho", "cmn", "chi", "cn")

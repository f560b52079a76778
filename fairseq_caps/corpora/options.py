"""The options of `prepare`, checked and completed without touching data or network."""

import dataclasses
import difflib
import glob
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from fairseq_caps.errors import UsageError

SUBWORDS = ("bpe", "sentencepiece")
VOCABS = ("joint", "separate")

_COMMON: dict[str, Any] = {
    "subword": "bpe",
    "vocab": "joint",
    "vocab_size": 10_000,
    "lowercase": False,
    "max_words": 250,
    "max_ratio": 9.0,
    "workers": None,
    "overwrite": False,
    "quiet": False,
}
_OWN_FILES: dict[str, Any] = {
    "train": None,
    "valid": None,
    "test": None,
    "pretokenized": False,
    "pretokenized_train": False,
    "encoding": None,
    "columns": None,
}
# Each corpus takes exactly the options that have a default here.
DEFAULTS: dict[str, dict[str, Any]] = {
    "wmt14-en-de": {**_COMMON, "data_dir": None, "vocab_size": 32_000, "max_words": 80},
    "nist-zh-en": {
        **_COMMON,
        **_OWN_FILES,
        "data_dir": None,
        "vocab": "separate",
        "vocab_size": 32_000,
        "lowercase": True,
        "max_words": 80,
    },
    "multi30k": {**_COMMON, "data_dir": None},
    "custom": {**_COMMON, **_OWN_FILES, "source_lang": None, "target_lang": None},
}
# The languages, then the validation set and the test sets.
_KNOWN = {
    "wmt14-en-de": (("en", "de"), ("newstest2013", "newstest2014")),
    "nist-zh-en": (("zh", "en"), ("mt02", "mt03", "mt04", "mt05", "mt06", "mt08")),
    "multi30k": (("en", "de"), ("val", "test2016", "test2017", "mscoco")),
}
_NAMED = re.compile(r"([\w.-]+)=(.+)", re.S)


@dataclass(frozen=True)
class Settings:
    """All that decides the output, besides the inputs. It is stored in the manifest."""

    source_lang: str
    target_lang: str
    pretokenized: tuple[str, ...]  # languages
    pretokenized_train: tuple[str, ...]  # likewise, but their sets are raw
    lowercase: bool
    lowercase_first: bool  # before tokenising, as Multi30k's own tokenised files were made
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
        values: dict[str, Any] = {
            field.name: stored[field.name] for field in dataclasses.fields(cls)
        }
        values.update({name: tuple(value) for name, value in values.items() if type(value) is list})
        return cls(**values)


@dataclass(frozen=True)
class Plan:
    corpus: str
    settings: Settings
    valid: str
    tests: tuple[str, ...]  # of NIST's, those that are not found are left out later
    train: tuple[Path, ...]  # the user's prefixes or tab-separated files
    places: dict[str, Path]  # the same, for validation and test sets by name
    data_dir: Path | None
    workers: int | None
    overwrite: bool
    quiet: bool


def resolve(corpus: str, **options: Any) -> Plan:
    """Check `prepare`'s arguments and fill in the corpus's defaults. None means the default."""
    if not isinstance(corpus, str) or corpus not in DEFAULTS:
        raise UsageError(f"unknown corpus {corpus!r}; choose from {', '.join(DEFAULTS)}")
    options = {name: value for name, value in options.items() if value is not None}
    for name in options:
        if name not in DEFAULTS[corpus]:
            close = difflib.get_close_matches(name, DEFAULTS[corpus], 1, 0.8)
            hint = f"did you mean {close[0]}?" if close else f"it has {', '.join(DEFAULTS[corpus])}"
            raise UsageError(f"the corpus {corpus} has no option {name}; {hint}")
    given = {**DEFAULTS[corpus], **options}

    if corpus == "custom":
        if lacking := [n for n in ("source_lang", "target_lang", "train", "valid") if not given[n]]:
            raise UsageError(f"a custom corpus needs {', '.join(map(flag, lacking))}")
        langs = _language(given, "source_lang"), _language(given, "target_lang")
        if langs[0].lower() == langs[1].lower():
            raise UsageError(
                f"--source-lang and --target-lang are both {langs[0]}; they must differ"
            )
        names: tuple[str, ...] = ()
    else:
        langs, names = _KNOWN[corpus]
    valid, tests, places = _sets(given, langs, names)
    lowercase = _switch(given, "lowercase")
    if not isinstance(given.get("encoding"), str | None):
        _refuse(given, "encoding", "the name of an encoding")
    if not isinstance(data_dir := given.get("data_dir"), str | os.PathLike | None):
        _refuse(given, "data_dir", "a folder")
    settings = Settings(
        source_lang=langs[0],
        target_lang=langs[1],
        pretokenized=_languages(given, "pretokenized", langs),
        pretokenized_train=_languages(given, "pretokenized_train", langs),
        lowercase=lowercase,
        lowercase_first=lowercase and corpus == "multi30k",
        max_words=_count(given, "max_words"),
        max_ratio=_ratio(given),
        subword=_choice(given, "subword", SUBWORDS),
        vocab=_choice(given, "vocab", VOCABS),
        vocab_size=_count(given, "vocab_size"),
        encoding=given.get("encoding"),
        columns=_columns(given),
    )
    if both := set(settings.pretokenized) & set(settings.pretokenized_train):
        raise UsageError(f"{min(both)} is given to both --pretokenized and --pretokenized-train")
    return Plan(
        corpus=corpus,
        settings=settings,
        valid=valid,
        tests=tests,
        train=tuple(Path(item).expanduser() for item in _items(given, "train")),
        places=places,
        data_dir=Path(data_dir) if data_dir else None,
        workers=None if given["workers"] is None else _count(given, "workers"),
        overwrite=_switch(given, "overwrite"),
        quiet=_switch(given, "quiet"),
    )


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _refuse(given: Mapping[str, Any], name: str, wanted: str) -> NoReturn:
    raise UsageError(f"{flag(name)} {given[name]!r}: expected {wanted}")


def _switch(given: Mapping[str, Any], name: str) -> bool:
    if type(given[name]) is not bool:
        _refuse(given, name, "true or false")
    return given[name]


def _count(given: Mapping[str, Any], name: str) -> int:
    if type(given[name]) is not int or given[name] < 1:
        _refuse(given, name, "a whole number of 1 or more")
    return given[name]


def _choice(given: Mapping[str, Any], name: str, choices: tuple[str, ...]) -> str:
    if given[name] not in choices:
        _refuse(given, name, " or ".join(choices))
    return given[name]


def _ratio(given: Mapping[str, Any]) -> float:
    ratio = given["max_ratio"]
    if type(ratio) not in (int, float) or not (ratio == 0 or 1 <= ratio < math.inf):
        _refuse(given, "max_ratio", "a number of 1 or more, or 0 for no limit")
    return float(ratio)


def _language(given: Mapping[str, Any], name: str) -> str:
    # fairseq reads the languages back from names such as train.en-de.en.bin.
    if not isinstance(given[name], str) or not re.fullmatch(r"\w+", given[name], re.A):
        _refuse(given, name, "a code of letters, digits and _, such as en or zh_CN")
    return given[name]


def _languages(given: Mapping[str, Any], name: str, langs: tuple[str, str]) -> tuple[str, ...]:
    value = given.get(name, False)
    if type(value) is bool:
        return langs if value else ()
    chosen = value.split(",") if isinstance(value, str) else value
    if not isinstance(chosen, list | tuple) or any(lang not in langs for lang in chosen):
        _refuse(given, name, f"{langs[0]}, {langs[1]} or both")
    return tuple(lang for lang in langs if lang in chosen)


def _columns(given: Mapping[str, Any]) -> tuple[int, ...] | None:
    value = given.get("columns")
    if value is None:
        return None
    if isinstance(value, str) and re.fullmatch(r"\d{1,4}(,\d{1,4})*", value, re.A):
        value = [int(number) for number in value.split(",")]
    if not (
        isinstance(value, list | tuple)
        and all(type(number) is int and number > 0 for number in value)
        and len(set(value)) == len(value) > 1
    ):
        _refuse(given, "columns", "the source's column, then the target's, from 1: such as 2,1")
    return tuple(value)


def _items(given: Mapping[str, Any], name: str) -> list[str]:
    """One path or several: in a list, or with commas between them as fairseq has it."""
    value = given.get(name)
    if value is None:
        return []
    items = []
    for item in value if isinstance(value, list | tuple) else [value]:
        if isinstance(item, os.PathLike):
            items.append(os.path.join(os.curdir, item))  # so it is never read as NAME=PREFIX
        elif isinstance(item, str) and item.strip(","):
            in_name = "," in item and glob.glob(glob.escape(item) + "*")
            items += [item] if in_name else filter(None, item.split(","))
        else:
            _refuse(given, name, "a prefix or a file, or a list of them")
    return items


def _sets(
    given: Mapping[str, Any], langs: tuple[str, str], known: tuple[str, ...]
) -> tuple[str, tuple[str, ...], dict[str, Path]]:
    valid = [_name_and_place(item, langs) for item in _items(given, "valid")]
    tests = [_name_and_place(item, langs) for item in _items(given, "test")]
    if len(valid) > 1:
        _refuse(given, "valid", "one validation set")
    if known:
        valid = [(known[0], place) for _, place in valid]
        tests = [(name.lower(), place) for name, place in tests]
        for name, place in tests:
            if name not in known[1:]:
                raise UsageError(
                    f"--test {place}: say which of {', '.join(known[1:])} it is, "
                    f"as in --test {known[1]}={place}"
                )
    seen = {name.lower() for name, _ in valid}
    for index, (name, place) in enumerate(tests):
        # fairseq would take such a split for more training or validation data.
        reserved = re.match(r"train\d*$|valid$|valid*\d", name, re.I)
        if name.lower() in seen or reserved or (index and name.lower() == "test"):
            raise UsageError(
                f"--test {place}: the name {name} is taken; give another, as --test NAME={place}"
            )
        seen.add(name.lower())
    names = known or tuple(name for name, _ in valid + tests)
    return names[0], names[1:], dict(valid + tests)


def _name_and_place(item: str, langs: tuple[str, str]) -> tuple[str, Path]:
    if named := _NAMED.fullmatch(item):
        name, place = named[1], Path(named[2]).expanduser()
    else:
        place = Path(item).expanduser()
        pair = "|".join(("-".join(langs), "-".join(reversed(langs))))
        name = re.sub(rf"(\.({pair}))?(\.(tsv|txt|tab))?(\.gz)?$", "", place.name, flags=re.I)
    # The name becomes a split, which fairseq parses at dots and commas.
    return re.sub(r"[^\w-]+", "_", name).strip("_-") or "set", place

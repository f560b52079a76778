"""The options of `prepare`, checked and completed without touching data or network."""

import glob
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, InstanceOf, PlainValidator

from fairseq_caps.corpora import known, workers
from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.settings import Settings, flag
from fairseq_caps.errors import OptionError, UsageError
from fairseq_caps.validation import Count, Options, expecting, unknown_option, validate


def _paths(value: Any) -> list[str]:
    """One path or several: in a list, or with commas between them as fairseq has it."""
    paths = []
    for item in value if isinstance(value, list | tuple) else [value]:
        if isinstance(item, os.PathLike):
            paths.append(os.path.join(os.curdir, item))  # so it is never read as NAME=PREFIX
        elif isinstance(item, str) and item.strip(","):
            in_name = "," in item and glob.glob(glob.escape(item) + "*")
            paths += [item] if in_name else filter(None, item.split(","))
        else:
            raise ValueError("expected a prefix or a file, or a list of them")
    return paths


def _column_numbers(value: Any) -> Any:
    if isinstance(value, str):
        return tuple(map(int, value.split(",")))
    return tuple(value) if isinstance(value, list) else value


def _distinct(columns: tuple[int, ...]) -> tuple[int, ...]:
    if not len(set(columns)) == len(columns) > 1:
        raise ValueError
    return columns


def _ratio(ratio: float) -> float:
    if not (ratio == 0 or 1 <= ratio < math.inf):
        raise ValueError("expected a number of 1 or more, or 0 for no limit")
    return ratio


_Paths = Annotated[Sequence[str], PlainValidator(_paths)]
_Folder = Annotated[InstanceOf[str] | InstanceOf[os.PathLike], expecting("a folder")]
_Language = Annotated[
    str,
    Field(pattern="^[A-Za-z0-9_]+$"),  # fairseq reads it back from names such as train.en-de.en.bin
    expecting("a code of letters, digits and _, such as en or zh_CN"),
]
_Columns = Annotated[
    tuple[Count, ...],
    BeforeValidator(_column_numbers),
    AfterValidator(_distinct),
    expecting("the source's column, then the target's, from 1: such as 2,1"),
]


class _CommonOptions(Options):
    subword: Annotated[Literal["bpe", "sentencepiece"], expecting("bpe or sentencepiece")] = "bpe"
    vocab: Annotated[Literal["joint", "separate"], expecting("joint or separate")] = "joint"
    vocab_size: Count = 10_000
    lowercase: bool = False
    max_words: Count = 250
    max_ratio: Annotated[float, AfterValidator(_ratio)] = 9.0
    workers: Count | None = None
    overwrite: bool = False
    quiet: bool = False


class _AllOptions(_CommonOptions):
    source_lang: _Language
    target_lang: _Language
    data_dir: _Folder | None = None
    train: _Paths = ()
    valid: _Paths = ()
    test: _Paths = ()
    columns: _Columns | None = None
    encoding: str | None = None
    pretokenized: Any = False  # checked against the languages
    pretokenized_train: Any = False

    def languages_of(self, option: str) -> tuple[str, ...]:
        value, langs = getattr(self, option), (self.source_lang, self.target_lang)
        if type(value) is bool:
            return langs if value else ()
        chosen = value.split(",") if isinstance(value, str) else value
        if not isinstance(chosen, list | tuple) or any(lang not in langs for lang in chosen):
            raise OptionError(flag(option), repr(value), f"expected {', '.join(langs)} or both")
        return tuple(lang for lang in langs if lang in chosen)


def defaults(definition: known.Definition) -> dict[str, Any]:
    """A corpus takes exactly these options."""
    return _CommonOptions().model_dump() | definition.options


def resolve(corpus: str, **options: Any) -> PrepareJob:
    """Check `prepare`'s arguments and fill in the corpus's defaults. None means the default."""
    if not isinstance(corpus, str) or corpus not in known.definitions():
        raise UsageError(f"unknown corpus {corpus!r}; choose from {', '.join(known.definitions())}")
    definition = known.definitions()[corpus]
    given = _checked(definition, options)
    if given.source_lang.lower() == given.target_lang.lower():
        raise UsageError(
            f"--source-lang and --target-lang are both {given.source_lang}; they must differ"
        )
    settings = Settings(
        source_lang=given.source_lang,
        target_lang=given.target_lang,
        pretokenized=given.languages_of("pretokenized"),
        pretokenized_train=given.languages_of("pretokenized_train"),
        lowercase=given.lowercase,
        lowercase_first=given.lowercase and definition.lowercase_first,
        max_words=given.max_words,
        max_ratio=given.max_ratio,
        subword=given.subword,
        vocab=given.vocab,
        vocab_size=given.vocab_size,
        encoding=given.encoding,
        columns=given.columns,
    )
    if both := set(settings.pretokenized) & set(settings.pretokenized_train):
        raise UsageError(f"{min(both)} is given to both --pretokenized and --pretokenized-train")
    places = _set_places(given, settings.langs, definition.sets)
    valid, *tests = definition.sets or places
    return PrepareJob(
        corpus=corpus,
        settings=settings,
        valid=valid,
        tests=tuple(tests),
        train=tuple(Path(item).expanduser() for item in given.train),
        places=places,
        data_dir=Path(given.data_dir) if given.data_dir else None,
        cores=given.workers or workers.all_cores(),
        overwrite=given.overwrite,
        quiet=given.quiet,
    )


def _checked(definition: known.Definition, options: dict[str, Any]) -> _AllOptions:
    allowed = defaults(definition)
    values = {k: v for k, v in (*allowed.items(), *options.items()) if v is not None}
    for name in values:
        if name not in allowed:
            hint = unknown_option(name, list(allowed)).hint
            raise UsageError(f"the corpus {definition.name} has no option {name}; {hint}")
    if lacking := [flag(name) for name in definition.required if not values.get(name)]:
        raise UsageError(f"a {definition.name} corpus needs {', '.join(lacking)}")
    values.update(zip(("source_lang", "target_lang"), definition.langs, strict=False))
    return validate(_AllOptions, values, lambda keys: flag(keys[0]))


def _set_places(
    given: _AllOptions, langs: tuple[str, str], known_sets: tuple[str, ...]
) -> dict[str, Path]:
    """--valid and --test by the name of the set, validation first."""
    if len(given.valid) > 1:
        raise OptionError("--valid", ",".join(given.valid), "expected one validation set")
    valid = [_name_and_place(item, langs) for item in given.valid]
    places = {known_sets[0] if known_sets else name: place for name, place in valid}
    for index, item in enumerate(given.test):
        name, place = _name_and_place(item, langs)
        if known_sets and (name := name.lower()) not in known_sets[1:]:
            choices, example = ", ".join(known_sets[1:]), f"--test {known_sets[1]}={place}"
            raise OptionError("--test", place, f"say which of {choices} it is, as in {example}")
        # fairseq would take such a split for more training or validation data.
        reserved = re.match(r"train\d*$|valid$|valid*\d", name, re.I)
        if name.lower() in map(str.lower, places) or reserved or (index and name.lower() == "test"):
            raise OptionError(
                "--test", place, f"the name {name} is taken; give another, as --test NAME={place}"
            )
        places[name] = place
    return places


def _name_and_place(item: str, langs: tuple[str, str]) -> tuple[str, Path]:
    if named := re.fullmatch(r"([\w.-]+)=(.+)", item, re.S):
        name, place = named[1], Path(named[2]).expanduser()
    else:
        place = Path(item).expanduser()
        pair = "|".join(("-".join(langs), "-".join(reversed(langs))))
        name = re.sub(rf"(\.({pair}))?(\.(tsv|txt|tab))?(\.gz)?$", "", place.name, flags=re.I)
    # The name becomes a split, which fairseq parses at dots and commas.
    return re.sub(r"[^\w-]+", "_", name).strip("_-") or "set", place

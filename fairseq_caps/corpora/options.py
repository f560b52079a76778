"""The options of `prepare`, checked and completed without touching data or network."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import InstanceOf, PlainValidator

from fairseq_caps.corpora import known, workers
from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.settings import OWN_MODEL, Settings, flag
from fairseq_caps.errors import OptionError, UsageError
from fairseq_caps.validation import Count, expecting, unknown_option, validate

_COMMON = (
    "raw moses subword subword_model vocab vocab_size lowercase max_words max_ratio workers "
    "overwrite quiet"
)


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


_Path = InstanceOf[str] | InstanceOf[os.PathLike]


class _Options(Settings):
    train: Annotated[Sequence[str], PlainValidator(_paths)] = ()
    valid: Annotated[Sequence[str], PlainValidator(_paths)] = ()
    test: Annotated[Sequence[str], PlainValidator(_paths)] = ()
    data_dir: Annotated[_Path, expecting("a folder")] = ""
    subword_model: Annotated[_Path | None, expecting("a file")] = None
    moses: bool = False
    workers: Count | None = None
    overwrite: bool = False
    quiet: bool = False


def defaults(definition: known.Definition) -> dict[str, Any]:
    """A corpus takes exactly these options."""
    common = {name: _Options.model_fields[name].default for name in _COMMON.split()}
    return common | definition.options


def resolve(corpus: str, **options: Any) -> PrepareJob:
    """Check `prepare`'s arguments and fill in the corpus's defaults. None means the default."""
    if not isinstance(corpus, str) or corpus not in known.definitions():
        raise UsageError(f"unknown corpus {corpus!r}; choose from {', '.join(known.definitions())}")
    definition = known.definitions()[corpus]
    given = _checked(definition, options)
    places = _set_places(given, definition.sets)
    valid, *tests = definition.sets or places
    return PrepareJob(
        corpus=corpus,
        settings=Settings.taken_from(dict(given)),
        valid=valid,
        tests=tuple(tests),
        train=tuple(Path(item).expanduser() for item in given.train),
        places=places,
        data_dir=Path(given.data_dir) if given.data_dir else None,
        subword_model=Path(given.subword_model).expanduser() if given.subword_model else None,
        cores=given.workers or workers.all_cores(),
        overwrite=given.overwrite,
        quiet=given.quiet,
    )


def _checked(definition: known.Definition, options: dict[str, Any]) -> _Options:
    allowed = defaults(definition)
    given = {name: value for name, value in options.items() if value is not None}
    values = {name: value for name, value in allowed.items() if value is not None} | given
    values["raw"] = _is_raw(definition, given)
    values |= _implied_by_raw(given, values["raw"])
    for name in values:
        if name not in allowed:
            hint = unknown_option(name, list(allowed)).hint
            raise UsageError(f"the corpus {definition.name} has no option {name}; {hint}")
    if lacking := [flag(name) for name in definition.required if not values.get(name)]:
        raise UsageError(f"a {definition.name} corpus needs {', '.join(lacking)}")
    values.update(zip(("source_lang", "target_lang"), definition.langs, strict=False))
    values["lowercase_first"] = definition.lowercase_first and values["lowercase"]
    return validate(_Options, values, lambda keys: flag(keys[0]))


def _is_raw(definition: known.Definition, given: dict[str, Any]) -> Any:
    """A value that is not true or false is passed on, for the check of types to refuse."""
    if given.get("raw") is given.get("moses") is not None:
        raise UsageError("give one of --raw and --moses, not both")
    if "raw" in given:
        return given["raw"]
    # Only Moses can tokenise the sets as the training text was.
    is_usual = definition.options.get("moses") or given.get("pretokenized_train")
    return not given.get("moses", is_usual)


def _implied_by_raw(given: dict[str, Any], raw: bool) -> dict[str, Any]:
    subword = given.get("subword")
    if "subword_model" in given:
        if not given["subword_model"]:
            raise UsageError("--subword-model is empty; name a sentencepiece model")
        needs = {"raw": True, "moses": False, "vocab": "joint", "subword": None, "vocab_size": None}
        for name, value in needs.items():
            if given.get(name, value) != value:
                reason = "it cannot go with --subword-model, which splits raw text on both sides"
                raise OptionError(flag(name), repr(given[name]), reason)
        implied = {"raw": True, "vocab": "joint", "subword": OWN_MODEL}
    elif subword == OWN_MODEL:
        raise UsageError("name your own model with --subword-model")
    elif raw is True:
        implied = {"subword": "unigram" if subword in (None, "sentencepiece") else subword}
    else:
        return {}
    # A corpus's own limit is one of words, and a sentence has more pieces.
    return implied | {
        "max_words": given.get("max_words", _Options.model_fields["max_words"].default)
    }


def _set_places(given: _Options, known_sets: tuple[str, ...]) -> dict[str, Path]:
    """--valid and --test by the name of the set, validation first."""
    if len(given.valid) > 1:
        raise OptionError("--valid", repr(",".join(given.valid)), "expected one validation set")
    valid = [_name_and_place(item, given.langs) for item in given.valid]
    places = {known_sets[0] if known_sets else name: place for name, place in valid}
    for index, item in enumerate(given.test):
        name, place = _name_and_place(item, given.langs)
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
        # Not .csv or .xml: stored recipes and folders have such names as news_csv.
        name = re.sub(rf"(\.({pair}))?(\.(tsv|txt|tab))?(\.gz)?$", "", place.name, flags=re.I)
    # The name becomes a split, which fairseq parses at dots and commas.
    return re.sub(r"[^\w-]+", "_", name).strip("_-") or "set", place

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
from fairseq_caps.corpora.settings import OWN_MODEL, Settings, flag, option
from fairseq_caps.errors import OptionError, UsageError
from fairseq_caps.validation import Count, expecting, suggest, validate

_COMMON = (
    "raw moses lowercase max_words max_ratio subword subword_model vocab vocab_size workers "
    "overwrite quiet"
)


def _paths(value: Any) -> list[str]:
    """Accept one path, a list of them, or several with commas between as fairseq does."""
    paths = []
    for item in value if isinstance(value, list | tuple) else [value]:
        if isinstance(item, os.PathLike):
            paths.append(os.path.join(os.curdir, item))  # so it is never read as NAME=PREFIX
        elif isinstance(item, str) and item.strip(","):
            comma_is_in_name = "," in item and glob.glob(glob.escape(item) + "*")
            paths += [item] if comma_is_in_name else filter(None, item.split(","))
        else:
            raise ValueError("expected a prefix or a file, or a list of them")
    return paths


_Path = InstanceOf[str] | InstanceOf[os.PathLike]
_Paths = Annotated[Sequence[str], PlainValidator(_paths)]


class PrepareOptions(Settings):
    """The settings, and the options that say where the inputs are and how to work."""

    train: _Paths = option(
        (),
        "PREFIX.LANG for each language, or a .tsv, .csv, .xlsx, .jsonl, .parquet or .tmx file",
        "PREFIX",
    )
    valid: _Paths = option((), "the validation set, likewise, or in SGML or XML", "[NAME=]PREFIX")
    test: _Paths = option(
        (), "test sets, likewise; several references are PREFIX.LANG0, 1, ...", "[NAME=]PREFIX"
    )
    data_dir: Annotated[_Path, expecting("a folder")] = option(
        "", "a folder with the corpus's files (default: $FAIRSEQ_CAPS_DATA)", "DIR"
    )
    data_bin: Annotated[_Path | None, expecting("a folder")] = option(
        None,
        "a folder of fairseq-preprocess: keep its dictionaries and, unless --train is given, its "
        "training split; needs --subword-model",
        "DIR",
    )
    subword_model: Annotated[_Paths, expecting("a file")] = option(
        (),
        "your own sentencepiece model, for raw text; with --data-bin, the model or BPE codes that "
        "made it, or the source's and the target's",
        "FILE",
    )
    moses: bool = option(False, "tokenise by Moses' rules, and then learn BPE, as most papers do")
    workers: Count | None = option(None, "processes (default: one a core)", "N")
    overwrite: bool = option(False, "replace a finished folder whose inputs or settings differ")
    quiet: bool = option(False, "print only warnings and errors")


def defaults(definition: known.Definition) -> dict[str, Any]:
    """Return every option that a corpus takes, with its default."""
    common = {name: PrepareOptions.model_fields[name].default for name in _COMMON.split()}
    return definition.options | common | definition.options  # the corpus's own first, for --help


def resolve(corpus: str, **options: Any) -> PrepareJob:
    """Check `prepare`'s arguments and fill in the corpus's defaults. None means the default."""
    if not isinstance(corpus, str) or corpus not in known.definitions():
        raise UsageError(f"unknown corpus {corpus!r}; choose from {', '.join(known.definitions())}")
    definition = known.definitions()[corpus]
    checked = _checked(definition, options)
    places = _set_places(checked, definition.sets)
    valid, *tests = definition.sets or places
    return PrepareJob(
        corpus=corpus,
        settings=Settings.taken_from(dict(checked)),
        valid=valid,
        tests=tuple(tests),
        train=tuple(Path(item).expanduser() for item in checked.train),
        places=places,
        data_dir=Path(checked.data_dir) if checked.data_dir else None,
        subword_models=tuple(Path(item).expanduser() for item in checked.subword_model),
        data_bin=Path(checked.data_bin).expanduser() if checked.data_bin else None,
        stated={
            name: getattr(checked, name)
            for name, flags in (("raw", ("raw", "moses")), ("lowercase", ("lowercase",)))
            if any(options.get(given) is not None for given in flags)
        },
        cores=checked.workers or workers.all_cores(),
        overwrite=checked.overwrite,
        quiet=checked.quiet,
    )


def _checked(definition: known.Definition, options: dict[str, Any]) -> PrepareOptions:
    allowed = defaults(definition)
    explicit = {name: value for name, value in options.items() if value is not None}
    values = {name: value for name, value in allowed.items() if value is not None} | explicit
    values["raw"] = _is_raw(definition, explicit)
    required = definition.required
    if "data_bin" in explicit and "data_bin" in allowed:
        _check_beside_data_bin(explicit)
        required = tuple(name for name in required if name != "train")
    else:
        values |= _implied_by_raw(explicit, values["raw"])
    for name in values:
        if name not in allowed:
            hint = suggest(name, list(allowed))
            raise UsageError(f"the corpus {definition.name} has no option {name}; {hint}")
    if lacking := [flag(name) for name in required if not values.get(name)]:
        raise UsageError(f"a {definition.name} corpus needs {', '.join(lacking)}")
    values.update(zip(("source_lang", "target_lang"), definition.langs, strict=False))
    values["lowercase_first"] = definition.lowercase_first and values["lowercase"]
    checked = validate(PrepareOptions, values, lambda keys: flag(keys[0]))
    if len(checked.subword_model) > (2 if checked.data_bin else 1):
        reason = "expected one file, or with --data-bin the source's and the target's"
        raise OptionError("--subword-model", ",".join(checked.subword_model), reason)
    return checked


def _check_beside_data_bin(explicit: dict[str, Any]) -> None:
    """Refuse the options that a given data-bin has settled already."""
    if not explicit["data_bin"]:
        raise UsageError("--data-bin is empty; name a folder")
    if not explicit.get("subword_model"):
        raise UsageError(
            "--data-bin needs --subword-model: the sentencepiece model or BPE codes that made it"
        )
    reasons = dict.fromkeys(("subword", "vocab", "vocab_size"), "--data-bin has its own subwords")
    if "train" not in explicit:
        reason = "without --train, the training split of --data-bin is kept as it is"
        reasons |= dict.fromkeys(("max_words", "max_ratio", "pretokenized_train"), reason)
    for name in reasons.keys() & explicit.keys():
        raise OptionError(flag(name), repr(explicit[name]), reasons[name])


def _is_raw(definition: known.Definition, explicit: dict[str, Any]) -> Any:
    """Decide between raw text and Moses. A value of the wrong type is passed on, to be refused."""
    if explicit.get("raw") is explicit.get("moses") is not None:
        raise UsageError("give one of --raw and --moses, not both")
    if "raw" in explicit:
        return explicit["raw"]
    # Only Moses can tokenise the sets as the training text was.
    moses_by_default = definition.options.get("moses") or explicit.get("pretokenized_train")
    return not explicit.get("moses", moses_by_default)


def _implied_by_raw(explicit: dict[str, Any], raw: bool) -> dict[str, Any]:
    """Return the values that follow from --raw or from --subword-model."""
    subword = explicit.get("subword")
    if "subword_model" in explicit:
        if not explicit["subword_model"]:
            raise UsageError("--subword-model is empty; name a sentencepiece model")
        needs = {"raw": True, "moses": False, "vocab": "joint", "subword": None, "vocab_size": None}
        for name, value in needs.items():
            if explicit.get(name, value) != value:
                reason = "it cannot go with --subword-model, which splits raw text on both sides"
                raise OptionError(flag(name), repr(explicit[name]), reason)
        implied = {"raw": True, "vocab": "joint", "subword": OWN_MODEL}
    elif subword == OWN_MODEL:
        raise UsageError("name your own model with --subword-model")
    elif raw is True:
        implied = {"subword": "unigram" if subword in (None, "sentencepiece") else subword}
    else:
        return {}
    # A corpus's own limit is one of words, and a sentence has more pieces.
    max_pieces = explicit.get("max_words", Settings.model_fields["max_words"].default)
    return implied | {"max_words": max_pieces}


def _set_places(options: PrepareOptions, known_sets: tuple[str, ...]) -> dict[str, Path]:
    """Return the paths of --valid and --test by the name of the set, validation first."""
    if len(options.valid) > 1:
        raise OptionError("--valid", repr(",".join(options.valid)), "expected one validation set")
    valid = [_name_and_place(item, options.langs) for item in options.valid]
    places = {known_sets[0] if known_sets else name: place for name, place in valid}
    for index, item in enumerate(options.test):
        name, place = _name_and_place(item, options.langs)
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
        forms = "tsv|txt|tab|tmx|jsonl?|ndjson|parquet|xls[xm]"
        name = re.sub(rf"(\.({pair}))?(\.({forms}))?(\.gz)?$", "", place.name, flags=re.I)
    # The name becomes a split, which fairseq parses at dots and commas.
    return re.sub(r"[^\w-]+", "_", name).strip("_-") or "set", place

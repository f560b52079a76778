"""A recipe: what to prepare, train, translate and test. docs/recipes.md describes the format."""

import difflib
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_caps.errors import UsageError
from fairseq_caps.experiment import flags
from fairseq_caps.experiment.flags import Flags
from fairseq_caps.text.lines import read_lines

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

# The defaults below are part of the format: a stored recipe must keep its meaning.
FORMAT_VERSION = 1

_SHIPPED = Path(__file__).parent / "recipes"
_SYSTEM_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.+-]{0,63}")  # it names a folder
_REQUIRED: Any = object()
_KINDS = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    dict: "a table",
}


@dataclass(frozen=True)
class Published:
    source: str
    protocol: str
    lowercase: bool
    sets: tuple[str, ...]
    bleu: dict[str, float]


@dataclass(frozen=True)
class Recipe:
    name: str
    table: dict[str, Any]  # as it was written
    description: str
    notes: tuple[str, ...]
    seeds: tuple[int, ...]
    jobs: int
    scan: bool
    data: dict[str, Any]
    train_flags: Flags
    tokens_per_update: int
    average: int
    fp16: bool
    graft_flags: Flags | None  # None unless the systems start from a trained baseline
    decode_flags: Flags
    protocol: str
    lowercase: bool
    tokenize: str | None
    ref_length: str
    endpoint: tuple[str, ...]
    systems: dict[str, Flags]  # the baseline first
    published: Published | None

    @property
    def baseline(self) -> str:
        return next(iter(self.systems))


def shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_SHIPPED.glob("*.toml"), key=lambda p: p.stem)}


def locate(given: str) -> Path:
    """The file of a shipped recipe's name, or of a path."""
    if given in shipped():
        return shipped()[given]
    if not Path(given).is_file():
        raise UsageError(
            f"{given} is neither a file nor one of the recipes: {', '.join(shipped())}"
        )
    return Path(given)


def read_text(path: Path) -> str:
    return "".join(f"{line}\n" for line in read_lines(path))


def load(path: Path) -> Recipe:
    try:
        table = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None
    return from_table(table, path.stem, str(path))


def from_table(table: dict[str, Any], name: str, origin: str) -> Recipe:
    version = table.get("format_version")
    if type(version) is int and version > FORMAT_VERSION:
        raise UsageError(
            f"{origin} has format version {version}, and this fairseq-caps reads up to "
            f"{FORMAT_VERSION}; upgrade fairseq-caps"
        )
    keys = "format_version description notes seeds jobs scan"
    top = _Table(table, origin, "", f"{keys} data train graft decode score systems published")
    if version is None:
        raise UsageError(f"{origin}: its first line should be format_version = {FORMAT_VERSION}")
    top.positive("format_version")
    train = top.table("train", "flags tokens_per_update average fp16")
    graft = top.table("graft", "flags", {})
    decode = top.table("decode", "flags", {})
    score = top.table("score", "endpoint protocol lowercase tokenize ref_length")
    systems = _systems(top.table("systems", None))
    recipe = Recipe(
        name=name,
        table=table,
        description=top.get("description", str, ""),
        notes=top.several("notes", str, ()),
        seeds=check_seeds(top.several("seeds", int), f"{origin}: seeds"),
        jobs=top.positive("jobs", 1),
        scan=top.get("scan", bool, False),
        data=top.get("data", dict),
        train_flags=train.flags(flags.NOT_FOR_TRAINING),
        tokens_per_update=train.positive("tokens_per_update"),
        average=train.positive("average", 1),
        fp16=train.get("fp16", bool, True),
        graft_flags=graft.flags(flags.NOT_FOR_ONE_SYSTEM) if "graft" in table else None,
        decode_flags=decode.flags(flags.NOT_FOR_DECODING),
        protocol=score.get("protocol", str, "sacrebleu"),
        lowercase=score.get("lowercase", bool, False),
        tokenize=score.get("tokenize", str, "") or None,
        ref_length=score.get("ref_length", str, "closest"),
        endpoint=score.several("endpoint", str),
        systems=systems,
        published=_published(top) if "published" in table else None,
    )
    if "--update-freq" in recipe.train_flags:
        raise train.error(
            "flags", "holds --update-freq, which is worked out from tokens_per_update"
        )
    if recipe.graft_flags is not None and not {"--max-update", "--max-epoch"} & {
        *recipe.graft_flags
    }:
        raise graft.error("flags", "needs --max-update or --max-epoch: how long to train on")
    if recipe.scan and len(systems) < 3:
        raise top.error("scan", "needs a baseline and at least two systems to choose from")
    return recipe


def check_seeds(seeds: tuple[int, ...], where: str) -> tuple[int, ...]:
    for seed in seeds:
        if not 0 <= seed < 2**31:
            raise UsageError(f"{where}: {seed} is not between 0 and {2**31 - 1}")
        if seeds.count(seed) > 1:
            raise UsageError(f"{where}: {seed} is given twice")
    return seeds


def _systems(table: "_Table") -> dict[str, Flags]:
    if not table.values:
        raise UsageError(f"{table.origin}: [systems] names no system")
    systems: dict[str, Flags] = {}
    for name in table.values:
        if not _SYSTEM_NAME.fullmatch(name):
            raise table.error(repr(name), "may hold only letters, digits and _ . + -")
        if name.lower() in map(str.lower, systems):
            raise table.error(name, "differs from another name only in letter case")
        systems[name] = table.table(name, "flags").flags(flags.NOT_FOR_ONE_SYSTEM)
    return systems


def _published(top: "_Table") -> Published:
    table = top.table("published", "source protocol lowercase sets bleu")
    bleu = table.table("bleu", None)
    return Published(
        source=table.get("source", str),
        protocol=table.get("protocol", str),
        lowercase=table.get("lowercase", bool, False),
        sets=table.several("sets", str),
        bleu={system: float(bleu.get(system, float)) for system in bleu.values},
    )


class _Table:
    """One TOML table, read with errors that name the file and the key."""

    def __init__(self, values: dict[str, Any], origin: str, title: str, keys: str | None) -> None:
        self.values, self.origin, self.title = values, origin, title
        for key in values:
            if keys is not None and key not in keys.split():
                close = difflib.get_close_matches(key, keys.split(), n=1)
                hint = f"did you mean {close[0]}?" if close else f"use {', '.join(keys.split())}"
                raise self.error(key, f"is an unknown key; {hint}")

    def error(self, key: str, problem: str) -> UsageError:
        section = f"[{self.title}] " if self.title else ""
        return UsageError(f"{self.origin}: {section}{key} {problem}")

    def get(self, key: str, kind: type, default: Any = _REQUIRED) -> Any:
        value = self.values.get(key, default)
        if value is _REQUIRED:
            raise self.error(key, "is missing")
        if type(value) is not kind and (kind, type(value)) != (float, int):
            raise self.error(key, f"must be {_KINDS[kind]}, not {value!r}")
        return value

    def positive(self, key: str, default: Any = _REQUIRED) -> int:
        value: int = self.get(key, int, default)
        if value < 1:
            raise self.error(key, f"must be 1 or more, not {value}")
        return value

    def several(self, key: str, kind: type, default: Any = _REQUIRED) -> tuple[Any, ...]:
        values = self.values.get(key, default)
        if values is _REQUIRED:
            raise self.error(key, "is missing")
        if not isinstance(values, list | tuple) or any(type(one) is not kind for one in values):
            raise self.error(key, f"must be a list, each item {_KINDS[kind]}, not {values!r}")
        if default is _REQUIRED and not values:
            raise self.error(key, "is empty")
        if len(set(values)) < len(values):
            raise self.error(key, "holds an item twice")
        return tuple(values)

    def table(self, key: str, keys: str | None, default: Any = _REQUIRED) -> "_Table":
        title = f"{self.title}.{key}" if self.title else key
        return _Table(self.get(key, dict, default), self.origin, title, keys)

    def flags(self, refused: dict[str, str]) -> Flags:
        where = f"{self.origin}: [{self.title}] flags"
        return flags.parse(self.get("flags", str, ""), where, refused)

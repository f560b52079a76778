"""A recipe: what to prepare, train, translate and test. docs/recipes.md describes the format.

Each class is a TOML table, and each of its fields a key. A key on which results depend also goes
into `settings.py`. A run keeps the defaults under which it was started: see `with_defaults`.
"""

import re
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, FiniteFloat, model_validator

from fairseq_caps.errors import OptionError, UsageError, check_format_version
from fairseq_caps.experiment.spec import grid
from fairseq_caps.experiment.spec.flags import (
    LENGTH,
    NOT_FOR_DECODING,
    NOT_FOR_ONE_SYSTEM,
    NOT_FOR_SHARED_TRAINING,
    UNTOUCHED,
    Flags,
    layered,
    read,
)
from fairseq_caps.validation import Count, Keys, Options, validate

FORMAT_VERSION = 1
TUNING_SEED = 0  # it chooses the learning rates, so no tested training may have it

_SYSTEM_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.+-]{0,63}")  # it names a folder
_NOT_WITH_PENALTIES = ("--lenpen", "--unnormalized", "--sampling")
_Item = TypeVar("_Item")


def _distinct(items: list[_Item]) -> list[_Item]:
    for item in items:
        if items.count(item) > 1:
            raise ValueError(f"{item} is given twice")
    return items


def _flags_except(refused: dict[str, str]) -> BeforeValidator:
    def from_text(text: object) -> Flags:
        if not isinstance(text, str):
            raise ValueError("expected text")
        return read(text, refused)

    return BeforeValidator(from_text)


def _check_names(systems: dict[str, "System"]) -> dict[str, "System"]:
    if not systems:
        raise ValueError("names no system")
    lowered = [name.lower() for name in systems]
    for index, name in enumerate(systems):
        if not _SYSTEM_NAME.fullmatch(name):
            raise ValueError(f"{name!r} may hold only letters, digits and _ . + -, up to 64")
        if name.lower() in lowered[:index]:
            raise ValueError(f"{name} differs from another name only in letter case")
    return systems


Distinct = Annotated[list[_Item], AfterValidator(_distinct)]
Several = Annotated[list[_Item], Field(min_length=1), AfterValidator(_distinct)]
Seed = Annotated[int, Field(ge=0, le=2**31 - 1)]


class Train(Options):
    flags: Annotated[Flags, _flags_except(NOT_FOR_SHARED_TRAINING)] = Field(default={})
    tokens_per_update: Count
    average: Count = 1
    fp16: bool = True
    weights: Literal["last", "best", "ema"] = "last"  # which of them become the model
    learning_rates: Distinct[Annotated[FiniteFloat, Field(gt=0)]] = Field(default=[])

    @model_validator(mode="after")
    def _check_average(self) -> "Train":
        if self.weights != "last" and self.average > 1:
            raise UsageError(
                f'[train] average would have no effect with weights = "{self.weights}"'
            )
        return self

    @property
    def regular_checkpoints(self) -> int:
        """Count those that a training holds. There are at least two, in case one is damaged."""
        return max(2, self.average)


class Pretrained(Options):
    pretrained: Annotated[str, Field(min_length=1)]  # a folder, or a name on the Hugging Face hub
    prefix: str | None = None  # of each source
    # The model's own codes, where those of [data] do not tell them.
    source_lang: str | None = None
    target_lang: str | None = None


class Graft(Options):
    flags: Annotated[Flags, _flags_except(NOT_FOR_ONE_SYSTEM)] = Field(default={})
    checkpoint: str | None = Field(default=None, alias="from")  # in place of a trained start


class Decode(Options):
    flags: Annotated[Flags, _flags_except(NOT_FOR_DECODING)] = Field(default={})
    length_penalties: Distinct[Annotated[FiniteFloat, Field(ge=-10, le=10)]] = Field(default=[])


class Score(Options):
    endpoint: Several[str]
    protocol: str = "sacrebleu"
    lowercase: bool = False
    tokenize: Annotated[str | None, AfterValidator(lambda name: name or None)] = None
    ref_length: str = "closest"
    paired_seeds: bool = True
    metric: str = "bleu"  # it decides the verdict; with `command`, it only names the score
    command: str | None = None  # for the shell; it writes a number for each sentence
    lower_is_better: bool = False

    @model_validator(mode="before")
    @classmethod
    def _normalise_metric(cls, table: Any) -> Any:
        if isinstance(table, dict) and "command" in table:
            return {"metric": "Score", **table}
        if isinstance(table, dict) and isinstance(table.get("metric"), str):
            return {**table, "metric": table["metric"].lower()}
        return table

    @model_validator(mode="after")
    def _check_the_command(self) -> "Score":
        if self.command is None and self.lower_is_better:
            raise UsageError("[score] lower_is_better goes with a command")
        if self.command is not None and not (self.command.strip() and self.metric.strip()):
            raise UsageError("[score] command and metric cannot be empty")
        return self

    @property
    def scoring_options(self) -> dict[str, Any]:
        """Give the keys that make up the scoring protocol."""
        return self.model_dump(include={"protocol", "lowercase", "tokenize", "ref_length"})


class System(Options):
    flags: Annotated[Flags, _flags_except(NOT_FOR_ONE_SYSTEM)] = Field(default={})


class Published(Options):
    source: str
    protocol: str
    lowercase: bool = False
    sets: Several[str]
    bleu: dict[str, FiniteFloat]


class _SeedsOption(Options):
    seeds: Several[Seed]


class Recipe(Options):
    format_version: int
    description: str = ""
    notes: Distinct[str] = Field(default=[])
    plugins: Distinct[str] = Field(default=[])
    seeds: Several[Seed]
    jobs: Count = 1
    scan: bool = False
    data: dict[str, Any]  # `prepare` checks its own options
    model: Pretrained | None = None  # without it, the models are fairseq's
    train: Train
    graft: Graft | None = None  # with it, the systems start from a trained baseline
    decode: Decode = Decode()
    score: Score
    systems: Annotated[dict[str, System], AfterValidator(_check_names)]  # the baseline first
    published: Published | None = None

    _name: str
    _table: dict[str, Any]
    _grids: dict[str, list[str]]  # the systems that each grid stands for

    @classmethod
    def from_table(cls, table: dict[str, Any], name: str, origin: str) -> "Recipe":
        """Check a TOML table and expand its grids. `origin` names the table in errors."""
        if "format_version" not in table:
            raise UsageError(
                f"{origin}: its first line should be format_version = {FORMAT_VERSION}"
            )
        check_format_version(origin, table["format_version"], FORMAT_VERSION)
        try:
            table, grids = grid.expand(table)
            recipe = validate(cls, table, _as_in_toml)
        except OptionError as error:  # without its value, which may be ten lines of flags
            raise UsageError(f"{origin}: {error.option}: {error.reason}") from None
        except UsageError as error:
            raise UsageError(f"{origin}: {error}") from None
        recipe._name, recipe._table, recipe._grids = name, table, grids
        return recipe

    @model_validator(mode="after")
    def _check_as_a_whole(self) -> "Recipe":
        if self.model and self.graft:
            raise UsageError("[graft] cannot go with [model], whose systems all start from it")
        if self.trains_start and self.graft and self.graft.flags.keys().isdisjoint(LENGTH):
            raise UsageError(f"[graft] flags needs {' or '.join(LENGTH)}: how long to train on")
        for flag in _NOT_WITH_PENALTIES if self.decode.length_penalties else ():
            if flag in self.decode.flags:
                raise UsageError(f"[decode] length_penalties cannot go with the flag {flag}")
        if self.scan and len(self.systems) < 3:
            raise UsageError("scan needs a baseline and at least two systems to choose from")
        return self

    @property
    def origin(self) -> str | None:
        """The checkpoint or pretrained model from which all trainings start, as it is written."""
        if self.model:
            return self.model.pretrained
        return self.graft.checkpoint if self.graft else None

    @property
    def trains_start(self) -> bool:
        """Whether each seed first trains a baseline, onto which its systems are grafted."""
        return self.graft is not None and self.graft.checkpoint is None

    @property
    def uses_fp16(self) -> bool:
        """A pretrained model must ask for it, since T5 and others overflow in fp16."""
        return self.train.fp16 and (not self.model or "fp16" in self.train.model_fields_set)

    def is_tuned(self, system: str) -> bool:
        """Tell whether a system gets the best of [train] learning_rates."""
        has_no_choice = self.systems[system].flags.keys() & {"--lr", UNTOUCHED}
        return bool(self.train.learning_rates) and not has_no_choice

    @property
    def name(self) -> str:
        return self._name

    @property
    def table(self) -> dict[str, Any]:
        """The recipe as it was written, with each grid expanded."""
        return self._table

    @property
    def grids(self) -> dict[str, list[str]]:
        return self._grids

    @property
    def baseline(self) -> str:
        return next(iter(self.systems))

    def is_candidate(self, system: str) -> bool:
        return self.scan and system != self.baseline

    def is_tested(self, system: str, winner: str | None) -> bool:
        """Tell whether a system translates the test sets. In a scan, that waits for a winner."""
        return not self.scan or (winner is not None and system in (self.baseline, winner))

    def with_defaults(self, *, moses: bool, paired_seeds: bool) -> "Recipe":
        """Write an earlier release's defaults into the recipe, where it leaves them open."""
        table = dict(self.table)
        if moses and self.data.keys().isdisjoint(("prepared", "raw", "moses", "subword_model")):
            table["data"] = {**self.data, "moses": True}
        if not paired_seeds:
            table["score"] = {"paired_seeds": False, **table["score"]}
        recipe = self.from_table(table, self.name, self.name)
        recipe._grids = self.grids
        return recipe

    @property
    def uses_moses(self) -> bool:
        return self.data.get("moses") is True

    def with_defaults_of(self, other: "Recipe") -> "Recipe":
        return self.with_defaults(moses=other.uses_moses, paired_seeds=other.score.paired_seeds)

    def with_systems_of(self, other: "Recipe", names: list[str]) -> "Recipe":
        """Add from `other` those of the systems `names` that this recipe lacks."""
        added = {name: other.table["systems"][name] for name in names if name not in self.systems}
        table = {**self.table, "systems": {**self.table["systems"], **added}}
        return self.from_table(table, self.name, self.name)

    def with_decode_flags(self, overrides: Flags) -> "Recipe":
        """Override the decoding flags. If these fix the length penalty, none is chosen any more."""
        is_penalty_open = overrides.keys().isdisjoint(_NOT_WITH_PENALTIES)
        decode = Decode.model_construct(
            flags=layered(self.decode.flags, overrides),
            length_penalties=self.decode.length_penalties if is_penalty_open else [],
        )
        return self.model_copy(update={"decode": decode})

    def select(self, systems: list[str], seeds: list[int]) -> list[tuple[str, int]]:
        """Pair each of --systems with each of --seeds. An empty list stands for the recipe's."""
        systems = [member for name in systems for member in self._grids.get(name, [name])]
        for name in systems:
            if name not in self.systems:
                raise OptionError("--systems", name, f"the recipe has {', '.join(self.systems)}")
        seeds = validate(_SeedsOption, {"seeds": seeds or self.seeds}, lambda _: "--seeds").seeds
        if self.train.learning_rates and TUNING_SEED in seeds:
            raise UsageError(f"seed {TUNING_SEED} chooses the learning rates; test other seeds")
        names = [name for name in self.systems if not systems or name in systems]
        # Seed by seed, so that a run which is stopped early has every system.
        return [(name, seed) for seed in seeds for name in names]


def _as_in_toml(keys: Keys) -> str:
    *tables, key = keys
    return f"[{'.'.join(tables)}] {key}" if tables else key

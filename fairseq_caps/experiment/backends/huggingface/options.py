"""The fairseq flags that a pretrained model honours, with their defaults. Others are refused."""

import re
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from fairseq_caps.errors import OptionError, UsageError
from fairseq_caps.experiment.spec.flags import LORA, UNTOUCHED, Flags
from fairseq_caps.experiment.store.plugins import option_flags
from fairseq_caps.routing.options import declared, flag_name
from fairseq_caps.routing.registry import DEFAULT_MERGER, merger_named, registered_mergers
from fairseq_caps.validation import Count, Options, suggest, validate

_Number = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_Share = Annotated[float, Field(ge=0, lt=1)]
_Whole = Annotated[int, Field(ge=0)]
_Table = TypeVar("_Table", bound=Options)
_SYSTEM_FLAGS = ("--caps-routing", "--caps-positions", LORA, UNTOUCHED)


class TrainOptions(Options):
    model_config = ConfigDict(strict=False)  # a flag's value is text

    lr: _Number | None = None
    max_update: _Whole = 0
    max_epoch: _Whole = 0
    max_tokens: Count
    update_freq: Count
    optimizer: Literal["adam"] = "adam"
    adam_betas: Annotated[
        tuple[_Share, _Share], BeforeValidator(lambda text: re.findall(r"[^\s(),\[\]]+", str(text)))
    ] = (0.9, 0.999)
    adam_eps: _Number = 1e-8
    weight_decay: _Number = 0
    clip_norm: _Number = 0
    lr_scheduler: Literal["fixed", "inverse_sqrt", "polynomial_decay"] = "fixed"
    warmup_updates: _Whole | None = None
    criterion: Literal["cross_entropy", "label_smoothed_cross_entropy"] | None = None
    label_smoothing: _Share = 0
    dropout: _Share | None = None  # None keeps the model's own
    fp16: bool = False
    bf16: bool = False
    save_interval_updates: _Whole = 0
    log_interval: Count | None = None
    untouched: bool = False
    lora: bool = False
    lora_rank: Count | None = None
    caps_routing: str = DEFAULT_MERGER
    caps_positions: str | None = None
    caps_backend: str = "tuned"
    caps_freeze_base: bool = False
    caps_keep_out_proj: bool = False  # it is kept in any case

    _merger_options: dict[str, Any]

    @model_validator(mode="after")
    def _check_as_a_whole(self) -> "TrainOptions":
        if self.untouched and self.lora:
            raise UsageError(f"give one of {UNTOUCHED} and {LORA}")
        if self.lora_rank and not self.lora:
            raise UsageError(f"--lora-rank needs {LORA}")
        if self.lora and not self.has_positions:
            raise UsageError(f"{LORA} goes where a merger would, so it needs other positions")
        if self.lora and not self.caps_freeze_base:
            raise UsageError(f"{LORA} leaves the base model frozen; say so with --caps-freeze-base")
        if self.kind == "whole" and self.caps_freeze_base:
            raise UsageError(
                "--caps-freeze-base: with --caps-positions none, nothing would be trained; for "
                f"the model as it is, give {UNTOUCHED}"
            )
        if self.label_smoothing and self.criterion == "cross_entropy":
            raise UsageError("--label-smoothing cannot go with --criterion cross_entropy")
        if self.lr is None and not self.untouched:
            raise UsageError("give --lr, or [train] learning_rates")
        return self

    @property
    def has_positions(self) -> bool:
        return (self.caps_positions or "").strip().lower() != "none"

    @property
    def kind(self) -> Literal["untouched", "lora", "mergers", "whole"]:
        """What is trained. Without --caps-freeze-base, the base model trains beside mergers."""
        if self.untouched or self.lora:
            return "lora" if self.lora else "untouched"
        return "mergers" if self.has_positions else "whole"

    @property
    def merger_options(self) -> dict[str, Any]:
        return self._merger_options


class SearchOptions(Options):
    model_config = ConfigDict(strict=False)

    beam: Count = 5
    lenpen: Annotated[float, Field(ge=-10, le=10)] = 1
    max_len_a: _Number | None = None
    max_len_b: _Whole = 200
    min_len: _Whole = 1
    no_repeat_ngram_size: _Whole = 0
    batch_size: Count | None = None
    max_tokens: Count = 2000
    bf16: bool = False

    def limit_for(self, source_length: int) -> int:
        """Give the most tokens of a translation. With neither flag, it grows with the source."""
        default_factor = 0 if "max_len_b" in self.model_fields_set else 2
        factor = default_factor if self.max_len_a is None else self.max_len_a
        return int(factor * source_length + self.max_len_b)


def for_training(flags: Flags, where: str) -> TrainOptions:
    if flags.keys().isdisjoint(_SYSTEM_FLAGS):
        raise UsageError(f"{where}: say what to train, with one of {', '.join(_SYSTEM_FLAGS)}")
    of_any_merger = option_flags(registered_mergers().values())
    own = {flag: flags[flag] for flag in flags if flag in of_any_merger}
    options = _parse(TrainOptions, {f: flags[f] for f in flags if f not in own}, where)
    try:
        known = declared(merger_named(options.caps_routing).Options)
        options._merger_options = {
            name: option.convert(_value(own[flag_name(name)]))
            for name, option in known.items()
            if flag_name(name) in own
        }
    except OptionError as error:
        raise UsageError(f"{where}: {error.renamed(flag_name(error.option))}") from None
    return options


def for_search(flags: Flags, where: str) -> SearchOptions:
    return _parse(SearchOptions, flags, where)


def _parse(table: type[_Table], flags: Flags, where: str) -> _Table:
    names = {f"--{name.replace('_', '-')}": name for name in table.model_fields}
    for flag in flags:
        if flag not in names:
            hint = suggest(flag, list(names))
            raise UsageError(f"{where}: {flag} does not apply to a pretrained model; {hint}")
        if (table.model_fields[names[flag]].annotation is bool) == bool(flags[flag]):
            raise UsageError(f"{where}: {flag} {'takes no' if flags[flag] else 'needs a'} value")
    try:
        values = {names[flag]: _value(words) for flag, words in flags.items()}
        return validate(table, values, lambda keys: f"--{keys[0].replace('_', '-')}")
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from None


def _value(words: tuple[str, ...]) -> str | bool:
    return " ".join(words) if words else True

"""A recipe with the command line's flags and a batch size, and the flags that follow from them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.spec import flags, mergers
from fairseq_caps.experiment.spec.batch import Batch
from fairseq_caps.experiment.spec.flags import LENGTH, Flags
from fairseq_caps.experiment.spec.recipe import Recipe

Plugins = dict[str, str]  # the SHA-256 of each, by name

# The version of our defaults, stored in run.json. Raise it when a shipped recipe changes, or a
# default on which trainings depend. Version 1 had EM's former temperature.
DEFAULTS = 3
# Runs with a lower version keep Moses, unpaired seeds and a limit of 200 subwords.
RAW_TEXT_DEFAULTS = 3


def is_user_dir(plugin: str) -> bool:
    return plugin.endswith("/")


@dataclass(frozen=True)
class ResolvedConfig:
    """Everything that decides a run's results, except the text of its corpus."""

    recipe: Recipe
    extra_flags: Flags  # those after `--`
    batch: Batch
    plugins: Plugins = field(default_factory=dict)
    defaults: int = DEFAULTS  # those under which the run was started
    origin: str | None = None  # what identifies the model that the recipe starts from
    architecture: Flags = field(default_factory=dict)  # of the checkpoint of [graft] from
    rates: dict[str, str] = field(default_factory=dict)  # as chosen for each system

    def with_rate(self, system: str, rate: str) -> "ResolvedConfig":
        return replace(self, rates={**self.rates, system: rate})

    def shared_flags(self, *, start: bool = False) -> Flags:
        """Give the training flags of all systems; with `start`, those of a graft's start."""
        shared = flags.without(self.recipe.train.flags, ["--user-dir"])  # it counts as a plugin
        if (graft := self.recipe.graft) and not (start and self.recipe.trains_start):
            # [graft] may count epochs where [train] counts updates, which must not cap it.
            replaced = () if graft.flags.keys().isdisjoint(LENGTH) else LENGTH
            shared = flags.layered(flags.without(shared, replaced), graft.flags)
        shared = flags.layered(self.architecture, shared, self.extra_flags, self.batch.flags)
        if self.batch.fp16 and flags.precisions(shared) <= {"fp16"}:
            shared["--fp16"] = ()
        return self._with_cpu_precision(shared)

    def flags_of(self, system: str, *, start: bool = False) -> Flags:
        """Give all the training flags of one system."""
        grafted = mergers.GRAFTED if self.is_grafted(system) else {}
        ema: Flags = {"--store-ema": ()} if self.recipe.train.weights == "ema" else {}
        own_flags = self.recipe.systems[system].flags
        merged = flags.layered(self.shared_flags(start=start), own_flags, grafted, ema)
        if self.recipe.is_tuned(system) and not (start and self.recipe.trains_start):
            # Until its rate is chosen, the first stands in, so that the flags can be checked.
            first = str(self.recipe.train.learning_rates[0])
            merged["--lr"] = (self.rates.get(system, first),)
        if self.defaults == 1 and mergers.may_use_default_temperature(merged, bool(self.plugins)):
            merged[mergers.FORMER_TEMPERATURE] = ()
        return self._with_cpu_precision(merged)

    def _with_cpu_precision(self, merged: Flags) -> Flags:
        """Fix the fast task's precision, which would otherwise follow each training's processor."""
        if merged.get("--task") != ("fast_translation",):
            is_from_user = flags.CPU_PRECISION in {**self.recipe.train.flags, **self.extra_flags}
            return merged if is_from_user else flags.without(merged, [flags.CPU_PRECISION])
        if flags.value(merged, flags.CPU_PRECISION, "auto") != "auto":
            return merged
        return {**merged, flags.CPU_PRECISION: (self.batch.cpu_precision,)}

    def decode_flags(self) -> Flags:
        """Give the recipe's. An earlier release's run keeps its limit of 200 subwords."""
        search = self.recipe.decode.flags
        has_limit = "--max-len-a" in search or "--max-len-b" in search
        if self.defaults < RAW_TEXT_DEFAULTS and not has_limit:
            return {**search, "--max-len-b": ("200",)}
        return search

    def is_grafted(self, system: str) -> bool:
        return self.recipe.graft is not None and system != self.recipe.baseline

    def is_validation_only(self, valid: str | None) -> bool:
        """Tell whether the endpoint is the validation set, so that no test set is translated."""
        return self.recipe.score.endpoint == [valid]

    def needs_loss(self, set_name: str, valid: str) -> bool:
        return set_name in (valid, *self.recipe.score.endpoint)

    def check(self) -> None:
        """Refuse a recipe that makes no sense together with the flags after `--`."""
        systems = self.recipe.systems
        for flag in self.extra_flags:
            if all(flag in system.flags for system in systems.values()):
                raise UsageError(f"after --: {flag} would do nothing, as every system sets its own")
        self._check_rates()
        for name, members in self.recipe.grids.items():
            for flag in self.shared_flags():
                if len({flag in systems[member].flags for member in members}) > 1:
                    raise UsageError(
                        f"[systems.{name}] grid cannot turn off {flag}, which all systems share"
                    )
        for name in systems:
            if not flags.length(self.flags_of(name, start=True)):
                raise UsageError(f"{name} would train for ever; give {' or '.join(LENGTH)}")
            for start in (True, False):
                if len(kinds := flags.precisions(self.flags_of(name, start=start))) > 1:
                    raise UsageError(f"{name} would train in {' and '.join(sorted(kinds))} at once")

    def _check_rates(self) -> None:
        recipe = self.recipe
        if not recipe.train.learning_rates:
            return
        # Under [train], it is still the rate of the start that a graft trains.
        places = {"[train] flags": {} if recipe.trains_start else recipe.train.flags}
        places |= {"[graft] flags": recipe.graft.flags} if recipe.graft else {}
        for place, given in {**places, "after --": self.extra_flags}.items():
            if "--lr" in given:
                raise UsageError(f"{place}: --lr cannot go with [train] learning_rates")
        if not any(map(recipe.is_tuned, recipe.systems)):
            raise UsageError("[train] learning_rates would do nothing: each system has its own")

    def check_data(self, valid: str, tests: Sequence[str], *, joint: bool, lowercase: bool) -> None:
        """Refuse data with these sets and settings, if the recipe does not fit it."""
        score, systems = self.recipe.score, self.recipe.systems
        if valid in score.endpoint and (self.recipe.scan or len(score.endpoint) > 1):
            raise UsageError(
                f"[score] endpoint: the validation set, {valid}, goes with neither a test set nor "
                "a scan"
            )
        for name in score.endpoint:
            if name not in (valid, *tests):
                raise UsageError(
                    f"[score] endpoint names {name}, but the data's test sets are "
                    f"{', '.join(tests) or 'none'}"
                )
        if lowercase and not (score.lowercase or score.protocol == "nist"):
            raise UsageError("the data is lower-cased and the score is not; set [score] lowercase")
        if not joint and any("--share-all-embeddings" in self.flags_of(name) for name in systems):
            raise UsageError('--share-all-embeddings needs [data] vocab = "joint"')

    def notes_on_extra_flags(self, selected: set[str]) -> Iterator[str]:
        """Say where a flag after `--` applies to fewer or more trainings than one might think."""
        systems = {name: system for name, system in self.recipe.systems.items() if name in selected}
        for flag in self.extra_flags:
            if owners := [name for name, system in systems.items() if flag in system.flags]:
                yield f"{flag} does not apply to {', '.join(owners)}: a system's own flags win"
            if self.recipe.trains_start and self.recipe.graft and flag in self.recipe.graft.flags:
                yield f"{flag} applies both to the start and to the trainings grafted onto it"

"""A recipe with the command line's flags and a batch size, and the flags that follow from them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.spec import flags, mergers
from fairseq_caps.experiment.spec.batch import Batch
from fairseq_caps.experiment.spec.flags import LENGTH, Flags
from fairseq_caps.experiment.spec.recipe import Recipe

Plugins = dict[str, str]  # the SHA-256 of each, by name

# Counts the releases that changed a default on which trainings depend, or a shipped recipe.
DEFAULTS = 3
# Runs begun before this count keep Moses, unpaired seeds and a limit of 200 subwords.
RAW_TEXT_DEFAULTS = 3


def is_user_dir(plugin: str) -> bool:
    return plugin.endswith("/")


@dataclass(frozen=True)
class ResolvedConfig:
    """All that decides a run's results, but for the text of its corpus."""

    recipe: Recipe
    extra_flags: Flags  # those after `--`
    batch: Batch
    plugins: Plugins = field(default_factory=dict)
    defaults: int = DEFAULTS  # those under which the run was begun

    def shared_flags(self, *, start: bool = False) -> Flags:
        """With `start`, those of the training that a graft starts from."""
        given = flags.without(self.recipe.train.flags, ["--user-dir"])  # one of the plugins
        if self.recipe.graft and not start:
            # Whichever of the two [graft] counts in, the start's length must not cap it.
            given = flags.layered(flags.without(given, LENGTH), self.recipe.graft.flags)
        given = flags.layered(given, self.extra_flags, self.batch.flags)
        if self.batch.fp16 and flags.precisions(given) <= {"fp16"}:
            given["--fp16"] = ()
        return self._with_cpu_precision(given)

    def flags_of(self, system: str, *, start: bool = False) -> Flags:
        added = mergers.GRAFTED if self.is_grafted(system) else {}
        ema: Flags = {"--store-ema": ()} if self.recipe.train.weights == "ema" else {}
        own = self.recipe.systems[system].flags
        given = flags.layered(self.shared_flags(start=start), own, added, ema)
        if self.defaults == 1 and mergers.may_use_default_temperature(given, bool(self.plugins)):
            given[mergers.FORMER_TEMPERATURE] = ()
        return self._with_cpu_precision(given)

    def _with_cpu_precision(self, given: Flags) -> Flags:
        """The run chooses, or each training would follow the processor that it happened to get."""
        if given.get("--task") != ("fast_translation",):
            is_ours = flags.CPU_PRECISION not in {**self.recipe.train.flags, **self.extra_flags}
            return flags.without(given, [flags.CPU_PRECISION] * is_ours)
        if flags.value(given, flags.CPU_PRECISION, "auto") != "auto":
            return given
        return {**given, flags.CPU_PRECISION: (self.batch.cpu_precision,)}

    def with_length_limit(self, given: Flags) -> Flags:
        """These decoding flags. An earlier release's run keeps its 200 subwords, for all seeds."""
        is_open = given.keys().isdisjoint(("--max-len-a", "--max-len-b"))
        if is_open and self.defaults < RAW_TEXT_DEFAULTS:
            return {**given, "--max-len-b": ("200",)}
        return given

    def is_grafted(self, system: str) -> bool:
        return self.recipe.graft is not None and system != self.recipe.baseline

    def check(self) -> None:
        """Refuse what a recipe may hold, but not together with the flags after `--`."""
        systems = self.recipe.systems
        for flag in self.extra_flags:
            if all(flag in system.flags for system in systems.values()):
                raise UsageError(f"after --: {flag} would do nothing, as every system sets its own")
        for name, members in self.recipe.grids.items():
            given = [systems[member].flags for member in members]
            for flag in self.shared_flags().keys() & set().union(*given):
                if not all(flag in own for own in given):
                    raise UsageError(
                        f"[systems.{name}] grid cannot turn off {flag}, which all share"
                    )
        for name, system in systems.items():
            own = {**self.shared_flags(start=True), **system.flags}
            if not any(flags.count(own, flag) for flag in LENGTH):
                raise UsageError(f"{name} would train for ever; give {' or '.join(LENGTH)}")
            for start in (True, False):
                if len(kinds := flags.precisions(self.flags_of(name, start=start))) > 1:
                    raise UsageError(f"{name} would train in {' and '.join(sorted(kinds))} at once")

    def is_validation_only(self, valid: str | None) -> bool:
        """Whether the endpoint is the validation set, so that no test set is translated."""
        return self.recipe.score.endpoint == [valid]

    def is_loss_tested(self, name: str, valid: str) -> bool:
        return name in (valid, *self.recipe.score.endpoint)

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

    def notes_on_extra_flags(self, chosen: set[str]) -> Iterator[str]:
        """A system's flags define it, and win: `-- --caps-positions Dec6` leaves stock stock."""
        systems = {name: one for name, one in self.recipe.systems.items() if name in chosen}
        for flag in self.extra_flags:
            if owners := [name for name, system in systems.items() if flag in system.flags]:
                yield f"{flag} does not apply to {', '.join(owners)}: a system's own flags win"
        for flag in self.extra_flags:
            if self.recipe.graft and flag in self.recipe.graft.flags:
                yield f"{flag} applies both to the start and to the training that goes on from it"

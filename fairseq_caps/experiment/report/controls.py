"""Which systems are the controls of which: for the routing, and for the added weights."""

from collections.abc import Iterator

from fairseq_caps.experiment.report.results import SystemSummary, TrainingResult
from fairseq_caps.experiment.spec import mergers, settings
from fairseq_caps.experiment.spec.config import ResolvedConfig
from fairseq_caps.experiment.store.plugins import option_flags
from fairseq_caps.routing.registry import built_in_mergers

_NEGLIGIBLE = 0.001  # of the baseline's parameters
_NEAR = 0.1  # of the parameters that a system adds
_SIZE_FLAG_ENDINGS = ("--arch", "-dim", "-layers", "-heads")

Families = dict[str, list[str]]  # the systems that are tested against each control


class Controls:
    """The controls among `systems`, whose first is the baseline, as their flags and sizes show."""

    def __init__(
        self, config: ResolvedConfig, systems: list[SystemSummary], trainings: list[TrainingResult]
    ) -> None:
        self._baseline, *others = systems
        self._negligible = _NEGLIGIBLE * (self._baseline.parameters or 0)
        self._added = {system.name: system.parameters_added or 0 for system in others}
        self._flags = {name: mergers.spelt_out(config.flags_of(name)) for name in self._added}
        self._merger = {
            name: mergers.name_in(flags)
            for name, flags in self._flags.items()
            if mergers.has_merger(flags)
        }
        self._controls: set[str] = set()  # these need no control of their own
        self.of_routing: Families = {}
        self.of_size: Families = {}
        recorded = {training.system: training.control for training in trainings if training.control}
        for name in self._merger:
            # Older trainings did not record their merger's control.
            wanted = recorded.get(name) or mergers.control_of(self._flags[name], built_in_mergers())
            candidates = [other for other, merger in self._merger.items() if merger == wanted]
            self._assign(name, candidates, self.of_routing)
        plain = [name for name in self._flags if name not in self._merger]
        for name in filter(self._needs_control_for_size, self._merger):
            candidates = [other for other in plain if self._is_as_large(other, name)]
            self._assign(name, candidates, self.of_size)

    def caveats(self) -> Iterator[str]:
        controlled = set()
        for control, names in (*self.of_routing.items(), *self.of_size.items()):
            for name in names:
                if extra := self._confounds(name, control):
                    yield f"{name} and its control {control} also differ in {', '.join(extra)}."
                if self._is_as_large(control, name):
                    controlled.add(name)
        needing = filter(self._needs_control_for_size, self._flags)
        if sizes := [
            f"{name} ({self._added[name]:+,})" for name in needing if name not in controlled
        ]:
            yield (
                f"No control for size: the parameters of {', '.join(sizes)} differ in number from "
                f"{self._baseline.name}'s, which alone may explain a difference in score. To rule "
                "that out, add the merger's control, or a model of the same size with no merger."
            )

    def _assign(self, name: str, candidates: list[str], families: Families) -> None:
        """Put a system in the family of the candidate that is most like it, if there is any."""

        def distance(control: str) -> tuple[int, int]:
            differing = settings.differing_flags(self._flags[name], self._flags[control])
            return len(self._confounds(name, control)), len(differing)

        if candidates:
            families.setdefault(min(candidates, key=distance), []).append(name)
            self._controls.update(candidates)

    def _needs_control_for_size(self, name: str) -> bool:
        return name not in self._controls and abs(self._added[name]) > self._negligible

    def _is_as_large(self, control: str, name: str) -> bool:
        slack = max(_NEAR * abs(self._added[name]), self._negligible)
        return abs(self._added[control] - self._added[name]) <= slack

    def _confounds(self, name: str, control: str) -> list[str]:
        """List what differs between a system and its control, beyond what has to."""
        differing = settings.differing_flags(self._flags[name], self._flags[control])
        expected = set(filter(mergers.is_of_merger, differing))
        if control in self._merger:
            # The two could have agreed on their placement, and on each option of the control.
            merger = built_in_mergers().get(self._merger[control])
            options = option_flags([merger] if merger else [])
            expected -= {*mergers.OF_PLACEMENT, *self._flags[control], *options}
            expected.add("--caps-routing")
        else:
            expected |= {flag for flag in differing if flag.endswith(_SIZE_FLAG_ENDINGS)}
        confounds = [flag for flag in differing if flag not in expected]
        return confounds if self._is_as_large(control, name) else [*confounds, "size"]

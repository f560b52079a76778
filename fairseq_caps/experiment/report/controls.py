"""Which systems are the controls of which: for the routing, and for the added weights."""

from collections.abc import Iterator

from fairseq_caps.experiment.report.results import SystemSummary, TrainingResult
from fairseq_caps.experiment.spec import mergers, settings
from fairseq_caps.experiment.spec.config import ResolvedConfig
from fairseq_caps.experiment.store.plugins import option_flags
from fairseq_caps.routing.registry import built_in_mergers

_NEGLIGIBLE = 0.001  # of the baseline's parameters
_NEAR = 0.1  # of the parameters that a system adds
_OF_SIZE = ("--arch", "-dim", "-layers", "-heads")  # how the flags end that resize a model

Families = dict[str, list[str]]  # the systems that are tested against each control


class Controls:
    def __init__(
        self, config: ResolvedConfig, systems: list[SystemSummary], trainings: list[TrainingResult]
    ) -> None:
        """`systems` has the baseline first."""
        self._base, *others = systems
        self._flags = {one.name: mergers.spelt_out(config.flags_of(one.name)) for one in others}
        self._added = {one.name: one.parameters_added or 0 for one in others}
        self._merger = {
            n: mergers.name_in(f) for n, f in self._flags.items() if mergers.has_merger(f)
        }
        self._serving: set[str] = set()  # a control needs none of its own
        self.of_routing: Families = {}
        self.of_size: Families = {}
        named = {one.system: one.control for one in trainings if one.control}
        for name in self._merger:
            # Trainings from before the field recorded none.
            control = named.get(name) or mergers.control_of(self._flags[name], built_in_mergers())
            found = [one for one, merger in self._merger.items() if merger == control]
            self._assign(name, found, self.of_routing)
        plain = [name for name in self._flags if name not in self._merger]
        for name in filter(self._needs_control_for_size, self._merger):
            self._assign(name, [one for one in plain if self._is_as_large(one, name)], self.of_size)

    def caveats(self) -> Iterator[str]:
        controlled = set()
        for control, names in (*self.of_routing.items(), *self.of_size.items()):
            for name in names:
                if unlike := self._unlike(name, control):
                    yield f"{name} and its control {control} also differ in {', '.join(unlike)}."
                if self._is_as_large(control, name):
                    controlled.add(name)
        needing = filter(self._needs_control_for_size, self._flags)
        if sizes := [f"{n} ({self._added[n]:+,})" for n in needing if n not in controlled]:
            yield (
                f"No control for size: the parameters of {', '.join(sizes)} differ from "
                f"{self._base.name}'s, which alone may explain a difference. A merger is best "
                "tested against its control, or a model of its size with no merger."
            )

    def _assign(self, name: str, controls: list[str], families: Families) -> None:
        """To the control that is most like it, if there is any."""

        def distance(control: str) -> tuple[int, int]:
            differing = settings.differing_flags(self._flags[name], self._flags[control])
            return len(self._unlike(name, control)), len(differing)

        if controls:
            families.setdefault(min(controls, key=distance), []).append(name)
            self._serving.update(controls)

    def _needs_control_for_size(self, name: str) -> bool:
        return name not in self._serving and abs(self._added[name]) > self._negligible()

    def _is_as_large(self, control: str, name: str) -> bool:
        slack = max(_NEAR * abs(self._added[name]), self._negligible())
        return abs(self._added[control] - self._added[name]) <= slack

    def _negligible(self) -> float:
        return _NEGLIGIBLE * (self._base.parameters or 0)

    def _unlike(self, name: str, control: str) -> list[str]:
        """What differs between the two, beyond what must."""
        theirs = self._flags[control]
        differing = settings.differing_flags(self._flags[name], theirs)
        if control in self._merger:
            kind = built_in_mergers().get(self._merger[control])
            taken = {*mergers.OF_PLACEMENT, *theirs, *option_flags(filter(None, [kind]))}
            must = {f for f in differing if mergers.is_of_merger(f) and f not in taken}
            must.add("--caps-routing")
        else:
            must = {f for f in differing if mergers.is_of_merger(f) or f.endswith(_OF_SIZE)}
        found = [flag for flag in differing if flag not in must]
        return found + ["size"] * (not self._is_as_large(control, name))

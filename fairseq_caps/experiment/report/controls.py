"""Which systems are the controls of which: for the routing, and for the added weights."""

from collections.abc import Iterator

from fairseq_caps.experiment.report.results import SystemSummary, TrainingResult
from fairseq_caps.experiment.spec import mergers, settings
from fairseq_caps.experiment.spec.setup import Setup
from fairseq_caps.routing.registry import built_in_mergers

_NEGLIGIBLE = 0.001  # of the baseline's parameters
_NEAR = 0.1  # of the parameters that a system adds

Families = dict[str, list[str]]  # the systems that are tested against each control


class Controls:
    def __init__(
        self, setup: Setup, systems: list[SystemSummary], trainings: list[TrainingResult]
    ) -> None:
        """`systems` has the baseline first."""
        self._base, *others = systems
        self._flags = {one.name: setup.flags_of(one.name) for one in others}
        self._added = {one.name: one.parameters_added or 0 for one in others}
        self._merging = [name for name, flags in self._flags.items() if mergers.has_merger(flags)]
        named = {one.system: one.control for one in trainings if one.control}
        self.of_routing: Families = {}
        self.of_size: Families = {}
        serving: set[str] = set()  # a control needs none of its own
        for name in self._merging:
            # Trainings from before the field recorded none.
            merger = named.get(name) or mergers.control_of(self._flags[name], built_in_mergers())
            if found := [c for c in self._merging if mergers.name_in(self._flags[c]) == merger]:
                self.of_routing.setdefault(self._nearest(name, found), []).append(name)
                serving.update(found)
        self._resized = [n for n in self._merging if n not in serving and self._differs_in_size(n)]
        plain = [name for name in self._flags if name not in self._merging]
        for name in self._resized:
            if found := [one for one in plain if self._is_as_large(one, name)]:
                self.of_size.setdefault(self._nearest(name, found), []).append(name)

    def caveats(self) -> Iterator[str]:
        controlled = {name for names in self.of_size.values() for name in names}
        for control, names in self.of_routing.items():
            for name in names:
                if unlike := self._unlike(name, control):
                    yield f"{name} and its control {control} also differ in {', '.join(unlike)}."
                if self._is_as_large(control, name):
                    controlled.add(name)
        if lacking := [name for name in self._resized if name not in controlled]:
            sizes = ", ".join(f"{name} ({self._added[name]:+,})" for name in lacking)
            yield (
                f"No control for size: the parameters of {sizes} differ from {self._base.name}'s, "
                "which alone may explain a difference. Add the merger's control, or a model of "
                "that size with no merger."
            )

    def _differs_in_size(self, name: str) -> bool:
        return abs(self._added[name]) > _NEGLIGIBLE * (self._base.parameters or 0)

    def _is_as_large(self, control: str, name: str) -> bool:
        slack = max(_NEAR * abs(self._added[name]), _NEGLIGIBLE * (self._base.parameters or 0))
        return abs(self._added[control] - self._added[name]) <= slack

    def _unlike(self, name: str, control: str) -> list[str]:
        """What differs, but for the merger and the options that only one of the two takes."""
        ours, theirs = self._flags[name], self._flags[control]
        differing = settings.differing_flags(ours, theirs)
        found = [flag for flag in differing if not mergers.is_choice_of_merger(flag)]
        return found + ["size"] * (not self._is_as_large(control, name))

    def _nearest(self, name: str, controls: list[str]) -> str:
        def distance(control: str) -> tuple[int, int]:
            differing = settings.differing_flags(self._flags[name], self._flags[control])
            return len(self._unlike(name, control)), len(differing)

        return min(controls, key=distance)

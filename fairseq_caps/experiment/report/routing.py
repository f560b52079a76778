"""Where a run's routing ended flat or frozen, so that a score says little about routing."""

from collections.abc import Iterable
from statistics import fmean

from fairseq_caps.experiment.report.results import TrainingResult

FLAT, FROZEN = 0.95, 0.05  # the couplings' entropy, where 1 is uniform


def idle_places(trainings: Iterable[TrainingResult]) -> dict[str, dict[str, list[str]]]:
    """Under "flat" and "frozen", if there are any, the positions of each system that ended so."""
    ends: dict[tuple[str, str], list[float]] = {}
    for training in trainings:
        for position, curve in training.entropy_curves.items():
            ends.setdefault((training.system, position), []).append(curve[-1][1])
    found: dict[str, dict[str, list[str]]] = {}
    for (system, position), seeds in ends.items():
        if fmean(seeds) >= FLAT or max(seeds) < FROZEN:
            state = "flat" if fmean(seeds) >= FLAT else "frozen"
            found.setdefault(state, {}).setdefault(system, []).append(position)
    return found

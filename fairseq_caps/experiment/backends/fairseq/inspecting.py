"""Inspecting the fairseq models of a run."""

from collections.abc import Callable

from fairseq_caps.corpora import Prepared
from fairseq_caps.experiment.backends.base import SavedModel
from fairseq_caps.experiment.store.training import Training
from fairseq_caps.inspection import loaded
from fairseq_caps.inspection.measure import measure
from fairseq_caps.inspection.stored import Inspection
from fairseq_caps.models.parsing import quietly


def why_not_inspectable(training: Training) -> str | None:
    return loaded.why_not_inspectable(training.model)


@quietly()
def inspect(
    saved: SavedModel,
    data: Prepared,
    sentence: str | None,
    cpu: bool,
    show: Callable[[float], None],
) -> Inspection:
    return measure(loaded.LoadedModel(saved.weights, data.folder, cpu=cpu), sentence, show)

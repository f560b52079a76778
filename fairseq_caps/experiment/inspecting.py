"""Inspecting one checkpoint, or the models of a run."""

import functools
from collections.abc import Callable
from pathlib import Path

from fairseq_caps.display import progress
from fairseq_caps.display.progress import say
from fairseq_caps.display.tables import terminal
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment import report
from fairseq_caps.experiment.backends import get_backend
from fairseq_caps.experiment.backends.base import SavedModel
from fairseq_caps.experiment.store import plugins
from fairseq_caps.experiment.store.run import Run
from fairseq_caps.experiment.store.training import Training
from fairseq_caps.inspection import figures, stored, tables
from fairseq_caps.inspection.loaded import LoadedModel, why_not_inspectable
from fairseq_caps.inspection.measure import measure
from fairseq_caps.models.parsing import quietly


def of_checkpoint(path: Path, data: Path, out: Path, sentence: str | None, *, cpu: bool) -> str:
    """Write the inspection into `out`, and return its table as text."""
    if reason := why_not_inspectable(path):
        raise UsageError(f"there is no routing to inspect: {path} {reason}")
    stored.refuse_foreign_figures(out)
    inspection = _inspect(
        lambda show: measure(LoadedModel(path, data, cpu=cpu), sentence, show), out, path.name
    )
    return f"{terminal(tables.table({'': [inspection]}))}\n\nFigures and JSON: {out}"


def of_run(run: Run, chosen: list[Training], sentence: str | None, cpu: bool, trust: bool) -> str:
    """Inspect each of these models that has couplings, and write the report again."""
    left_out = {t: reason for t in chosen if (reason := _why_left_out(t, trust))}
    reasons = dict.fromkeys(left_out.values())
    if not (routed := [training for training in chosen if training not in left_out]):
        raise UsageError(f"there is no routing to inspect: {'; '.join(reasons)}")
    for reason in reasons:
        say(f"left out: {reason}")
    data, backend = run.open_data(), get_backend(run.recipe.model)
    by_system: dict[str, list[stored.Inspection]] = {}
    for training in routed:
        saved = SavedModel.of(training, data)
        work = functools.partial(backend.inspect, saved, data, sentence, cpu)
        inspection = _inspect(work, training.inspection, str(training))
        by_system.setdefault(training.system, []).append(inspection)
        say(f"{training}: figures and JSON are in {training.inspection}")
    report.write(run, reopen=True)
    return f"{terminal(tables.table(by_system))}\n\nReport: {run.root / 'report.html'}"


def _why_left_out(training: Training, trust: bool) -> str | None:
    try:
        plugins.import_for(training, trusted=trust)
    except plugins.UntrustedPluginError as error:
        return str(error)
    if not training.model.exists():
        raise UsageError(f"{training.model} is missing")
    reason = get_backend(training.config.recipe.model).why_not_inspectable(training)
    return reason and f"{training.system} {reason}"


def _inspect(
    measure_routing: Callable[[Callable[[float], None]], stored.Inspection], out: Path, name: str
) -> stored.Inspection:
    with progress.task(f"inspecting {name}", 1) as show, quietly():
        inspection = measure_routing(lambda done: show(done, f"{done:.0%}"))
        stored.write(out, inspection, figures.draw(inspection, ("svg", "png")))
    if skipped := inspection["sentences_too_long"]:
        say(f"warning: {skipped:,} validation pair(s) are too long for {name}, and are left out")
    return inspection

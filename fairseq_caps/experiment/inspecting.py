"""Inspecting one checkpoint, or the models of a run."""

import warnings
from pathlib import Path

from fairseq_caps.display import progress
from fairseq_caps.display.progress import say
from fairseq_caps.display.tables import terminal
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment import report
from fairseq_caps.experiment.store.run import Run
from fairseq_caps.inspection import figures, stored, tables
from fairseq_caps.inspection.measure import measure
from fairseq_caps.inspection.subject import Subject, layout_of


def of_checkpoint(path: Path, data: Path, out: Path, sentence: str | None, *, cpu: bool) -> str:
    """Write the inspection into `out`, and return its table as text."""
    if not layout_of(path):
        raise UsageError(f"{path} has no capsule block, so there is no routing to inspect")
    stored.check_ours(out)
    found = _inspect(path, data, out, sentence, cpu, path.name)
    return f"{terminal(tables.table({'': [found]}))}\n\nFigures and JSON: {out}"


def of_run(
    run: Run, system: str | None, seed: int | None, sentence: str | None, *, cpu: bool
) -> str:
    """Inspect each matching model that has blocks, and write the report again."""
    trainings = run.find_trained(system, seed)
    for training in trainings:
        if not training.model.is_file():
            raise UsageError(f"{training.model} is missing")
    routed = [training for training in trainings if layout_of(training.model)]
    if not routed:
        raise UsageError(
            f"no capsule block in {', '.join(map(str, trainings))}, so there is no routing to "
            "inspect"
        )
    data = run.open_data()
    found: dict[str, list[stored.Inspection]] = {}
    for one in routed:
        inspection = _inspect(one.model, data.folder, one.inspection, sentence, cpu, str(one))
        found.setdefault(one.system, []).append(inspection)
        say(f"{one}: figures and JSON are in {one.inspection}")
    report.write(run)
    return f"{terminal(tables.table(found))}\n\nReport: {run.root / 'report.html'}"


def _inspect(
    path: Path, data: Path, out: Path, sentence: str | None, cpu: bool, name: str
) -> stored.Inspection:
    with progress.task(f"inspecting {name}", 1) as show, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Support for mismatched key_padding_mask")  # fairseq's
        subject = Subject(path, data, cpu=cpu)
        found = measure(subject, sentence, lambda done: show(done, f"{done:.0%}"))
        stored.write(out, found, figures.draw(found, ("svg", "png")))
    if skipped := found["sentences_too_long"]:
        say(f"warning: {skipped:,} validation pair(s) are too long for {name}, and are left out")
    return found

"""Making a run longer. Its results so far become a run folder of their own, under earlier/."""

import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path

from fairseq_caps.display.progress import say
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.spec import flags, length
from fairseq_caps.experiment.spec.flags import LENGTH
from fairseq_caps.experiment.spec.setup import Setup
from fairseq_caps.experiment.store import checkpoints, logs, records
from fairseq_caps.experiment.store.copying import copy, link_or_copy
from fairseq_caps.experiment.store.run import RECORD, Run
from fairseq_caps.experiment.store.training import AFTERWARDS, BEST, Training, own_checkpoints
from fairseq_caps.inspection import stored as inspections

EARLIER = "earlier"
# What a report, and a translation, can do without.
_NOT_KEPT = re.compile(
    rf"({EARLIER}|text|data/work)/.*|data/data-bin/train\..*|(.*/)?\..*"
    r"|(systems/[^/]+|start)/seed\d+/(checkpoints/.*|resume\.pt|grafted\.pt)"
)


def is_longer(stored: Run, setup: Setup) -> bool:
    """Whether `setup` would make trainings longer that `stored` has started."""
    grows = length.is_longer(stored.setup.shared_flags(), setup.shared_flags())
    return grows and any(one.started for one in stored.trainings)


def check(stored: Run, setup: Setup) -> None:
    """Every training must be able to go on, or none does."""
    starts = (length.of(one.shared_flags(start=True)) for one in (stored.setup, setup))
    if setup.recipe.graft and next(starts) != next(starts):
        raise _refusal(stored, "its systems went on from the start; lengthen [graft] flags instead")
    for training in stored.trainings:
        if training.started and (reason := _obstacle(training, setup)):
            raise _refusal(stored, reason)


def _refusal(run: Run, reason: str) -> UsageError:
    return UsageError(f"{run.root} cannot be trained longer: {reason}. Or give another --out")


def _obstacle(training: Training, setup: Setup) -> str | None:
    old, new = training.flags, setup.flags_of(training.system)
    if own := [flag for flag in LENGTH if flag in setup.recipe.systems[training.system].flags]:
        return f"{training.system} sets its own {own[0]}, and all systems must go on alike"
    if reason := length.obstacle(old, new):
        return reason
    if not training.trained:
        return None
    summary = training.summary()
    ended_by = LENGTH[summary.updates != flags.count(old, "--max-update")]
    if flags.count(old, ended_by) == flags.count(new, ended_by) != 0:
        return f"{training} was ended by {ended_by}, which is no larger"
    needed = [training.model] * (setup.recipe.train.weights == "best")
    if not (summary.checkpoints_kept and own_checkpoints(training.checkpoints)):
        if not (summary.resume_name and training.resume_file.exists()):
            return (
                f"{training} kept no checkpoint to go on from, as after --drop-checkpoints or "
                "with an earlier release"
            )
        needed.append(training.resume_file)
    lost = (path for path in needed if not (path.exists() and checkpoints.is_whole(path)))
    return next((f"{path} is missing or damaged" for path in lost), None)


def reopen(stored: Run, run: Run) -> Run:
    """Set aside the results of `stored`, and leave its trainings unfinished. Gives `run` to save.

    Until that is saved, the folder is a sound one of the old length, wherever this is stopped.
    """
    was = flags.text(length.of(stored.setup.shared_flags()))
    done = records.Extension(length=was, tested=False, folder=None)
    folder = Path(EARLIER, re.sub(r"\W+", "-", was).strip("-"))
    if stored.trained():
        _set_aside(stored.root, stored.root / folder)
    if (stored.root / folder / RECORD).exists():
        before = Run.open(stored.root / folder)
        sets = {name for one in before.trainings for name in one.translated_sets()}
        done.folder, done.tested = folder.as_posix(), bool(sets - {stored.valid})
        say(f"the results of {was} are kept in {before.root}")
        _remove_linked(stored.root / AFTERWARDS, before.root / AFTERWARDS)
    for training in stored.trainings:
        if training.started:
            _reopen(training)
    return dataclasses.replace(run, extensions=(*stored.extensions, done))


def _remove_linked(folder: Path, kept: Path) -> None:
    for path in [*sorted(folder.rglob("*"), reverse=True), folder]:
        if path.is_file() and (kept / path.relative_to(folder)).exists():
            path.unlink()
        elif path.is_dir() and not any(path.iterdir()):
            path.rmdir()


def _files_in(folder: Path) -> Iterator[Path]:
    return (path for path in sorted(folder.rglob("*")) if path.is_file())


def _set_aside(root: Path, target: Path) -> None:
    for path in sorted(_files_in(root), key=lambda path: path == root / RECORD):  # that one last
        name = path.relative_to(root)
        if not _NOT_KEPT.fullmatch(name.as_posix()):
            (target / name).unlink(missing_ok=True)
            (copy if path.suffix == ".log" else link_or_copy)(path, target / name)  # a log grows


def _reopen(training: Training) -> None:
    with open(training.log, "a") as log:
        log.write(f"\n{logs.EXTENDED}\n")
    if not training.trained:
        return
    name = training.summary().resume_name
    if name and training.resume_file.exists():
        # Copies, since fairseq writes into these, and the files may have other links.
        copy(training.resume_file, training.checkpoints / name)
        if training.setup.recipe.train.weights == "best":
            copy(training.model, training.checkpoints / BEST)
    inspections.remove(training.inspection)
    training.remove_translations()
    for path in (training.summary_file, training.model, training.resume_file):
        path.unlink(missing_ok=True)

"""Making a run longer. Its results so far become a run folder of their own, under earlier/."""

import dataclasses
import math
import os
import re
from pathlib import Path

from fairseq_caps.display.progress import say
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.spec import flags, length
from fairseq_caps.experiment.spec.config import ResolvedConfig
from fairseq_caps.experiment.spec.flags import LENGTH
from fairseq_caps.experiment.store import checkpoints, logs, records
from fairseq_caps.experiment.store.copying import copy, link_or_copy
from fairseq_caps.experiment.store.run import DATA, RECORD, Run
from fairseq_caps.experiment.store.training import AFTERWARDS, BEST, Training, own_checkpoints
from fairseq_caps.inspection import stored as inspections

EARLIER = "earlier"
_KEPT = ("systems", "start", DATA, AFTERWARDS, "plugins", "figures")  # and the files beside them
# What a report, and a translation, can do without.
_NOT_KEPT = re.compile(
    r"data/work/.*|data/data-bin/train\..*|(.*/)?\..*"
    r"|(systems/[^/]+|start)/seed\d+/(checkpoints/.*|resume\.pt|grafted\.pt)"
)


def is_longer(stored: Run, config: ResolvedConfig) -> bool:
    """Whether `config` would make trainings longer that `stored` has started."""
    grows = length.is_longer(stored.config.shared_flags(), config.shared_flags())
    return grows and any(one.started for one in stored.trainings)


def can_end_sooner(stored: Run, config: ResolvedConfig) -> bool:
    """Whether `config` takes back part of an extension that no training has come to yet.

    Any other shorter length is likelier to be a forgotten flag.
    """
    if not stored.extensions:
        return False
    old, new = stored.config.shared_flags(), config.shared_flags()
    before = [flags.read(one.length, {}) for one in stored.extensions]
    if not all(length.is_longer(*pair) for pair in [(new, old), *((one, new) for one in before)]):
        return False
    updates, epochs = (flags.count(new, flag) or math.inf for flag in LENGTH)
    for training in (one for one in stored.trainings if one.started):
        if training.diverged:
            continue
        if training.trained or length.obstacle(config.flags_of(training.system), training.flags):
            return False
        for path in filter(checkpoints.is_whole, own_checkpoints(training.checkpoints)):
            state = checkpoints.load(path, "meta")
            if checkpoints.updates_in(state) >= updates or checkpoints.epoch_in(state) > epochs:
                return False
    return True


def check(stored: Run, config: ResolvedConfig) -> None:
    """Every training must be able to go on, or none does."""
    starts = (length.of(one.shared_flags(start=True)) for one in (stored.config, config))
    if config.recipe.graft and next(starts) != next(starts):
        raise _refusal(stored, "its systems went on from the start; lengthen [graft] flags instead")
    for training in stored.trainings:
        if training.started and (reason := _obstacle(training, config)):
            raise _refusal(stored, reason)


def _refusal(run: Run, reason: str) -> UsageError:
    return UsageError(f"{run.root} cannot be trained longer: {reason}. Or give another --out")


def _obstacle(training: Training, config: ResolvedConfig) -> str | None:
    old, new = training.flags, config.flags_of(training.system)
    if own := [flag for flag in LENGTH if flag in config.recipe.systems[training.system].flags]:
        return f"{training.system} sets its own {own[0]}, and all systems must go on alike"
    if reason := length.obstacle(old, new):
        return reason
    if not training.trained or training.diverged:
        return None
    summary = training.summary()
    ended_by = LENGTH[summary.updates != flags.count(old, "--max-update")]
    if flags.count(old, ended_by) == flags.count(new, ended_by) != 0:
        return f"{training} was ended by {ended_by}, which is no larger"
    needed = [training.model] * (config.recipe.train.weights == "best")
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
    was = flags.text(length.of(stored.config.shared_flags()))
    folder, extensions = Path(EARLIER, re.sub(r"\W+", "-", was).strip("-")), stored.extensions
    if stored.trained():
        _set_aside(stored.root, stored.root / folder)
    if (stored.root / folder / RECORD).exists():  # or else there was no result yet
        before = Run.open(stored.root / folder)
        tested = any(one.tested_sets(stored.valid) for one in before.trainings)
        extensions += (records.Extension(length=was, tested=tested, folder=folder.as_posix()),)
        say(f"the results of {was} are kept in {before.root}")
        _remove_linked(stored.root / AFTERWARDS, before.root / AFTERWARDS)
    for training in stored.trainings:
        if training.started and not training.diverged:
            _reopen(training)
    return dataclasses.replace(run, extensions=extensions)


def _remove_linked(folder: Path, kept: Path) -> None:
    for path in _files_in(folder):
        if (kept / path.relative_to(folder)).exists():
            path.unlink()


def _files_in(folder: Path) -> list[Path]:
    """Through links too, as to a cluster's scratch disk."""
    found = os.walk(folder, followlinks=True)
    return [Path(parent, name) for parent, _, names in found for name in names]


def _set_aside(root: Path, target: Path) -> None:
    beside = (path for path in root.iterdir() if path.name != RECORD)
    below = (path for folder in _KEPT for path in _files_in(root / folder))
    for path in filter(Path.is_file, (*below, *beside, root / RECORD)):  # the record last
        name = path.relative_to(root)
        if not _NOT_KEPT.fullmatch(name.as_posix()):
            (target / name).unlink(missing_ok=True)
            bring = copy if path.suffix == ".log" else link_or_copy  # a log grows
            bring(path.resolve(), target / name)


def _reopen(training: Training) -> None:
    with open(training.log, "a") as log:
        log.write(f"\n{logs.EXTENDED}\n")
    if not training.trained:
        return
    name = training.summary().resume_name
    if name and training.resume_file.exists():
        # Copies, since fairseq writes into these, and the files may have other links.
        copy(training.resume_file, training.checkpoints / name)
        if training.config.recipe.train.weights == "best":
            copy(training.model, training.checkpoints / BEST)
    inspections.remove(training.inspection)
    training.remove_translations()
    for path in (training.summary_file, training.model, training.resume_file):
        path.unlink(missing_ok=True)

"""Training a run longer. Its results so far become a run folder of their own, under earlier/."""

import dataclasses
import os
import re
from pathlib import Path

from fairseq_caps import files
from fairseq_caps.display.progress import say
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.backends import get_backend
from fairseq_caps.experiment.spec import flags
from fairseq_caps.experiment.spec.config import ResolvedConfig
from fairseq_caps.experiment.spec.flags import LENGTH
from fairseq_caps.experiment.store import records
from fairseq_caps.experiment.store.run import DATA, RECORD, Run
from fairseq_caps.experiment.store.training import AFTERWARDS, Training
from fairseq_caps.inspection import stored as inspections

EARLIER = "earlier"
_KEPT = ("systems", "start", DATA, AFTERWARDS, "plugins", "figures")  # and the files beside them
# What a report, and a translation, can do without.
_NOT_KEPT = re.compile(
    r"data/work/.*|data/data-bin/train\..*|(.*/)?\..*"
    r"|(systems/[^/]+|start)/seed\d+/(checkpoints/.*|resume\.pt|grafted\.pt)"
)


def is_longer(stored: Run, config: ResolvedConfig) -> bool:
    """Tell whether `config` would extend trainings that the stored run has started."""
    grows = flags.is_longer(stored.config.shared_flags(), config.shared_flags())
    return grows and any(training.started for training in stored.trainings)


def can_stop_sooner(stored: Run, config: ResolvedConfig) -> bool:
    """Tell whether `config` takes back part of an extension that no training has reached yet.

    Any other shorter length is likelier to be a forgotten flag, and is refused.
    """
    new = config.shared_flags()
    earlier = [flags.read(extension.length, {}) for extension in stored.extensions]
    is_between = flags.is_longer(new, stored.config.shared_flags())
    is_between &= bool(earlier) and all(flags.is_longer(length, new) for length in earlier)
    return is_between and all(
        not training.trained and get_backend(config.recipe.model).can_stop_sooner(training, config)
        for training in _to_resume(stored)
    )


def _to_resume(run: Run) -> list[Training]:
    return [training for training in run.trainings if training.started and not training.diverged]


def check(stored: Run, config: ResolvedConfig) -> None:
    """Refuse the extension unless every training can take part in it."""
    if reason := _why_not_extendable(stored, config):
        raise UsageError(
            f"{stored.root} cannot be trained longer: {reason}. To start anew, give another --out"
        )


def _why_not_extendable(stored: Run, config: ResolvedConfig) -> str | None:
    old, new = (flags.length(c.shared_flags(start=True)) for c in (stored.config, config))
    if config.recipe.train.learning_rates:
        return "its learning rates were chosen for the present length"
    if config.recipe.trains_start and old != new:
        return "its systems were grafted onto the finished start; lengthen [graft] flags instead"
    for training in (training for training in stored.trainings if training.started):
        for flag in filter(config.recipe.systems[training.system].flags.__contains__, LENGTH):
            return f"{training.system} sets its own {flag}, and all systems must be extended alike"
        if reason := get_backend(config.recipe.model).why_not_extendable(training, config):
            return reason
    return None


def reopen(stored: Run, run: Run) -> Run:
    """Set aside the stored results, and leave the trainings unfinished. Give `run` to be saved.

    Until it is saved, the folder is a sound one of the old length, wherever this is interrupted.
    """
    length = flags.text(flags.length(stored.config.shared_flags()))
    folder, extensions = Path(EARLIER, re.sub(r"\W+", "-", length).strip("-")), stored.extensions
    if stored.trained():
        _set_aside(stored.root, stored.root / folder)
    if (stored.root / folder / RECORD).exists():  # or else there was no result yet
        earlier = Run.open(stored.root / folder)
        tested = any(training.tested_sets(stored.valid) for training in earlier.trainings)
        extensions += (records.Extension(length=length, tested=tested, folder=folder.as_posix()),)
        say(f"the results of {length} are kept in {earlier.root}")
        for path in _files_in(stored.root / AFTERWARDS):  # they belong to the shorter models
            if (earlier.root / path.relative_to(stored.root)).exists():
                path.unlink()
    for training in _to_resume(stored):
        get_backend(run.recipe.model).prepare_extension(training)
        if training.trained:
            inspections.remove(training.inspection)
            training.remove_translations()
            for path in (training.summary_file, training.model, training.resume_file):
                path.unlink(missing_ok=True)
    return dataclasses.replace(run, extensions=extensions)


def _files_in(folder: Path) -> list[Path]:
    """List all files below a folder, also through links, as to a cluster's scratch disk."""
    tree = os.walk(folder, followlinks=True)
    return [Path(parent, name) for parent, _, names in tree for name in names]


def _set_aside(root: Path, target: Path) -> None:
    beside = (path for path in root.iterdir() if path.name != RECORD)
    below = (path for folder in _KEPT for path in _files_in(root / folder))
    for path in filter(Path.is_file, (*below, *beside, root / RECORD)):  # the record last
        name = path.relative_to(root)
        if not _NOT_KEPT.fullmatch(name.as_posix()):
            (target / name).unlink(missing_ok=True)
            bring = files.copy if path.suffix == ".log" else files.link_or_copy  # a log grows
            bring(path.resolve(), target / name)

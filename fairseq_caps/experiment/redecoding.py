"""`decode`: a run's models on other sets or with other flags, kept apart from the verdict."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fairseq_caps import files
from fairseq_caps.corpora import Prepared, further_sets
from fairseq_caps.corpora.reading.corpus import Segments
from fairseq_caps.errors import OptionError, UsageError
from fairseq_caps.experiment import report
from fairseq_caps.experiment.launch import hardware, jobs, preflight
from fairseq_caps.experiment.launch.outside import Scorer
from fairseq_caps.experiment.launch.stages import Stages
from fairseq_caps.experiment.spec import flags, scan, settings
from fairseq_caps.experiment.store import extra_evaluation, plugins, scores
from fairseq_caps.experiment.store.copying import copy
from fairseq_caps.experiment.store.extra_evaluation import ExtraEvaluation
from fairseq_caps.experiment.store.run import Run
from fairseq_caps.experiment.store.training import Training

_NAME = re.compile(r"\w[\w.+-]{0,99}")


def plan(
    run: Run, name: str | None, words: Sequence[str], tests: Sequence[str], reading: dict[str, Any]
) -> tuple[ExtraEvaluation, dict[str, Segments]]:
    """Read and check what is asked. Gives the decoding, and its new sets."""
    run.find_trained()
    data, given = run.open_data(), flags.parse(words, "after --", flags.NOT_FOR_DECODING)
    if not given and not tests:
        raise UsageError("give another test set with --test, or other flags, as in -- --beam 8")
    own = [one.name for one in (data.valid, *data.tests)]
    places = [one for one in tests if one not in own]
    new, warnings = further_sets.read(data, places, **reading) if places else ({}, [])
    named = [one for one in tests if one in own] if tests else run.recipe.score.endpoint
    sets: dict[str, Segments | None] = {**dict.fromkeys(named), **new}
    if name is None:
        labels = ["-".join([flag.lstrip("-"), *values]) for flag, values in sorted(given.items())]
        name = re.sub(r"[^\w.-]+", "+", "_".join([*(sets if tests else ()), *labels]))[:100]
    if not _NAME.fullmatch(name):
        raise OptionError("--name", name, "give up to 100 letters, digits and _ . + -")
    return extra_evaluation.plan(run, name, given, sets, warnings), new


def execute(
    run: Run,
    later: ExtraEvaluation,
    new_sets: dict[str, Segments],
    gpus: int | None,
    at_once: int | None,
    *,
    trusted: bool,
) -> str:
    """Do what is not done yet, write the report again, and return this decoding's tables."""
    data = run.open_data()
    trainings = _due(run, later, data, trusted=trusted)
    devices = hardware.choose_gpus(gpus, pretend=False)
    at_once = at_once or len(devices) or min(run.recipe.jobs, hardware.cores())
    slots = [slot.alone() for slot in hardware.share_out(devices, min(at_once, len(trainings)))]
    preflight.check_decoding(trainings[0], slots[0], "after --", is_trusted=trusted)
    preflight.check_cuda(slots[0])
    stages = Stages(data, None, "all", _scorer(run))
    with files.exclusive(run.root):
        later.save(new_sets)
        sets = later.sets(data)
        if later.run.recipe.decode.length_penalties:
            sets = list(dict.fromkeys([data.valid, *sets]))
            _take_length_penalties(run, trainings)
        jobs.complete(stages, slots, trainings, sets)
        return report.write(run, shown=later.name)


def _scorer(run: Run) -> Scorer | None:
    """The command starts where the run started it, if the run recorded that."""
    if not (command := run.recipe.score.command):
        return None
    if not (home := run.command_folder or Path.cwd()).is_dir():
        raise UsageError(
            f"[score] command starts in {home}, which is gone; give the run command again, with "
            "the recipe where it now is"
        )
    return Scorer(command, home)


def _due(run: Run, later: ExtraEvaluation, data: Prepared, *, trusted: bool) -> list[Training]:
    """Every finished model; in a scan, only those that may see a test set."""
    winner = (
        scores.scan_winner(run, scores.on_validation_set(run, data)) if run.recipe.scan else None
    )
    due = [one for one in later.run.trained() if scan.is_tested(run.recipe, one.system, winner)]
    if not due:
        raise UsageError(f"the scan in {run.root} has no winner yet; finish the run first")
    if run.recipe.score.command and not trusted:
        raise UsageError(
            f"{run.root} is scored by a command that it stores; if you trust that, add "
            "--trust-plugins"
        )
    for training in (one for one in due if not one.diverged):
        if not training.model.is_file():
            raise UsageError(f"{training.model} is missing")
        plugins.import_for(training, trusted=trusted)
    return due


def _take_length_penalties(run: Run, trainings: list[Training]) -> None:
    """With the recipe's own search, each training keeps the penalty that it has chosen."""
    valid = str(run.valid)
    if settings.differences(*map(settings.of_translations, (run.config, trainings[0].config))):
        return
    for training in trainings:
        first = dataclasses.replace(training, afterwards=None)
        if first.has_translated(valid) and not training.has_translated(valid):
            for suffix in ("json", "txt"):
                copy(first.output(valid, suffix), training.output(valid, suffix))

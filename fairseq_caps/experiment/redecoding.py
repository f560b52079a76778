"""`decode`: a run's models on other sets or with other flags, kept apart from the verdict."""

import dataclasses
import functools
import re
from collections.abc import Sequence
from typing import Any

from fairseq_caps import files
from fairseq_caps.corpora import Prepared, further_sets
from fairseq_caps.corpora.reading.corpus import Segments
from fairseq_caps.errors import OptionError, UsageError
from fairseq_caps.experiment import report, validity
from fairseq_caps.experiment.backends import get_backend
from fairseq_caps.experiment.evaluation import evaluate
from fairseq_caps.experiment.external_metric import ExternalMetric
from fairseq_caps.experiment.launch import hardware
from fairseq_caps.experiment.launch.jobs import side_by_side
from fairseq_caps.experiment.spec import flags
from fairseq_caps.experiment.store import extra_evaluation, plugins, scores
from fairseq_caps.experiment.store.extra_evaluation import ExtraEvaluation
from fairseq_caps.experiment.store.run import Run
from fairseq_caps.experiment.store.training import Training

_NAME = re.compile(r"\w[\w.+-]{0,99}")


def plan(
    run: Run, name: str | None, words: Sequence[str], tests: Sequence[str], reading: dict[str, Any]
) -> tuple[ExtraEvaluation, dict[str, Segments]]:
    """Read and check what is asked. Give the evaluation, and the text of its new sets."""
    run.find_trained()
    data, overrides = run.open_data(), flags.parse(words, "after --", flags.NOT_FOR_DECODING)
    if not overrides and not tests:
        raise UsageError("give another test set with --test, or other flags, as in -- --beam 8")
    prepared = [eval_set.name for eval_set in (data.valid, *data.tests)]
    paths = [test for test in tests if test not in prepared]
    new_sets, warnings = further_sets.read(data, paths, **reading) if paths else ({}, [])
    named = [test for test in tests if test in prepared] if tests else run.recipe.score.endpoint
    set_names = list(dict.fromkeys([*named, *new_sets]))
    if name is None:
        labels = ["-".join([flag.lstrip("-"), *overrides[flag]]) for flag in sorted(overrides)]
        name = re.sub(r"[^\w.-]+", "+", "_".join([*(set_names if tests else ()), *labels]))[:100]
    if not _NAME.fullmatch(name):
        raise OptionError("--name", name, "give up to 100 letters, digits and _ . + -")
    return extra_evaluation.plan(run, name, overrides, set_names, new_sets, warnings), new_sets


def execute(
    run: Run,
    extra: ExtraEvaluation,
    new_sets: dict[str, Segments],
    gpus: int | None,
    jobs: int | None,
    *,
    trusted: bool,
) -> str:
    """Do what is not done yet, write the report again, and return this evaluation's tables."""
    data = run.open_data()
    trainings = _trainings_to_decode(run, extra, data, trusted=trusted)
    devices = hardware.choose_gpus(gpus, pretend=False)
    jobs = jobs or len(devices) or min(run.recipe.jobs, hardware.cores())
    slots = hardware.share_out(devices, min(jobs, len(trainings)))
    get_backend(run.recipe.model).check_decoding(extra.run.config.decode_flags(), "after --")
    hardware.check_cuda(slots[0])
    metric = ExternalMetric.of(run)
    with files.exclusive(run.root):
        extra.save(new_sets)
        sets = extra.sets(data)
        if extra.run.recipe.decode.length_penalties:
            sets = list(dict.fromkeys([data.valid, *sets]))
            for training in trainings:
                _keep_length_penalty(training, run, data.valid.name)
        work = functools.partial(evaluate, data=data, sets=sets, metric=metric)
        side_by_side(work, trainings, slots)
        return report.write(run, shown=extra.name)


def _trainings_to_decode(
    run: Run, extra: ExtraEvaluation, data: Prepared, *, trusted: bool
) -> list[Training]:
    """List the finished trainings, and import their plugins. In a scan, only two systems count."""
    is_scan = run.recipe.scan
    winner = scores.scan_winner(run, scores.on_validation_set(run, data)) if is_scan else None
    trainings = [t for t in extra.run.trained() if run.recipe.is_tested(t.system, winner)]
    if not trainings:
        raise UsageError(f"the scan in {run.root} has no winner yet; finish the run first")
    if run.recipe.score.command and not trusted:
        raise UsageError(
            f"{run.root} is scored by a command that it stores; if you trust that, add "
            "--trust-plugins"
        )
    for training in (training for training in trainings if not training.diverged):
        if not training.model.exists():
            raise UsageError(f"{training.model} is missing")
        plugins.import_for(training, trusted=trusted)
    return trainings


def _keep_length_penalty(training: Training, run: Run, valid: str) -> None:
    """Copy the run's translation of the validation set, with its penalty, if it is still valid."""
    original = dataclasses.replace(training, config=run.config, evaluation=None)
    if training.has_translated(valid) or not original.has_translated(valid):
        return
    if not validity.translation_differences(original, valid, training.config):
        for suffix in ("json", "txt"):
            files.copy(original.output(valid, suffix), training.output(valid, suffix))

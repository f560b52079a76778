"""`run --estimate`: from a short trial of each system to the time, disk and memory of a recipe."""

import math
import resource
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from fairseq_caps.corpora import Prepared
from fairseq_caps.display.tables import Table, terminal
from fairseq_caps.experiment.backends import get_backend
from fairseq_caps.experiment.backends.base import Trial
from fairseq_caps.experiment.launch import hardware
from fairseq_caps.experiment.launch.jobs import Job, side_by_side
from fairseq_caps.experiment.request import RunRequest
from fairseq_caps.experiment.store import plugins
from fairseq_caps.experiment.store.data import sizes_of
from fairseq_caps.experiment.store.run import DATA, Run
from fairseq_caps.experiment.store.training import Training

_FURTHER_CHECKPOINTS = 3  # the last, the best, and one that is being written
_COLUMNS = ["System", "Trainings", "Updates", "s/update", "Training, h", "Decoding, h", "All, h"]


def describe(request: RunRequest, due: list[Training], data: Prepared) -> str:
    """Estimate what the trainings `due` will take, as a table and its totals."""
    trials, rows = _time_each_system(request, due, data), []
    seconds: dict[Training, float] = {}
    for (system, is_start), trial in trials.items():
        alike = [t for t in due if (t.system, t.is_start) == (system, is_start)]
        training_seconds = [_training_seconds(training, trial) for training in alike]
        decodings = [_decoding_seconds(training, trial, request.run, data) for training in alike]
        seconds |= {t: s + d for t, s, d in zip(alike, training_seconds, decodings, strict=True)}
        total = sum(seconds[training] for training in alike)
        name = f"{system}, the start" if is_start else system
        counts = [str(len(alike)), f"{trial.updates:,}", f"{trial.seconds_per_update:.3g}"]
        hours = map(_hours, (max(training_seconds), max(decodings), total))
        rows.append([name, *counts, *hours, _size(trial.model_bytes)])
    caption = f"{len(due)} training(s), {request.describe_slots()}"
    totals = [
        f"Time: {_hours(_wall_seconds(seconds, len(request.slots)))} hours",
        _disk(request, [trials[training.system, training.is_start] for training in due]),
        f"Peak memory: {', and '.join(_memory(request, list(trials.values())))}",
    ]
    caveat = (
        "From a few updates of each system. A later batch may need more memory, and other work on "
        "the machine more time."
    )
    if request.run.recipe.score.command:
        caveat += " The time of [score] command is not counted."
    table = terminal(Table(caption, [*_COLUMNS, "Model"], rows))
    return "\n\n".join([table, "\n".join(totals), caveat])


def _time_each_system(
    request: RunRequest, due: list[Training], data: Prepared
) -> dict[tuple[str, bool], Trial]:
    """Run the trials side by side, as the trainings would be. The key is (system, is_start)."""
    samples = {(training.system, training.is_start): training for training in due}
    trials = {}

    def time_training(training: Training, job: Job) -> None:
        # It is within the run folder, since all ranks can see that.
        with tempfile.TemporaryDirectory(prefix=".estimate-", dir=training.root) as name:
            scratch = Path(name)
            (scratch / DATA).symlink_to(data.folder)
            plugins.copy_into(Run(scratch, training.config, []), request.plugin_files)
            trials[training] = get_backend(training.config.recipe.model).time_training(
                training, job, data, scratch
            )

    side_by_side(time_training, list(samples.values()), request.slots, request.world)
    return {key: trials[training] for key, training in samples.items()}


def _training_seconds(training: Training, trial: Trial) -> float:
    """Scale the trial to the updates that this training has left."""
    left = max(0, trial.updates - get_backend(training.config.recipe.model).updates_made(training))
    return trial.starting_seconds + trial.training_seconds * left / max(1, trial.updates)


def _decoding_seconds(training: Training, trial: Trial, run: Run, data: Prepared) -> float:
    if training.is_start:
        return 0
    # In a scan one candidate translates the test sets. The first stands for whichever wins.
    winner = next((name for name in run.recipe.systems if run.recipe.is_candidate(name)), None)
    is_tested = run.recipe.is_tested(training.system, winner) and not training.trial_rate
    tests = run.test_sets(data) if is_tested else []
    seconds = trial.loading_seconds
    for eval_set in dict.fromkeys([data.valid, *tests]):
        tokens = sum(target for _, target in sizes_of(data, eval_set))
        seconds += tokens * trial.translating_seconds
        if run.config.needs_loss(eval_set.name, data.valid.name):
            seconds += tokens * trial.scoring_seconds
    return seconds


def _wall_seconds(seconds: dict[Training, float], jobs: int) -> float:
    """Add up rounds of `jobs` trainings of the mean length. Starts come first, then trials."""
    phases: dict[tuple[bool, bool], list[float]] = {}
    for training, duration in seconds.items():
        phases.setdefault((training.is_start, bool(training.trial_rate)), []).append(duration)
    return sum(
        max(*phase, math.ceil(len(phase) / jobs) * sum(phase) / len(phase))
        for phase in phases.values()
    )


def _disk(request: RunRequest, trials: list[Trial]) -> str:
    """Describe the disk that is needed. There is a trial for each training."""
    root, keep = request.run.root, request.keep
    held = request.run.recipe.train.regular_checkpoints + _FURTHER_CHECKPOINTS
    added = 0
    for trial in trials:
        kept = {"all": held - 1, "one": int(trial.is_extendable), "none": 0}[keep]
        added += trial.model_bytes + kept * trial.checkpoint_bytes
    largest = max(trial.checkpoint_bytes for trial in trials)
    temporary = len(request.slots) * (1 if keep == "all" else held) * largest
    stats = (path.stat() for path in root.rglob("*") if path.is_file())
    now = sum({stat.st_ino: stat.st_size for stat in stats}.values())  # hard links count once
    free = shutil.disk_usage(root).free
    shortage = ", which is too little" if free < added + temporary else ""
    return (
        f"Disk: {_size(now + added)} at the end, and up to {_size(now + added + temporary)} on the "
        f"way; {_size(free)} is free{shortage}"
    )


def _memory(request: RunRequest, trials: list[Trial]) -> Iterator[str]:
    slot, unit = request.slots[0], 1 if sys.platform == "darwin" else 1024
    parent, child = (
        resource.getrusage(who).ru_maxrss * unit
        for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )
    if request.world:
        yield f"{_size(parent + child)} for each rank"
    else:
        yield f"{_size(parent + child * slot.ranks * len(request.slots))} on the machine"
    free = [t.least_free_gpu_bytes for t in trials if t.least_free_gpu_bytes is not None]
    if slot.gpus and free:
        total = hardware.memory_of(slot.gpus[0])
        yield f"{_size(total - min(free))} of a GPU's {_size(total)} for each training"


def _hours(seconds: float) -> str:
    hours = seconds / 3600
    return f"{hours:,.1f}" if hours >= 1 else f"{hours:.2f}" if hours >= 0.1 else f"{hours:.3f}"


def _size(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"

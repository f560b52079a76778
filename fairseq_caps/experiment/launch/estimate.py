"""`run --estimate`: from a short trial of each system to the time, disk and memory of a recipe."""

import math
import resource
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from fairseq_caps.corpora import EvalSet, Prepared
from fairseq_caps.display.tables import Table, terminal
from fairseq_caps.experiment.launch import feed, hardware, trial
from fairseq_caps.experiment.launch.hardware import Slot
from fairseq_caps.experiment.launch.jobs import side_by_side
from fairseq_caps.experiment.launch.schedule import Schedule
from fairseq_caps.experiment.launch.stages import Keep, Stages
from fairseq_caps.experiment.launch.trial import Trial
from fairseq_caps.experiment.spec import flags, scan
from fairseq_caps.experiment.store import plugins
from fairseq_caps.experiment.store.logs import TrainingLog
from fairseq_caps.experiment.store.run import DATA, Run
from fairseq_caps.experiment.store.training import Training

_FURTHER_CHECKPOINTS = 3  # the last, the best, and one that is being written


def for_recipe(
    schedule: Schedule, stages: Stages, originals: dict[str, Path], *, is_longer: bool
) -> str:
    """Of what is left to do. With `is_longer`, the finished trainings would go on."""
    run = schedule.asked
    due = [t for t in run.starts_and_trainings if not t.trained or (is_longer and not t.is_start)]
    if not due:
        return f"Every training in {run.root} is finished."
    trials = _try_each_system(due, schedule, stages, originals)
    work = {one: _seconds(one, trials[one.system], run, stages.data) for one in due}
    rows = []
    for (system, is_start), one in {(t.system, t.is_start): t for t in due}.items():
        alike = [sum(work[t]) for t in due if (t.system, t.is_start) == (system, is_start)]
        found = trials[system]
        rows.append(
            [
                f"{system}{', the start' * is_start}",
                str(len(alike)),
                f"{_updates(one, found):,}",
                f"{found.pace.update:.3g}",
                *map(_hours, (*work[one], sum(alike))),
                _size(found.model_bytes),
            ]
        )
    header = ["System", "Trainings", "Updates", "s/update", "Training, h", "Decoding, h"]
    table = Table(f"{len(due)} training(s), {schedule}", [*header, "All, h", "Model"], rows)
    totals = [
        f"Time: {_hours(_wall_time(work, len(schedule.slots)))} hours",
        _disk(due, trials, schedule, stages.keep),
        f"Peak memory: {', and '.join(_memory(trials, schedule))}",
    ]
    caveat = (
        f"From {trial.UPDATES} updates of each system. A later batch may need more memory, and "
        "other work on the machine more time."
    )
    caveat += " The time of [score] command is not counted." * bool(stages.scorer)
    return "\n\n".join([terminal(table), "\n".join(totals), caveat])


def _try_each_system(
    due: list[Training], schedule: Schedule, stages: Stages, originals: dict[str, Path]
) -> dict[str, Trial]:
    """Side by side, as the trainings would be. In the run folder, which all ranks can see."""
    found: dict[str, Trial] = {}
    run = schedule.asked
    with tempfile.TemporaryDirectory(prefix=".estimate-", dir=run.root) as name:
        root = Path(name)
        (root / DATA).symlink_to(stages.data.folder)
        plugins.copy_into(Run(root, run.config, []), originals)

        def attempt(training: Training, slot: Slot) -> None:
            found[training.system] = trial.carry_out(training, root, stages, slot)

        side_by_side(stages, schedule.slots, list({t.system: t for t in due}.values()), attempt)
    return found


def _updates(training: Training, found: Trial) -> int:
    updates, epochs = (flags.count(training.flags, flag) for flag in flags.LENGTH)
    return min(filter(None, [updates, epochs * found.pace.updates_an_epoch]))


def _seconds(training: Training, found: Trial, run: Run, data: Prepared) -> tuple[float, float]:
    """To train, and to decode."""
    pace, given = found.pace, training.flags
    done = max(TrainingLog(training.log).valid, default=0) if training.started else 0
    updates = max(0, _updates(training, found) - done)

    def times(by_update: str, by_epoch: str) -> float:
        every, epochs = flags.count(given, by_update), flags.count(given, by_epoch) or 1
        return 1 + updates // (every or math.inf) + updates // (pace.updates_an_epoch * epochs)

    def tokens(chosen: EvalSet) -> int:
        return sum(target for _, target in feed.sizes_of(data, chosen))

    saves = times("--save-interval-updates", "--save-interval")
    validations = max(saves, times("--validate-interval-updates", "--validate-interval"))
    training_time = found.starting_to_train + updates * pace.update + saves * pace.saving
    training_time += validations * pace.validating(tokens(data.valid))

    winner = next((s for s in run.recipe.systems if scan.is_candidate(run.recipe, s)), None)
    tests = run.test_sets(data) * scan.is_tested(run.recipe, training.system, winner)  # any will do
    decoding = 0.0 if training.is_start else found.starting_to_translate
    for one in () if training.is_start else dict.fromkeys([data.valid, *tests]):
        decoding += tokens(one) * found.translating
        if training.config.is_loss_tested(one.name, data.valid.name):
            decoding += pace.validating(tokens(one))
    return training_time, decoding


def _wall_time(work: dict[Training, tuple[float, float]], jobs: int) -> float:
    """Each goes to the slot that is free first, and all starts come before the rest."""
    total = 0.0
    for starts in (True, False):
        ends = [0.0] * jobs
        for training in (one for one in work if one.is_start == starts):
            ends[ends.index(min(ends))] += sum(work[training])
        total += max(ends)
    return total


def _disk(due: list[Training], trials: dict[str, Trial], schedule: Schedule, keep: Keep) -> str:
    run = schedule.asked
    held = run.recipe.train.regular_checkpoints + _FURTHER_CHECKPOINTS
    added = 0
    for training in due:
        kept = {"all": held - 1, "one": int(training.is_extendable), "none": 0}[keep]
        found = trials[training.system]
        added += found.model_bytes + kept * found.checkpoint_bytes
    largest = max(found.checkpoint_bytes for found in trials.values())
    passing = len(schedule.slots) * (1 if keep == "all" else held) * largest
    stats = (path.stat() for path in run.root.rglob("*") if path.is_file())
    now = sum({one.st_ino: one.st_size for one in stats}.values())
    free = shutil.disk_usage(run.root).free
    return (
        f"Disk: {_size(now + added)} at the end, and up to {_size(now + added + passing)} on the "
        f"way; {_size(free)} is free{', which is too little' * (free < added + passing)}"
    )


def _memory(trials: dict[str, Trial], schedule: Schedule) -> Iterator[str]:
    slot, unit = schedule.slots[0], 1 if sys.platform == "darwin" else 1024
    own, child = (
        resource.getrusage(who).ru_maxrss * unit
        for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )
    if schedule.world:
        yield f"{_size(own + child)} for each rank"
    else:
        yield f"{_size(own + child * slot.ranks * len(schedule.slots))} on the machine"
    free = [gb for one in trials.values() if (gb := one.pace.least_free_gb) is not None]
    if slot.gpus and free:
        total = hardware.memory_of(slot.gpus[0])
        used = total - round(min(free) * (1 << 30))
        yield f"{_size(used)} of a GPU's {_size(total)} for each training"


def _hours(seconds: float) -> str:
    hours = seconds / 3600
    return f"{hours:,.1f}" if hours >= 1 else f"{hours:.2f}" if hours >= 0.1 else f"{hours:.3f}"


def _size(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"

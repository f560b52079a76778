"""One training with fairseq: resume or graft, run fairseq-train, and average the checkpoints."""

import threading

from fairseq_caps.display import progress
from fairseq_caps.display.progress import say
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.backends.fairseq import averaging, checkpoints, commands, extending
from fairseq_caps.experiment.backends.fairseq.logs import TrainingLog, summarise
from fairseq_caps.experiment.backends.fairseq.monitor import TrainingMonitor
from fairseq_caps.experiment.launch import process
from fairseq_caps.experiment.launch.jobs import Job, record_launch
from fairseq_caps.experiment.launch.ranks import free_port
from fairseq_caps.experiment.spec import flags, mergers
from fairseq_caps.experiment.store.records import Summary
from fairseq_caps.experiment.store.training import BEST, Training
from fairseq_caps.models.graft import graft
from fairseq_caps.models.parsing import quietly
from fairseq_caps.models.stock import Stock

# Grafting and averaging hold whole models in this process, so the jobs take turns at them.
_MEMORY = threading.Lock()


class DivergedError(UsageError):
    """A training's loss is no longer a number."""


def train(training: Training, job: Job) -> Summary:
    try:
        _make_remaining_updates(training, job)
        return _write_model(training, job)
    except DivergedError:
        return summarise(training, None, [])


def _make_remaining_updates(training: Training, job: Job) -> None:
    training.checkpoints.mkdir(parents=True, exist_ok=True)
    table = training.config.recipe.train
    done = checkpoints.restore_last(
        training.checkpoints, needs_best=table.weights == "best", needs_all=table.average > 1
    )
    if training.start and training.start.diverged:
        record_launch(training, job.slot, 0)
        raise DivergedError
    if done:
        say(f"{training}: resuming from update {done:,}")
    else:
        training.clear_earlier_attempt()
    updates, log = flags.count(training.flags, "--max-update"), TrainingLog(training.log)
    # Resumed at its last update, fairseq would make one more.
    if (updates and done >= updates) or (log.finished and done >= max(log.valid, default=1)):
        return
    record_launch(training, job.slot, done)
    if not done and (start := training.grafted_onto):
        with progress.task(f"grafting {training}"), _MEMORY, quietly():
            job.check_interrupt()
            words = flags.words(mergers.graft_flags(training.flags))
            graft(Stock.load(start), training.grafted, words, seed=training.seed)
    run_fairseq_train(training, job)


def run_fairseq_train(training: Training, job: Job) -> None:
    command, world = commands.train(training, job, free_port()), job.world
    stage = f"training {training}"
    monitor = TrainingMonitor(training, world.size if world else 1, shares_gpu=job.slot.shares_gpu)
    if world:
        world.announce(command, training.log, stage)
        command = world.own_part(command)
    with progress.task(stage, 1) as show:

        def tick() -> None:
            job.check_interrupt()
            monitor.check_memory()
            if share_and_status := monitor.progress():
                show(*share_and_status)

        try:
            process.run(command, training.log, stage, tick)
        except UsageError as error:
            monitor.check_memory()  # the last error may only be that a rank lost another
            if not monitor.has_diverged():
                raise
            if world:
                world.announce_success()  # so that the other ranks join the next training
            raise DivergedError(str(error)) from None
    if world:
        world.announce_success()


def _write_model(training: Training, job: Job) -> Summary:
    folder, table = training.checkpoints, training.config.recipe.train
    if TrainingLog(training.log).last_validation_is_nan:  # it diverged in its very last updates
        raise DivergedError
    with progress.task(f"averaging {training}"), _MEMORY:
        job.check_interrupt()
        latest = checkpoints.latest(folder, table.average)
        if not latest:
            raise UsageError(f"training {training} saved no checkpoint (log: {training.log})")
        paths = [folder / BEST] if table.weights == "best" else latest
        averaged = averaging.average(
            paths, training.model, ema=table.weights == "ema", of_one_training=True
        )
    summary = summarise(training, checkpoints.updates_of(latest[-1]), averaged)
    if extending.is_extendable(training):
        summary.resume_name = checkpoints.to_extend_from(folder, table.average).name
    return summary

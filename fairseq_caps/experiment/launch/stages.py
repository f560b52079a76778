"""One system with one seed: graft, train, average, translate. Each stage skips what is done."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from fairseq_caps.corpora import EvalSet, Prepared
from fairseq_caps.display import progress
from fairseq_caps.display.progress import say
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.launch import commands, process
from fairseq_caps.experiment.launch.decoding import Decoding
from fairseq_caps.experiment.launch.hardware import Slot
from fairseq_caps.experiment.launch.outside import Scorer
from fairseq_caps.experiment.launch.ranks import World, free_port
from fairseq_caps.experiment.launch.watch import Watch
from fairseq_caps.experiment.spec import flags, mergers
from fairseq_caps.experiment.store import averaging, checkpoints, logs, plugins, records
from fairseq_caps.experiment.store.training import BEST, Training
from fairseq_caps.models.graft import graft
from fairseq_caps.models.stock import Stock
from fairseq_caps.routing.registry import registered_mergers

Keep = Literal["all", "one", "none"]  # of a finished training's checkpoints


class Interrupted(Exception):
    """Ends a stage in a worker thread, after Ctrl-C reached the main one."""


class DivergedError(UsageError):
    """A training's loss is no longer a number."""


@dataclass
class Stages:
    data: Prepared
    world: World | None
    keep: Keep
    scorer: Scorer | None
    interrupted: threading.Event = field(default_factory=threading.Event)
    _memory: threading.Lock = field(default_factory=threading.Lock)  # one model at a time

    def complete(self, training: Training, slot: Slot, sets: Sequence[EvalSet]) -> None:
        if not training.trained:
            try:
                self._train(training, slot)
                self._average(training)
            except DivergedError:
                _record_divergence(training)
        if not training.afterwards:
            self._tidy(training)
        self.decode(training, slot, sets)
        for one in sets:
            if self.scorer and not training.is_scored(one.name):
                self.scorer.score(training, one, slot, self.check_interrupt)

    def decode(self, training: Training, slot: Slot, sets: Sequence[EvalSet]) -> None:
        with process.Generator() as generator:
            for one in sets:
                Decoding(training, self.data, one, slot, generator, self.check_interrupt).complete()

    def _tidy(self, training: Training) -> None:
        training.grafted.unlink(missing_ok=True)
        summary = training.summary()
        if summary.checkpoints_kept and self.keep != "none":
            return
        if summary.resume_name and (kept := training.checkpoints / summary.resume_name).exists():
            kept.replace(training.resume_file)
        if self.keep == "none":
            training.resume_file.unlink(missing_ok=True)
        checkpoints.remove_with_folder(training.checkpoints)

    def check_interrupt(self) -> None:
        if self.interrupted.is_set():
            raise Interrupted

    def _train(self, training: Training, slot: Slot) -> None:
        training.checkpoints.mkdir(parents=True, exist_ok=True)
        train = training.config.recipe.train
        done = checkpoints.restore_last(
            training.checkpoints, needs_best=train.weights == "best", needs_all=train.average > 1
        )
        if training.start and training.start.diverged:
            _record_launch(training, slot, 0)
            raise DivergedError
        if done:
            say(f"{training}: going on from update {done:,}")
        else:
            training.clear_earlier_attempt()
        updates = flags.count(training.flags, "--max-update")
        log = logs.TrainingLog(training.log)
        # Resumed at its last update, fairseq would make one more.
        if (updates and done >= updates) or (log.finished and done >= max(log.valid, default=1)):
            return
        plugins.verified(training.root, plugins.needed_by(training))
        _record_launch(training, slot, done)
        if not done:
            self._graft(training)
        self.run_fairseq(training, slot)

    def run_fairseq(self, training: Training, slot: Slot) -> None:
        command = commands.train(training, slot, self.world, free_port())
        stage = f"training {training}"
        watch = Watch(training, self.world.size if self.world else 1, shares_gpu=slot.shares_gpu)
        if self.world:
            self.world.announce(command, training.log, stage)
            command = self.world.own_part(command)
        with progress.task(stage, 1) as show:

            def tick() -> None:
                self.check_interrupt()
                watch.check_memory()
                if found := watch.progress():
                    show(*found)

            try:
                process.run(command, training.log, stage, tick)
            except UsageError as error:
                watch.check_memory()  # the last error may only be that a rank lost another
                if not watch.has_diverged():
                    raise
                if self.world:
                    self.world.announce_success()  # so that the other ranks go on too
                raise DivergedError(str(error)) from None
        if self.world:
            self.world.announce_success()

    def _graft(self, training: Training) -> None:
        if start := training.grafted_onto:
            with progress.task(f"grafting {training}"), self._memory:
                self.check_interrupt()
                blocks = flags.words(mergers.graft_flags(training.flags))
                graft(Stock.load(start.model), training.grafted, blocks, seed=training.seed)

    def _average(self, training: Training) -> None:
        folder, train = training.checkpoints, training.config.recipe.train
        if logs.TrainingLog(training.log).last_validation_is_nan:  # in its very last updates
            raise DivergedError
        with progress.task(f"averaging {training}"), self._memory:
            self.check_interrupt()
            last = checkpoints.latest(folder, train.average)
            if not last:
                raise UsageError(f"training {training} saved no checkpoint (log: {training.log})")
            paths = [folder / BEST] if train.weights == "best" else last
            averaged = averaging.average(
                paths, training.model, ema=train.weights == "ema", of_one_training=True
            )
        updates = checkpoints.updates_of(last[-1])
        summary = logs.summarise(training, updates, averaged, kept=self.keep == "all")
        if training.is_extendable:
            summary.resume_name = checkpoints.to_extend_from(folder, train.average).name
        summary.write(training.summary_file)
        best = f", best after {averaged[0]:,}" * (train.weights == "best")
        loss = "" if summary.valid_loss is None else f", validation loss {summary.valid_loss:.3f}"
        say(f"{training}: trained for {updates:,} updates{best}{loss}")


def _record_divergence(training: Training) -> None:
    """It is a result, and its checkpoints stay, since nothing else holds those weights."""
    log = logs.TrainingLog(training.log)
    updates = max([0, *log.train, *log.valid])
    logs.summarise(training, updates, [], kept=True).write(training.summary_file)
    say(f"{training} diverged, and counts as translating nothing (log: {training.log})")


def _record_launch(training: Training, slot: Slot, done: int) -> None:
    """`done` counts the updates that it goes on from."""
    earlier, size = training.launch() if done else None, training.config.batch.max_tokens
    versions, now = earlier.versions if earlier else [], records.installed_versions()
    sizes = earlier.sizes_before(done) if earlier else []
    if sizes and sizes[-1][1] != size:
        say(f"{training}: --max-tokens goes from {sizes[-1][1]} to {size}; the report will say so")
    records.Launch(
        ranks=slot.ranks,
        max_tokens=size,
        max_tokens_by_update=sizes if sizes and sizes[-1][1] == size else [*sizes, (done, size)],
        hardware=slot.with_gpu_name(),
        precision=flags.precision(training.flags, on_gpus=bool(slot.gpus)),
        versions=versions if now in versions else [*versions, now],
        plugins=plugins.needed_by(training),
        control=mergers.control_of(training.flags, registered_mergers()),
    ).write(training.launch_file)

"""Jobs: the work on one training on one slot, and several of them side by side."""

import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import TypeVar

from fairseq_caps.display import progress
from fairseq_caps.display.progress import say
from fairseq_caps.experiment.launch import process
from fairseq_caps.experiment.launch.hardware import Slot
from fairseq_caps.experiment.launch.ranks import World
from fairseq_caps.experiment.spec import flags, mergers
from fairseq_caps.experiment.store import plugins, records
from fairseq_caps.experiment.store.training import Training
from fairseq_caps.routing.registry import registered_mergers

_Result = TypeVar("_Result")
_Training = TypeVar("_Training")  # of any kind: the queue does not look inside


class Interrupted(Exception):
    """Ends the work of a job's thread, after Ctrl-C reached the main thread."""


@dataclass(frozen=True)
class Job:
    """Where a training's work is done. Long work must call `check_interrupt` often."""

    slot: Slot
    world: World | None = None  # the other ranks, under torchrun
    interrupted: threading.Event = field(default_factory=threading.Event)

    def check_interrupt(self) -> None:
        if self.interrupted.is_set():
            raise Interrupted


def side_by_side(
    work: Callable[[_Training, Job], None],
    trainings: Sequence[_Training],
    slots: Sequence[Slot],
    world: World | None = None,
) -> None:
    """Do `work` for each training. After a failure nothing new starts, but the rest may finish."""
    waiting: queue.SimpleQueue[_Training] = queue.SimpleQueue()
    for training in trainings:
        waiting.put(training)
    failed, interrupted = threading.Event(), threading.Event()

    def drain_queue(job: Job) -> None:
        while not failed.is_set() and not interrupted.is_set():
            try:
                work(waiting.get_nowait(), job)
            except queue.Empty:
                return
            except BaseException as error:
                failed.set()
                if len(slots) > 1 and not interrupted.is_set():
                    say(f"{error}; stopping once the other jobs have finished")
                raise

    with ThreadPoolExecutor(len(slots)) as pool:
        try:
            workers = [pool.submit(drain_queue, Job(slot, world, interrupted)) for slot in slots]
            wait(workers)
        except KeyboardInterrupt:
            interrupted.set()
            say("interrupted; the same command resumes from the last checkpoint")
            raise
    for worker in workers:
        worker.result()


def call_in_child(
    function: Callable[[], _Result], training: Training, job: Job, stage: str
) -> _Result:
    """Call a function in a process that sees one of the job's devices, and a training's plugins."""
    plugins.verified(training.root, plugins.needed_by(training))
    environment = job.slot.first_device().environment() | plugins.environment(training)
    training.translations.mkdir(parents=True, exist_ok=True)
    log = training.translations / "process.out"  # it stays only after a failure
    with progress.task(stage):
        result = process.call(function, environment, log, stage, job.check_interrupt)
    log.unlink()
    return result


def record_launch(training: Training, slot: Slot, done: int) -> None:
    """Record the hardware and settings with which a training starts after `done` updates."""
    plugins.verified(training.root, needed := plugins.needed_by(training))
    earlier, size = training.launch() if done else None, training.config.batch.max_tokens
    versions = earlier.versions if earlier else []
    now = records.installed_versions(pretrained=training.config.recipe.model is not None)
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
        plugins=needed,
        control=mergers.control_of(training.flags, registered_mergers()),
    ).write(training.launch_file)
    training.record_settings()

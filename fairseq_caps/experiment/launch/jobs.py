"""Trainings side by side, one on each slot."""

import functools
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

from fairseq_caps.corpora import EvalSet
from fairseq_caps.display.progress import say
from fairseq_caps.experiment.launch.hardware import Slot
from fairseq_caps.experiment.launch.stages import Stages
from fairseq_caps.experiment.store.training import Training


def side_by_side(
    stages: Stages,
    slots: list[Slot],
    trainings: list[Training],
    job: Callable[[Training, Slot], None],
) -> None:
    """After a failure nothing new starts, but what is running may finish."""
    waiting: queue.SimpleQueue[Training] = queue.SimpleQueue()
    for training in trainings:
        waiting.put(training)
    failed = threading.Event()

    def work(slot: Slot) -> None:
        while not failed.is_set() and not stages.interrupted.is_set():
            try:
                job(waiting.get_nowait(), slot)
            except queue.Empty:
                return
            except BaseException as error:
                failed.set()
                if len(slots) > 1 and not stages.interrupted.is_set():
                    say(f"{error}; stopping once the other jobs have finished")
                raise

    with ThreadPoolExecutor(len(slots)) as pool:
        try:
            workers = [pool.submit(work, slot) for slot in slots]
            wait(workers)
        except KeyboardInterrupt:
            stages.interrupted.set()
            say("interrupted; the same command goes on from the last checkpoint")
            raise
    for worker in workers:
        worker.result()


def complete(
    stages: Stages, slots: list[Slot], trainings: list[Training], sets: Sequence[EvalSet]
) -> None:
    side_by_side(stages, slots, trainings, functools.partial(stages.complete, sets=sets))

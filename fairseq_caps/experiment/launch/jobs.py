"""Trainings side by side, one on each slot."""

import queue
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait

from fairseq_caps.corpora import EvalSet
from fairseq_caps.display.progress import say
from fairseq_caps.experiment.launch.hardware import Slot
from fairseq_caps.experiment.launch.stages import Stages
from fairseq_caps.experiment.store.training import Training


def side_by_side(
    stages: Stages, slots: list[Slot], trainings: list[Training], sets: Sequence[EvalSet]
) -> None:
    """After a failure nothing new starts, but what is running may finish."""
    waiting: queue.SimpleQueue[Training] = queue.SimpleQueue()
    for training in trainings:
        waiting.put(training)
    failed = threading.Event()

    def work(slot: Slot) -> None:
        while not failed.is_set() and not stages.interrupted.is_set():
            try:
                stages.complete(waiting.get_nowait(), slot, sets)
            except queue.Empty:
                return
            except BaseException as error:
                failed.set()
                if len(slots) > 1 and not stages.interrupted.is_set():
                    say(f"{error}; stopping once the other jobs have finished")
                raise

    with ThreadPoolExecutor(len(slots)) as pool:
        try:
            jobs = [pool.submit(work, slot) for slot in slots]
            wait(jobs)
        except KeyboardInterrupt:
            stages.interrupted.set()
            say("interrupted; the same command goes on from the last checkpoint")
            raise
    for job in jobs:
        job.result()

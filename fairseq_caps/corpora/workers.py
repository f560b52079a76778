"""Work on several cores, in order, in bounded memory, and with no orphans.

Workers are forked: they start at once with what the parent has loaded, and a user's script needs
no `__main__` guard.
"""

import collections
import contextlib
import itertools
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import connection
from typing import Any, TypeVar

from fairseq_caps.errors import UsageError

Item = TypeVar("Item")
Result = TypeVar("Result")

_DIED = "a worker was killed, perhaps for lack of memory; the same command goes on from here"
_function: Any = None  # in a worker


def all_cores() -> int:
    """The cores that this process may use, which under Slurm is not all of the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _start(function: Callable[[Any], Any]) -> None:
    global _function
    _function = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent reports Ctrl-C

    def die_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            connection.wait([parent.sentinel])
            os._exit(1)

    threading.Thread(target=die_with_parent, daemon=True).start()


def _call(item: Any) -> Any:
    return _function(item)


@contextlib.contextmanager
def mapped(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Iterator[Iterator[Result]]:
    """`map`, reading `items` only a little ahead. `function` may be a closure."""
    items = iter(items)
    head = list(itertools.islice(items, workers))
    items = itertools.chain(head, items)
    if len(head) < 2:
        yield map(function, items)
        return
    pool = ProcessPoolExecutor(len(head), multiprocessing.get_context("fork"), _start, (function,))

    def results() -> Iterator[Result]:
        pending: collections.deque[Future[Result]] = collections.deque()
        for item in items:
            pending.append(pool.submit(_call, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    try:
        yield results()
    except BrokenProcessPool:
        raise UsageError(_DIED) from None
    finally:
        pool.shutdown(cancel_futures=True)


def run_in_own_processes(
    jobs: Sequence[Callable[[], Result]], tick: Callable[[], None]
) -> list[Result]:
    """Run long jobs side by side, each in a process that Ctrl-C ends and whose memory goes back."""
    context = multiprocessing.get_context("fork")
    running = []
    try:
        for job in jobs:
            reader, writer = context.Pipe(duplex=False)
            process = context.Process(target=_run_and_send, args=(job, writer), daemon=True)
            process.start()
            running.append((process, reader))
            writer.close()
        results = []
        for _, reader in running:
            while not reader.poll(0.25):
                tick()
            try:
                result = reader.recv()
            except EOFError:
                raise UsageError(_DIED) from None
            if isinstance(result, BaseException):
                raise result
            results.append(result)
        return results
    finally:
        for process, reader in running:
            process.kill()
            process.join()
            reader.close()


def _run_and_send(job: Callable[[], Any], writer: connection.Connection) -> None:
    _start(lambda _: None)
    try:
        writer.send(job())
    except MemoryError:
        writer.send(UsageError(_DIED))
    except Exception as error:
        writer.send(error)

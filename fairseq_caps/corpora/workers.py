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
from concurrent import futures
from typing import Any, TypeVar

from fairseq_caps.errors import UsageError

Item = TypeVar("Item")
Result = TypeVar("Result")

_DIED = "a worker was killed, perhaps for lack of memory; run the same command to resume"
_function: Any = None  # in a worker


def all_cores() -> int:
    """Count the cores that this process may use, which under Slurm are not all the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _set_up_worker(function: Callable[[Any], Any]) -> None:
    global _function
    _function = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent reports Ctrl-C

    def die_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=die_with_parent, daemon=True).start()


def _call(item: Any) -> Any:
    return _function(item)


@contextlib.contextmanager
def _pool(function: Callable[[Any], Any], size: int) -> Iterator[futures.Executor]:
    """Start workers whose `_call` runs `function`. They inherit it, so it may be a closure."""
    pool = futures.ProcessPoolExecutor(
        size, multiprocessing.get_context("fork"), _set_up_worker, (function,)
    )
    try:
        yield pool
    except (futures.BrokenExecutor, MemoryError):
        raise UsageError(_DIED) from None
    finally:
        pool.shutdown(cancel_futures=True)


def mapped(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Iterator[Result]:
    """Map over many short jobs, and read `items` only a little ahead."""
    items = iter(items)
    head = list(itertools.islice(items, workers))
    if len(head) < 2:
        yield from map(function, itertools.chain(head, items))
        return
    with _pool(function, len(head)) as pool:
        pending = collections.deque(pool.submit(_call, item) for item in head)
        for item in items:
            pending.append(pool.submit(_call, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def mapped_in_own_processes(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    workers: int,
    tick: Callable[[], None],
) -> Iterator[Result]:
    """Map over long jobs, in processes that Ctrl-C ends at once. `tick` is called meanwhile."""
    others = set(multiprocessing.active_children())
    with _pool(function, min(workers, len(items))) as pool:
        pending = [pool.submit(_call, item) for item in items]
        ours = set(multiprocessing.active_children()) - others
        try:
            for future in pending:
                while futures.wait([future], 0.25).not_done:
                    tick()
                yield future.result()
        finally:
            for process in ours:
                process.kill()

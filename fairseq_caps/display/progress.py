"""Progress on standard error: live bars on a terminal, and a line now and then in a log."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

_REDRAW_SECONDS = 0.1
_LOG_SECONDS = 30  # at least; a long task's lines are a twentieth of its time apart

_lock = threading.Lock()
_bars: Progress | None = None  # shared by the tasks of all threads, while there are any


def say(message: str) -> None:
    """While bars are shown, rich stands in for `sys.stderr` and puts this above them."""
    sys.stderr.write(f"{message}\n")
    sys.stderr.flush()


class Task:
    """Call it with how much of `total` is done, if that is known, and with a few words."""

    def __init__(self, title: str, total: float | None, bars: Progress | None, quiet: bool) -> None:
        self.title, self.total, self._bars, self._quiet = title, total, bars, quiet
        self.row = bars.add_task(title, total=None, detail="") if bars else None
        self._began = self._shown_at = time.monotonic()
        # Times and amounts. The pace is taken between these, so start-up does not count.
        self._first: tuple[float, float] | None = None
        self._latest = (self._began, 0.0)

    def __call__(self, done: float | None = None, detail: str = "") -> None:
        now = time.monotonic()
        if done and done != self._latest[1]:
            self._latest = (now, done)
            self._first = self._first or self._latest
        pause = _REDRAW_SECONDS if self._bars else max(_LOG_SECONDS, (now - self._began) / 20)
        if self._quiet or now - self._shown_at < pause:
            return
        self._shown_at = now
        detail = ", ".join(filter(None, [detail or self._count(done), self._time_left()]))
        if self._bars and self.row is not None:
            total = self.total if done else None
            self._bars.update(self.row, total=total, completed=done, detail=detail, refresh=True)
        elif detail:
            say(f"{self.title}: {detail}")

    def _count(self, done: float | None) -> str:
        if done is None:
            return ""
        return f"{done:,.0f} of {self.total:,.0f}" if self.total else f"{done:,.0f}"

    def _time_left(self) -> str:
        if not self.total or not self._first or self._latest[1] <= self._first[1]:
            return ""
        (start, first), (end, done) = self._first, self._latest
        seconds = max(0, self.total - done) * (end - start) / (done - first)
        return f"{timedelta(seconds=round(seconds))} left"


@contextlib.contextmanager
def task(title: str, total: float | None = None, *, quiet: bool = False) -> Iterator[Task]:
    """Show one piece of work while it lasts. Several threads may each show one."""
    global _bars
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    if quiet or not console.is_interactive:
        yield Task(title, total, None, quiet)
        return
    with _lock:
        bars = _bars = _bars or _started_bars(console)
        shown = Task(title, total, bars, quiet)
    try:
        yield shown
    finally:
        with _lock:
            assert shown.row is not None
            bars.remove_task(shown.row)
            bars.refresh()
            if not bars.tasks:
                bars.stop()
                _bars = None


def _started_bars(console: Console) -> Progress:
    bars = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=16),
        TextColumn("{task.fields[detail]}", markup=False),
        console=console,
        transient=True,
        auto_refresh=False,  # a thread of its own could hold a lock when workers are forked
        redirect_stdout=sys.stdout.isatty(),  # or results sent to a file would go to the terminal
    )
    bars.start()
    return bars

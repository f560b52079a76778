"""Progress on standard error: live bars on a terminal, and a line now and then in a log."""

import contextlib
import math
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
    """Print a line on standard error. While bars are shown, rich puts it above them."""
    sys.stderr.write(f"{message}\n")
    sys.stderr.flush()


class Task:
    """One piece of work. Call it with how much of `total` is done, a few words, or both."""

    def __init__(self, title: str, total: float | None, bars: Progress, quiet: bool) -> None:
        self.title, self.total, self._bars, self._quiet = title, total, bars, quiet
        bars.add_task(title, total=total or None, detail="")
        self.row = bars.tasks[-1]
        self._began = self._shown_at = time.monotonic()

    def __call__(self, done: float | None = None, detail: str = "") -> None:
        self._bars.update(self.row.id, completed=done)
        now, is_log = time.monotonic(), self._bars.disable
        pause = max(_LOG_SECONDS, (now - self._began) / 20) if is_log else _REDRAW_SECONDS
        if self._quiet or now - self._shown_at < pause:
            return
        self._shown_at = now
        if not detail and done is not None:
            detail = f"{done:,.0f} of {self.total:,.0f}" if self.total else f"{done:,.0f}"
        if seconds := self.row.time_remaining:
            detail = f"{detail}, {timedelta(seconds=seconds)} left".removeprefix(", ")
        if not is_log:
            self._bars.update(self.row.id, detail=detail, refresh=True)
        elif detail:
            say(f"{self.title}: {detail}")


@contextlib.contextmanager
def task(title: str, total: float | None = None, *, quiet: bool = False) -> Iterator[Task]:
    """Show one piece of work while it lasts. Several threads may each show one."""
    global _bars
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    if quiet or not console.is_interactive:
        yield Task(title, total, _new_bars(console, hidden=True), quiet)
        return
    with _lock:
        bars = _bars = _bars or _new_bars(console, hidden=False)
        bars.start()
        shown = Task(title, total, bars, quiet)
    try:
        yield shown
    finally:
        with _lock:
            bars.remove_task(shown.row.id)
            bars.refresh()
            if not bars.tasks:
                bars.stop()
                _bars = None


def _new_bars(console: Console, *, hidden: bool) -> Progress:
    """Make rich's display. A hidden one still estimates the time that is left."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=16),
        TextColumn("{task.fields[detail]}", markup=False),
        console=console,
        disable=hidden,
        transient=True,
        auto_refresh=False,  # a thread of its own could hold a lock when workers are forked
        redirect_stdout=sys.stdout.isatty(),  # or results sent to a file would go to the terminal
        speed_estimate_period=math.inf,  # steps may come minutes apart
        get_time=time.monotonic,
    )

"""What a run shows while it works: live bars on a terminal, a line now and then in a batch log."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

_QUIET_SECONDS = 30  # between a stage's lines, off a terminal; it grows for long stages

Update = Callable[[float | None, str], None]


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def say(message: str) -> None:
    """While bars are shown, rich stands in for `sys.stderr` and puts this above them."""
    sys.stderr.write(f"{message}\n")
    sys.stderr.flush()


class Display:
    def __init__(self) -> None:
        console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._live = console.is_interactive
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=16),
            TextColumn("{task.fields[detail]}", markup=False),
            console=console,
            transient=True,
            refresh_per_second=2,
            redirect_stdout=False,
        )

    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        with self._bars if self._live else contextlib.nullcontext():
            yield

    @contextlib.contextmanager
    def stage(self, title: str) -> Iterator[Update]:
        """Yields a function to call with the share that is done, if known, and a few words."""
        task = self._bars.add_task(title, total=None, detail="")
        began = printed = time.monotonic()
        first: tuple[float, float] | None = None  # the pace is taken from here, after start-up
        latest = (began, 0.0)

        def update(done: float | None, detail: str) -> None:
            nonlocal first, latest, printed
            now = time.monotonic()
            if done:
                first = first or (now, done)
                latest = latest if done == latest[1] else (now, done)
                if done > first[1]:
                    left = (1 - done) * (latest[0] - first[0]) / (done - first[1])
                    detail += f", {clock(max(0, left))} left"
                self._bars.update(task, total=1, completed=done)
            self._bars.update(task, detail=detail)
            if (
                not self._live
                and detail
                and now - printed > max(_QUIET_SECONDS, (now - began) / 20)
            ):
                printed = now
                say(f"{title}: {detail}")

        try:
            yield update
        finally:
            self._bars.remove_task(task)

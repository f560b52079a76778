"""A progress bar on a terminal, and a line now and then in a log."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from rich import progress
from rich.console import Console

LOG_SECONDS = 60.0


@contextlib.contextmanager
def bar(title: str, total: int, done: int = 0) -> Iterator[Callable[[int, str], None]]:
    """Yield a function that takes how much more is done, and a note to show."""
    console = Console(stderr=True)
    logged_at = time.monotonic()
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.fields[note]}", markup=False),
        console=console,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),  # or results sent to a file would go to the terminal
        disable=not console.is_terminal,
    ) as shown:
        task = shown.add_task(title, total=total, completed=done, note="")

        def advance(count: int, note: str) -> None:
            nonlocal done, logged_at
            done += count
            shown.update(task, completed=done, note=note)
            if not console.is_terminal and time.monotonic() - logged_at >= LOG_SECONDS:
                print(
                    f"{title}: {done:,} of {total:,} {note}".rstrip(), file=sys.stderr, flush=True
                )
                logged_at = time.monotonic()

        yield advance

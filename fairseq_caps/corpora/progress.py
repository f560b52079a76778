"""What `prepare` says on standard error while it works."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

_REDRAW_SECONDS = 0.1
_LOG_SECONDS = 30.0


class Reporter:
    def __init__(self, *, quiet: bool = False) -> None:
        self.quiet = quiet
        self.warnings: list[str] = []

    def say(self, text: str) -> None:
        if not self.quiet:
            print(text, file=sys.stderr, flush=True)

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)
            print(f"warning: {text}", file=sys.stderr, flush=True)

    @contextlib.contextmanager
    def bar(self, title: str, total: int | None) -> Iterator[Callable[[int], None]]:
        """Yield a function that takes the amount done so far. A log gets a line now and then."""
        start = last = time.monotonic()
        with contextlib.ExitStack() as stack:
            live = not self.quiet and sys.stderr.isatty()
            show = stack.enter_context(_live(title, total)) if live else None

            def update(done: int) -> None:
                nonlocal last
                if time.monotonic() - last < (_REDRAW_SECONDS if show else _LOG_SECONDS):
                    return
                last = time.monotonic()
                if show:
                    show(done)
                else:
                    self.say(f"{title}: {done:,} of {total:,}" if total else f"{title} ...")

            yield update
        self.say(f"{title}: done in {time.monotonic() - start:.1f} s")


@contextlib.contextmanager
def _live(title: str, total: int | None) -> Iterator[Callable[[int], None]]:
    from rich import progress
    from rich.console import Console

    # With no thread of its own, it holds no lock at the moment when workers are forked.
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn() if total else progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as shown:
        task = shown.add_task(title, total=total)
        yield lambda done: shown.update(task, completed=done, refresh=True)

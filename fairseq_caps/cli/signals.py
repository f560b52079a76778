"""Ending a long command cleanly."""

import contextlib
import signal
from collections.abc import Iterator


@contextlib.contextmanager
def stopped_like_ctrl_c() -> Iterator[None]:
    """Slurm sends SIGTERM at its time limit. Taken as Ctrl-C, it lets go of the folder cleanly."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)

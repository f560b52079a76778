"""Argument types that several commands use."""

from argparse import ArgumentTypeError
from collections.abc import Callable

TRUST = "import the run folder's plugins, which can do all that a program can"


def at_least(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise ArgumentTypeError(f"{text} is not a whole number of {least} or more")
        return int(text)

    return parse


def several(convert: Callable[[str], object]) -> Callable[[str], list[object]]:
    """For values with commas between them."""
    return lambda text: [convert(part.strip()) for part in text.split(",")]

"""The text files between the steps: UTF-8, with no white space but spaces and line feeds."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from fairseq_caps.corpora import workers

Result = TypeVar("Result")

BLOCK_BYTES = 1 << 20


def as_block(lines: Iterable[str]) -> bytes:
    return "".join([f"{line}\n" for line in lines]).encode()


def read_blocks(path: Path) -> Iterator[bytes]:
    with open(path, "rb") as file:
        while block := file.read(BLOCK_BYTES) + file.readline():
            yield block


@contextlib.contextmanager
def mapped_blocks(
    work: Callable[[list[str]], Result], path: Path, cores: int, show: Callable[[int], None]
) -> Iterator[Iterator[Result]]:
    """`work` on the lines of each block, on several cores. `show` gets the lines done so far."""

    def counted_work(block: bytes) -> tuple[int, Result]:
        return block.count(b"\n"), work(block.decode().split("\n")[:-1])

    def shown(results: Iterable[tuple[int, Result]]) -> Iterator[Result]:
        done = 0
        for count, result in results:
            show(done := done + count)
            yield result

    with workers.mapped(counted_work, read_blocks(path), cores) as results:
        yield shown(results)

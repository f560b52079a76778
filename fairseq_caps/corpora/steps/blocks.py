"""The text files between the steps: UTF-8, with no white space but spaces and line feeds."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from fairseq_caps.corpora import workers

Result = TypeVar("Result")
CountedBlock = tuple[bytes, Counter[str]]  # lines, and how often each word occurs in them

BLOCK_BYTES = 1 << 20


def counted_block(lines: Iterable[str]) -> CountedBlock:
    text = "".join([f"{line}\n" for line in lines])
    return text.encode(), Counter(text.split())


def mapped_blocks(
    work: Callable[[list[str]], Result], path: Path, cores: int, show: Callable[[int], None]
) -> Iterator[Result]:
    """Run `work` on each block of lines, on several cores, and `show` how many lines are done."""

    def counted_work(block: bytes) -> tuple[int, Result]:
        return block.count(b"\n"), work(block.decode().split("\n")[:-1])

    done = 0
    with open(path, "rb") as file:
        blocks = iter(lambda: file.read(BLOCK_BYTES) + file.readline(), b"")
        for count, result in workers.mapped(counted_work, blocks, cores):
            done += count
            show(done)
            yield result

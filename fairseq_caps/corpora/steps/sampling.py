"""The text that sentencepiece learns from: a seeded sample, so that memory has a bound."""

import heapq
import random
from collections.abc import Collection

from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.reading.corpus import Bitext

MAX_CHARACTERS = 40_000_000  # for each model
MAX_LINES = 1_000_000  # a short line takes more memory than its characters
_LONGEST = 1_000  # characters of a line


def sample(bitexts: list[Bitext], langs: Collection[str], job: PrepareJob) -> list[str]:
    """Lines of these languages, shuffled. Each has the same chance, wherever it stands."""
    settings, rng = job.settings, random.Random(0)
    sides = [side for side, lang in enumerate(settings.langs) if lang in langs]
    kept: list[tuple[float, str]] = []  # a heap; the lowest lots give way
    size, floor = 0, 0.0
    for line in (pair[side] for bitext in bitexts for pair in bitext.pairs() for side in sides):
        # Plain spaces alone, since a piece with other white space could not be used.
        if (lot := rng.random()) > floor and (text := " ".join(line[:_LONGEST].split())):
            heapq.heappush(kept, (lot, text))
            size += len(text)
            while size > MAX_CHARACTERS or len(kept) > MAX_LINES:
                floor, text = heapq.heappop(kept)
                size -= len(text)
    return [text.lower() if settings.lowercase else text for _, text in sorted(kept)]

"""How large a corpus is, and the vocabulary, model, batch and length that follow from that."""

import bisect
import itertools
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import regex

from fairseq_caps.errors import UsageError

EPOCHS = 30
MAX_UPDATES = 100_000
_SAMPLE = 100_000  # pairs, at most
_COVERAGE = 0.9995  # as in `prepare`, which spells rarer characters in bytes
_USUAL_LENGTH, _MAX_LENGTH = 250, 1_000  # tokens; fairseq has 1,024 positions
_SYLLABLES = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Ethiopic}\p{Yi}]+")


@dataclass(frozen=True)
class Size:
    name: str
    tokens_below: float
    pieces: int  # besides the characters of a large script
    batch: int  # tokens per update
    min_updates: int


SIZES = (
    Size("xs", 100_000, pieces=2_000, batch=1_024, min_updates=1_500),
    Size("s", 400_000, pieces=3_000, batch=2_048, min_updates=2_000),
    Size("m", 2_000_000, pieces=8_000, batch=4_096, min_updates=3_000),
    Size("l", 30_000_000, pieces=10_000, batch=4_096, min_updates=30_000),
    Size("xl", math.inf, pieces=32_000, batch=32_768, min_updates=30_000),
)


@dataclass(frozen=True)
class Measures:
    """What matters of a corpus. Tokens are estimated, since there are no subwords yet."""

    pairs: int
    tokens: int  # on the longer side of each pair, which is what fills a batch
    characters: int  # different ones, without the rarest
    long_sentence: int  # tokens; only one pair in a hundred is longer
    length_ratio: float  # of the target to the source

    @property
    def size(self) -> Size:
        return next(size for size in SIZES if self.tokens < size.tokens_below)

    @property
    def vocabulary(self) -> int:
        """Give each character its piece. The first few hundred are part of any vocabulary."""
        return self.size.pieces + round(self.characters, -3)

    @property
    def updates(self) -> int:
        updates = 500 * round(EPOCHS * self.tokens / self.size.batch / 500)
        return min(max(updates, self.size.min_updates), MAX_UPDATES)

    @property
    def max_length(self) -> int:
        """Limit a training pair's tokens, with room for an estimate that is too low."""
        return min(max(round(2 * self.long_sentence, -1), _USUAL_LENGTH), _MAX_LENGTH)

    @property
    def max_length_ratio(self) -> int:
        """Limit a translation's length, as a multiple of its source's."""
        return max(2, round(2 * self.length_ratio))


def estimate_tokens(line: str) -> float:
    """Count a token for four letters, three for four syllables, and one for the sentence's end."""
    letters = len(line if line.isascii() else _SYLLABLES.sub("", line))
    return letters / 4 + (len(line) - letters) * 3 / 4 + 1


def measure(pairs: Iterable[tuple[str, str]], count: int) -> Measures:
    """Measure `count` pairs by an evenly spaced sample of them."""
    step = count // _SAMPLE + 1
    characters: Counter[str] = Counter()
    lengths = []
    for pair in itertools.islice(pairs, 0, None, step):
        tokens = tuple(map(estimate_tokens, pair))
        if all(map(str.strip, pair)) and max(tokens) <= _MAX_LENGTH:  # `prepare` drops the others
            characters.update("".join(pair))
            lengths.append(tokens)
    if not lengths:
        raise UsageError(
            f"every training pair has an empty side or over {_MAX_LENGTH:,} tokens; give one "
            "sentence a line"
        )
    longer = sorted(map(max, lengths))
    source, target = map(sum, zip(*lengths, strict=True))
    covered = list(itertools.accumulate(sorted(characters.values(), reverse=True)))
    return Measures(
        pairs=count,
        tokens=round(step * sum(longer)),
        characters=bisect.bisect_left(covered, _COVERAGE * covered[-1]) + 1,
        long_sentence=round(longer[len(longer) * 99 // 100]),
        length_ratio=target / source,
    )

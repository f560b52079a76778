"""BPE merges from subword-nmt's own counting and merging, under a leaner loop.

Its `learn_bpe` searches tens of thousands of pairs for each merge, and keeps a dictionary for each
pair that ever occurred, which takes gigabytes on a large corpus. Here pairs wait in a queue, and
an array says which words hold each. The tests hold the merges to `learn_bpe`'s.
"""

import array
import bisect
import collections
import heapq
import sys
from collections.abc import Iterable, Iterator, Mapping

Pair = tuple[str, str]

MIN_FREQUENCY = 2  # subword-nmt's default
_SLICE = 20_000  # words


class _Pairs:
    """Each pair of adjacent symbols: how often it occurs, and in which words it may."""

    def __init__(self) -> None:
        self._counts: dict[Pair, int] = {}
        self._words: dict[Pair, array.array[int]] = {}
        # A pair waits under a count that it once had. One that has fallen is moved when it is met.
        self._waiting: dict[int, list[Pair]] = {}
        self._levels: list[int] = []  # a heap of the negated keys of `_waiting`
        self._sorted_level = 0

    def add(
        self, changes: Mapping[Pair, int], places: Mapping[Pair, Mapping[int, int]], offset: int = 0
    ) -> None:
        for pair, change in changes.items():
            count = self._counts.get(pair, 0) + change
            if count <= 0:
                self._counts.pop(pair, None)
                self._words.pop(pair, None)
                continue
            self._counts[pair] = count
            if new := [offset + word for word, times in places[pair].items() if times > 0]:
                self._words.setdefault(pair, array.array("i")).extend(new)
            if change > 0:
                self._wait(pair, count)

    def _wait(self, pair: Pair, count: int) -> None:
        if count < MIN_FREQUENCY:
            return
        if count not in self._waiting:
            self._waiting[count] = [pair]
            heapq.heappush(self._levels, -count)
        elif count == self._sorted_level:
            bisect.insort(self._waiting[count], pair)
        else:
            self._waiting[count].append(pair)

    def pop(self) -> tuple[Pair, Iterable[int]] | None:
        """Take the most frequent pair and its words. Of equals, the last in sorted order wins."""
        while self._levels:
            level = -self._levels[0]
            waiting = self._waiting[level]
            if level != self._sorted_level:
                waiting.sort()
                self._sorted_level = level
            pair = waiting.pop()
            if not waiting:
                del self._waiting[level]
                heapq.heappop(self._levels)
            count = self._counts.get(pair, 0)
            if count == level:
                del self._counts[pair]
                return pair, self._words.pop(pair, ())
            if count < level:
                self._wait(pair, count)
        return None


def merges(counts: Iterable[str]) -> Iterator[Pair]:
    """Yield the merges in order, from lines of "word count", until no pair occurs twice."""
    from subword_nmt import learn_bpe

    words = [
        ((*map(sys.intern, word[:-1]), sys.intern(word[-1] + "</w>")), count)
        for word, count in learn_bpe.get_vocabulary(counts, is_dict=True).items()
    ]
    pairs = _Pairs()
    for start in range(0, len(words), _SLICE):
        frequencies, holding = learn_bpe.get_pair_statistics(words[start : start + _SLICE])
        pairs.add(frequencies, holding, start)
    while best := pairs.pop():
        pair, holders = best
        yield pair
        changed = []
        for index, new, old, count in learn_bpe.replace_pair(
            pair, words, {pair: dict.fromkeys(holders, 1)}
        ):
            new = tuple(map(sys.intern, new))  # or each word would hold copies of its symbols
            words[index] = new, count
            if len(new) < len(old):
                changed.append((index, new, old, count))
        changes: dict[Pair, int] = collections.defaultdict(int)
        places: dict[Pair, dict[int, int]] = collections.defaultdict(
            lambda: collections.defaultdict(int)
        )
        learn_bpe.update_pair_statistics(pair, changed, changes, places)
        pairs.add(changes, places)

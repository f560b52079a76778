"""How well the words of each training frequency are translated, as compare-mt measures it."""

import bisect
import functools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean

import numpy as np

from fairseq_caps.scoring.results import FrequencyBucket

LOWEST = (0, 1, 2, 3, 4, 5, 10, 100, 1000)  # of each bucket

Split = Callable[[str], list[str]]


def in_tokens(words: Split, tokenize: Callable[[str], str]) -> Split:
    """Word by word, so that a word of a large corpus is tokenised only once."""
    tokens = functools.lru_cache(1 << 20)(lambda word: tokenize(word).split())
    return lambda line: [token for word in words(line) for token in tokens(word)]


def frequencies(lines: Iterable[str], split: Split) -> Counter[str]:
    return Counter(word for line in lines for word in split(line))


def by_frequency(
    systems: Mapping[str, Sequence[Sequence[str]]],
    reference: Sequence[str],
    counts: Mapping[str, int],
    split: Split,
) -> list[FrequencyBucket]:
    """`systems` has each seed's lines. A bucket with no word of the reference is left out."""

    def tally(sentences: Iterable[Counter[str]]) -> np.ndarray:
        found = np.zeros(len(LOWEST), dtype=np.int64)
        total: Counter[str] = Counter()
        for words in sentences:
            total.update(words)
        for word, times in total.items():
            found[bisect.bisect_right(LOWEST, counts.get(word, 0)) - 1] += times
        return found

    wanted = [Counter(split(line)) for line in reference]
    due = tally(wanted)

    def f_measure(lines: Sequence[str]) -> np.ndarray:
        given = [Counter(split(line)) for line in lines]
        matched = tally(ours & theirs for ours, theirs in zip(given, wanted, strict=True))
        return 200 * matched / np.maximum(due + tally(given), 1)

    scores = {name: list(map(f_measure, seeds)) for name, seeds in systems.items()}
    return [
        FrequencyBucket(
            low=low,
            high=above and above - 1,
            words=int(due[at]),
            f_measure={name: fmean(one[at] for one in seeds) for name, seeds in scores.items()},
        )
        for at, (low, above) in enumerate(zip(LOWEST, [*LOWEST[1:], None], strict=True))
        if due[at]
    ]

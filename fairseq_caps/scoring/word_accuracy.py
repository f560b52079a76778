"""How well the words of each training frequency are translated, as compare-mt measures it."""

import bisect
import functools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean

import numpy as np

from fairseq_caps.scoring.results import FrequencyBucket

_BUCKET_STARTS = (0, 1, 2, 3, 4, 5, 10, 100, 1000)
_BUCKET_ENDS = (0, 1, 2, 3, 4, 9, 99, 999, None)

Split = Callable[[str], list[str]]


def in_tokens(words: Split, tokenize: Callable[[str], str]) -> Split:
    """Make a splitter that tokenises word by word, so that each word is tokenised only once."""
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
    """Score each seed's lines in each bucket that has a word of the reference."""

    def by_bucket(sentences: Iterable[Counter[str]]) -> np.ndarray:
        totals = [0] * len(_BUCKET_STARTS)
        for words in sentences:
            for word, times in words.items():
                totals[bisect.bisect_right(_BUCKET_STARTS, counts.get(word, 0)) - 1] += times
        return np.array(totals)

    ref_words = [Counter(split(line)) for line in reference]
    ref_totals = by_bucket(ref_words)

    def f_measure(lines: Sequence[str]) -> np.ndarray:
        hyp_words = [Counter(split(line)) for line in lines]
        matched = by_bucket(hyp & ref for hyp, ref in zip(hyp_words, ref_words, strict=True))
        return 200 * matched / np.maximum(ref_totals + by_bucket(hyp_words), 1)

    scores = {name: list(map(f_measure, seeds)) for name, seeds in systems.items()}
    return [
        FrequencyBucket(
            low=low,
            high=high,
            words=int(ref_totals[index]),
            f_measure={name: fmean(row[index] for row in seeds) for name, seeds in scores.items()},
        )
        for index, (low, high) in enumerate(zip(_BUCKET_STARTS, _BUCKET_ENDS, strict=True))
        if ref_totals[index]
    ]

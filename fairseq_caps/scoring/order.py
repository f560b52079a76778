"""Whether a text's lines stand beside the wrong references.

A low score cannot tell, since a system may be merely bad. So each line is matched with the
reference that it is most like, and counts only if that one stands out from all the others.
"""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from fairseq_caps.errors import UsageError
from fairseq_caps.text.scripts import words_of

_SAMPLE = 500  # lines
_STANDS_OUT = 0.8  # the distance to the nearest reference, over that to the second nearest
_FEWEST_MISPLACED = 5  # lines
_MOST_BY_CHANCE = 0.25  # of the lines; fluent text on the same topic reaches 0.03 to 0.16


class Order:
    """The order of one reference's lines, against which other texts are checked."""

    def __init__(self, reference: Sequence[str], name: str) -> None:
        self._name, self._lengths = name, list(map(len, reference))
        distinct = {line: index for index, line in enumerate(dict.fromkeys(reference))}
        # Which distinct reference stands at each line, and the first line of each.
        self._expected = np.array([distinct[line] for line in reference])
        self._line_of = np.unique(self._expected, return_index=True)[1]
        features = list(map(_features, distinct))
        frequencies = Counter(itertools.chain.from_iterable(features))
        self._columns = {feature: index for index, feature in enumerate(frequencies)}
        self._weights = np.log((1 + len(distinct)) / np.array([*frequencies.values(), 1]))
        self._references = self._vectors(features)

    def check(self, lines: Sequence[str], name: str) -> None:
        if moved := self._misplaced(lines):
            finding = f"its line {moved[0] + 1:,} goes with line {moved[1] + 1:,} of {self._name}"
        elif self._is_sorted_by_length(lines):
            finding = f"they are sorted by length, and those of {self._name} are not"
        else:
            return
        raise UsageError(
            f"the lines of {name} are out of order: {finding}. If fairseq-generate made them, give "
            "its whole output, which numbers the sentences"
        )

    def _misplaced(self, lines: Sequence[str]) -> tuple[int, int] | None:
        """Return the index of a line and of its reference, if many lines are misplaced."""
        if len(self._line_of) < _FEWEST_MISPLACED:
            return None
        sample = np.arange(0, len(lines), len(lines) // _SAMPLE + 1)
        vectors = self._vectors([_features(lines[index]) for index in sample.tolist()])
        distances = 1 - (vectors @ self._references.T).toarray()  # (sample, distinct references)
        nearest = distances.argmin(1)
        first, second = np.partition(distances, 1, axis=1)[:, :2].T
        # A sentence that a system gives for everything counts once.
        is_mutual = distances.argmin(0)[nearest] == np.arange(len(sample))
        is_clear = is_mutual & (first < _STANDS_OUT * second)
        is_moved = (nearest != self._expected[sample])[is_clear]
        places = sample[is_clear]
        shifts = (self._line_of[nearest[is_clear]] - places) * is_moved
        # A line that was lost or added moves all that follow equally far, as chance never does.
        for start in range(len(shifts) - _FEWEST_MISPLACED + 1):
            if shifts[start] and len(set(shifts[start : start + _FEWEST_MISPLACED])) == 1:
                return places[start], places[start] + shifts[start]
        if is_moved.sum() < max(_FEWEST_MISPLACED, _MOST_BY_CHANCE * len(sample)):
            return None
        return places[is_moved][0], (places + shifts)[is_moved][0]

    def _is_sorted_by_length(self, lines: Sequence[str]) -> bool:
        """Tell by their lengths alone, which works even for a system too weak to be matched."""
        pairs = [(len(a), b) for a, b in zip(lines, self._lengths, strict=True) if a.strip()]
        if len(pairs) < 50 or min(len(set(side)) for side in zip(*pairs, strict=True)) < 10:
            return False
        lengths = np.log1p(pairs).T  # (2, lines): the text's, and the reference's
        steadiness = [np.corrcoef(side[1:], side[:-1])[0, 1] for side in lengths]
        return bool(steadiness[0] - steadiness[1] > 0.5 and np.corrcoef(lengths)[0, 1] < 0.3)

    def _vectors(self, lines: Sequence[set[str]]) -> Any:
        """Make a unit vector of IDF weights for each line. Unknown words count only in its norm."""
        from scipy import sparse

        unknown = len(self._columns)
        columns = [
            np.array([self._columns.get(feature, unknown) for feature in line], int)
            for line in lines
        ]
        values = [self._weights[row] / np.linalg.norm(self._weights[row]) for row in columns]
        starts = np.cumsum([0, *map(len, columns)])
        parts = np.concatenate(values), np.concatenate(columns), starts
        return sparse.csr_matrix(parts, shape=(len(lines), unknown + 1))[:, :unknown]


def _features(line: str) -> set[str]:
    words = words_of(line.lower())
    return {*words, *map(" ".join, itertools.pairwise(words))}

"""Validation and test sets drawn from the training pairs, which keep no sentence of them.

Pairs are drawn in the order of a hash of their text, so a sorted corpus is sampled evenly. A pair
that shares a sentence with a drawn one is dropped. Moving it along instead would move its own
neighbours too, and in a large corpus such a chain takes in most of the pairs.
"""

import contextlib
import filecmp
import hashlib
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fairseq_caps import files
from fairseq_caps.corpora.reading.corpus import Segments
from fairseq_caps.errors import UsageError

Pairs = Callable[[], Iterator[tuple[str, str]]]

# Each set gets one in so many of the different sentences, up to a limit.
SHARES = {"valid": (20, 1_000), "test": (10, 2_000)}
_FEWEST_SENTENCES = 200
_MOST_TRANSLATIONS = 10  # a sentence with more is never drawn, since all its pairs would be dropped
_MOST_CHARACTERS = 4_000
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")


@dataclass(frozen=True)
class Split:
    sets: dict[str, Segments]  # those that were drawn
    is_training: NDArray[np.bool_]  # for each pair of the corpus
    pairs: Pairs  # of the whole corpus

    def training_pairs(self) -> Iterator[tuple[str, str]]:
        return itertools.compress(self.pairs(), self.is_training)

    @property
    def kept(self) -> int:
        return int(self.is_training.sum())

    @property
    def dropped(self) -> int:
        drawn = sum(len(segments.source) for segments in self.sets.values())
        return len(self.is_training) - self.kept - drawn


def sentence_hash(sentence: str) -> int:
    """Hash a sentence's letters and digits, whatever their case. One with neither gets 0."""
    text = unicodedata.normalize("NFKC", sentence).casefold()
    text = _NOT_ALPHANUMERIC.sub("", text).replace("\u0131", "i")  # Turkish lower-cases I so
    digest = hashlib.blake2b(text.encode(), digest_size=8).digest()
    return int.from_bytes(digest, "big") if text else 0


def hold_out(
    pairs: Pairs,
    names: Sequence[str],
    given: Iterable[Segments],
    show: Callable[[int], None],
) -> Split:
    """Draw the sets `names`. They share no sentence with each other, or with the `given` sets."""
    cells = itertools.chain.from_iterable(_rows(pairs(), show))
    table = np.fromiter(cells, np.uint64).reshape(-1, 3)
    hashes, is_usable = table[:, :2], table[:, 2].astype(bool)
    candidates, sentences = _candidates(hashes, is_usable)
    texts = (text for segments in given for text in (segments.source, *segments.references))
    unrelated = _unrelated(candidates, hashes, set(map(sentence_hash, itertools.chain(*texts))))
    drawn: dict[int, str] = {}
    for name in names:
        share, limit = SHARES[name]
        wanted = min(limit, sentences // share)
        numbers = list(itertools.islice(unrelated, wanted))
        if sentences < _FEWEST_SENTENCES or len(numbers) < wanted:
            raise UsageError(
                f"too few of the {len(table):,} pairs have sentences of their own to hold any "
                f"out; give {' and '.join(f'--{name}' for name in names)}"
            )
        drawn |= dict.fromkeys(numbers, name)

    sets = {name: Segments([], [[]]) for name in names}
    for number, (source, target) in enumerate(pairs()):
        if number in drawn:
            sets[drawn[number]].source.append(source)
            sets[drawn[number]].references[0].append(target)
    is_held_out = np.isin(hashes, hashes[list(drawn)])
    return Split(sets, ~(is_held_out[:, 0] | is_held_out[:, 1]), pairs)


def _rows(
    pairs: Iterable[tuple[str, str]], show: Callable[[int], None]
) -> Iterator[tuple[int, int, bool]]:
    """Yield each pair's hashes, and whether it can test a model: not if it is empty or a copy."""
    for number, pair in enumerate(pairs):
        if not number % 10_000:
            show(number)
        source, target = map(sentence_hash, pair)
        is_short = max(map(len, pair)) <= _MOST_CHARACTERS
        yield source, target, 0 != source != target != 0 and is_short


def _candidates(
    hashes: NDArray[np.uint64], is_usable: NDArray[np.bool_]
) -> tuple[NDArray[np.intp], int]:
    """List the pairs that may be drawn, in order. Count the sentences of the side with fewer."""
    # A sum is the same in both directions of translation, and so is the split.
    _, numbers = np.unique(hashes.sum(axis=1), return_index=True)
    is_candidate, counts = is_usable[numbers], []
    for side in hashes.T:
        _, sentence, translations = np.unique(
            side[numbers], return_inverse=True, return_counts=True
        )
        is_candidate &= translations[sentence] <= _MOST_TRANSLATIONS
        counts.append(len(np.unique(side[is_usable])))
    return numbers[is_candidate], min(counts)


def _unrelated(
    candidates: NDArray[np.intp], hashes: NDArray[np.uint64], taken: set[int]
) -> Iterator[int]:
    for number in candidates:
        if taken.isdisjoint(pair := hashes[number].tolist()):
            taken.update(pair)
            yield int(number)


def write(
    folder: Path,
    training: Iterable[Sequence[str]],
    sets: Mapping[str, Segments],
    langs: Sequence[str],
) -> None:
    """Write `train` and each set as plain files. If any is there with other text, write none."""
    folder.mkdir(parents=True, exist_ok=True)
    with files.exclusive(folder), contextlib.ExitStack() as unpublished:
        partials = {}

        def write_rows(name: str, rows: Iterable[Sequence[str]], references: int) -> None:
            numbers = map(str, range(references)) if references > 1 else [""]
            suffixes = [langs[0], *(langs[1] + number for number in numbers)]
            paths = [folder / f"{name}.{suffix}" for suffix in suffixes]
            partials.update({path: unpublished.enter_context(files.atomic(path)) for path in paths})
            _write_columns([partials[path] for path in paths], rows)

        write_rows("train", training, 1)
        for name, segments in sets.items():
            rows = zip(segments.source, *segments.references, strict=True)
            write_rows(name, rows, len(segments.references))
        # A stray test.de0 would be read in place of test.de.
        starts = tuple(f"{name}.{lang}" for name in ("train", *sets) for lang in langs)
        for path in sorted(folder.iterdir()):
            if path.name.startswith(starts) and not (
                path in partials and filecmp.cmp(path, partials[path], shallow=False)
            ):
                raise UsageError(
                    f"{path} exists and is not from this split; name another --split-dir"
                )


def _write_columns(paths: Sequence[Path], rows: Iterable[Sequence[str]]) -> None:
    with contextlib.ExitStack() as opened:
        outputs = [opened.enter_context(open(path, "wb")) for path in paths]
        for row in rows:
            for output, line in zip(outputs, row, strict=True):
                output.write(line.replace("\n", " ").encode() + b"\n")

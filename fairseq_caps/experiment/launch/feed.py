"""What fairseq-generate reads for a set: its prepared split or, where that will not do, a copy.

fairseq refuses a whole set for one pair that is too long, even if only its reference is.
"""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fairseq_caps.corpora import EvalSet, Prepared
from fairseq_caps.corpora.prepared import codecs_of, prefixes_of
from fairseq_caps.corpora.steps.binary import read_sizes
from fairseq_caps.experiment.spec import flags
from fairseq_caps.experiment.spec.flags import Flags
from fairseq_caps.experiment.spec.pieces import cut_to_fit
from fairseq_caps.experiment.store.training import Training
from fairseq_caps.text.lines import read_lines

_POSITIONS = ("--max-source-positions", "--max-target-positions")
_FAIRSEQ_POSITIONS, _FAIRSEQ_TOKENS = 1024, 12_000


@dataclass(frozen=True)
class Feed:
    data_bin: Path
    split: str
    flags: Flags  # over the recipe's
    rows: list[int]  # how many stand for each sentence


def limits(training: Training) -> list[int]:
    """The tokens that its model takes on each side, with the end of the sentence."""
    return [flags.count(training.flags, flag) or _FAIRSEQ_POSITIONS for flag in _POSITIONS]


def sizes_of(data: Prepared, chosen: EvalSet) -> list[tuple[int, ...]]:
    """Each pair's tokens, on both sides."""
    return list(zip(*map(read_sizes, prefixes_of(data, chosen.split)), strict=True))


def fits(sizes: Sequence[int], most: Sequence[int]) -> bool:
    return all(size <= limit for size, limit in zip(sizes, most, strict=True))


@contextlib.contextmanager
def for_set(training: Training, data: Prepared, chosen: EvalSet, *, pairs: bool) -> Iterator[Feed]:
    """The sources, a long one in pieces; or with `pairs`, those that fit, with their references."""
    given, most = training.config.recipe.decode.flags, limits(training)
    batch = flags.count(given, "--max-tokens") or _FAIRSEQ_TOKENS
    usual = [
        min(limit, batch, flags.count(given, flag) or _FAIRSEQ_POSITIONS)
        for limit, flag in zip(most, _POSITIONS, strict=True)
    ]
    if chosen.split and all(fits(sizes, usual) for sizes in sizes_of(data, chosen)):
        yield Feed(data.data_bin, chosen.split, {}, [1] * chosen.segments)
        return
    codecs = codecs_of(data)
    sources = [codecs[0].encode(line).split() for line in read_lines(chosen.source)]
    if pairs:
        targets = [codecs[1].encode(line).split() for line in read_lines(chosen.references[0])]
        both = list(zip(sources, targets, strict=True))
        rows = [int(fits([len(side) + 1 for side in pair], most)) for pair in both]
        sides = [
            [one for one, n in zip(side, rows, strict=True) if n] for side in (sources, targets)
        ]
    else:
        pieces = [cut_to_fit(source, most[0] - 1) for source in sources]
        rows, sides = list(map(len, pieces)), [[piece for line in pieces for piece in line]]
    sizes = dict(zip(_POSITIONS, most, strict=True))
    if (longest := max((len(one) + 1 for side in sides for one in side), default=0)) > batch:
        sizes["--max-tokens"] = longest
    with tempfile.TemporaryDirectory(prefix="fairseq-caps-") as name:
        folder = Path(name)
        for path in data.data_bin.glob("dict.*.txt"):
            shutil.copyfile(path, folder / path.name)
        for codec, prefix, side in zip(
            codecs, prefixes_of(data, "test", folder), sides, strict=False
        ):
            codec.dictionary.write(prefix, [codec.dictionary.encode(map(" ".join, side))])
        yield Feed(folder, "test", {flag: (str(size),) for flag, size in sizes.items()}, rows)

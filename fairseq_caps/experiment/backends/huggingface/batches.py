"""A training's batches, which depend on its seed alone, and not on its system or its devices."""

import itertools
import random
from collections.abc import Iterator

from torch import Tensor

from fairseq_caps.corpora import Prepared
from fairseq_caps.corpora.prepared import codecs_of, training_lines
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.backends.huggingface.options import TrainOptions
from fairseq_caps.experiment.backends.huggingface.plan import Plan
from fairseq_caps.experiment.backends.huggingface.tokens import IGNORED, Pair, Tokens, by_length
from fairseq_caps.text.lines import read_lines

_BLOCK = 10_000  # pairs that are tokenised at once


def _training_pairs(data: Prepared, tokens: Tokens) -> Iterator[Pair]:
    """Tokenise the training text. Raw text comes back exactly from the prepared subwords."""
    sides = []
    for side, codec in enumerate(codecs_of(data)):
        if (lines := training_lines(data, side)) is None:
            raise UsageError(f"{data.folder} has lost its training text")
        sides.append(map(codec.decode, lines))
    while sources := list(itertools.islice(sides[0], _BLOCK)):
        yield from tokens.pairs(sources, list(itertools.islice(sides[1], _BLOCK)))


def validation_pairs(data: Prepared, tokens: Tokens) -> list[Pair]:
    return tokens.pairs(read_lines(data.valid.source), read_lines(data.valid.references[0]))


class Batches:
    """The steps of a whole training, in order. Each update's pairs are dealt out to its steps.

    Attributes:
        updates: the indices of each update's pairs.
        per_epoch: the number of updates in an epoch.
        too_long: the number of pairs that fit neither the model nor an update.
    """

    def __init__(self, plan: Plan, options: TrainOptions, data: Prepared, tokens: Tokens) -> None:
        self._tokens, self._steps = tokens, options.update_freq * plan.ranks
        pairs, size = list(_training_pairs(data, tokens)), plan.tokens_per_update
        self._pairs = [pair for pair in pairs if tokens.fits(pair) and pair.size <= size]
        if not self._pairs:
            raise UsageError("every training pair is too long for the model, or for an update")
        self.too_long, generator = len(pairs) - len(self._pairs), random.Random(plan.seed)
        self.updates = self._epoch(size, generator)
        self.per_epoch = len(self.updates)
        # As in fairseq, 0 is no limit.
        length = min(filter(None, [options.max_update, options.max_epoch * self.per_epoch]))
        while len(self.updates) < length:
            self.updates += self._epoch(size, generator)
        del self.updates[length:]

    def _epoch(self, tokens_per_update: int, generator: random.Random) -> list[list[int]]:
        order = generator.sample(range(len(self._pairs)), len(self._pairs))
        groups = by_length([self._pairs[index].size for index in order], tokens_per_update)
        generator.shuffle(groups)
        return [[order[place] for place in group] for group in groups]

    def target_tokens(self, update: int) -> int:
        """Count those of an update, from 0, over all its steps."""
        return sum(len(self._pairs[index].target) for index in self.updates[update])

    def __len__(self) -> int:
        return len(self.updates) * self._steps

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        update, step = divmod(index, self._steps)
        share = self.updates[update][step :: self._steps]
        # Every rank must take a step, so one that gets no pair takes a pair without its labels.
        batch = self._tokens.batch([self._pairs[i] for i in share or self.updates[update][:1]])
        if not share:
            batch["labels"].fill_(IGNORED)
        return batch

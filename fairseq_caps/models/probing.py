"""Asking a model whether some binarised pairs are numbered as those that it was trained on."""

import math
import random
from collections.abc import Sequence
from typing import Any

import torch
from fairseq.data.data_utils import collate_tokens

Pair = Sequence[list[int]]  # the ids of a source and a target, each with the end of the sentence

_PAD, _EOS, _SPECIALS = 1, 2, 4
_BATCH, _ROUND, _MOST_TRIALS = 16, 48, 480  # pairs
_GUESSING = 0.58  # 3.5 standard errors above a half, after the most trials


@torch.no_grad()
def bits(model: Any, pairs: Sequence[Pair]) -> torch.Tensor:
    """Give each target's loss, summed over its tokens."""
    sums = []
    for start in range(0, len(pairs), _BATCH):
        sides = zip(*pairs[start : start + _BATCH], strict=True)
        sources, targets = ([torch.tensor(ids) for ids in side] for side in sides)
        source, target = collate_tokens(sources, _PAD, left_pad=True), collate_tokens(targets, _PAD)
        previous = collate_tokens(targets, _PAD, _EOS, move_eos_to_beginning=True)
        output = model(source, source.ne(_PAD).sum(1), previous)
        nats = model.get_normalized_probs(output, log_probs=True).gather(-1, target[..., None])
        sums.append(-nats[..., 0].masked_fill(target == _PAD, 0).sum(1))
    return torch.cat(sums) / math.log(2)


def mean_bits(model: Any, pairs: Sequence[Pair]) -> float:
    return bits(model, pairs).sum().item() / sum(len(target) for _, target in pairs)


def share_if_guessing(
    model: Any, pairs: Sequence[Pair], side: int, band: tuple[float, float]
) -> float | None:
    """Swap a symbol of a source (0) or target (1) for its neighbour in the dictionary, many times.

    That nearly always raises the loss if the model knows these ids, and half the time if not. Only
    in that case is the share returned. `band` has two quantiles of the ids, between which the
    symbols lie; a dictionary has the rare ones last.
    """
    places = [
        (index, row, place)
        for row, pair in enumerate(pairs)
        for place, index in enumerate(pair[side])
        if index >= _SPECIALS
    ]
    rng = random.Random(0)
    places = sorted(places)[int(band[0] * len(places)) : int(band[1] * len(places))]
    rng.shuffle(places)
    wins: list[bool] = []
    for start in range(0, min(len(places), _MOST_TRIALS), _ROUND):
        true, changed = [], []
        for index, row, place in places[start : start + _ROUND]:
            pair = [list(ids) for ids in pairs[row]]
            pair[side][place] = index - 1 if index > _SPECIALS else index + 1
            true.append(pairs[row])
            changed.append(pair)
        wins += (bits(model, changed) > bits(model, true)).tolist()
        if sum(wins) / len(wins) > _GUESSING + 1 / math.sqrt(len(wins)):  # two standard errors
            return None
    return share if wins and (share := sum(wins) / len(wins)) < _GUESSING else None

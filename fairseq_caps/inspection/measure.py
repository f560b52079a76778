"""The passes over the validation set that make an inspection's figures, as plain data."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_caps.errors import UsageError
from fairseq_caps.inspection.statistics import EMPTY_BELOW, Tally, loss_change
from fairseq_caps.inspection.stored import FORMAT_VERSION, Inspection
from fairseq_caps.inspection.subject import Batch, Subject
from fairseq_caps.models.positions import Position
from fairseq_caps.models.watching import capture
from fairseq_caps.routing import CapsuleBlock
from fairseq_caps.routing.trace import trace


@torch.no_grad()
def measure(subject: Subject, sentence: str | None, show: Callable[[float], None]) -> Inspection:
    """`show` is told the share that is done."""
    model, blocks = subject.model, subject.blocks
    example = None if sentence is None else _token_by_token(subject, sentence)
    tallies = {position: Tally() for position in blocks}
    # Each position alone, and then all together.
    ablations = list(dict.fromkeys([*((position,) for position in blocks), tuple(blocks)]))
    losses: dict[tuple[Position, ...], list[Tensor]] = {key: [] for key in ((), *ablations)}
    lengths = []
    for batch in subject.batches():
        with _captured(model, batch) as seen:
            losses[()].append(_sentence_losses(model, batch))
        if not losses[()][-1].isfinite().all():
            raise UsageError("the model's loss is not a number; its training diverged")
        for position, block in blocks.items():
            routed = trace(block, seen[position])
            with uniform_couplings([block]):
                tallies[position].add(routed, trace(block, seen[position]))
        for positions in ablations:
            with uniform_couplings(blocks[position] for position in positions):
                losses[positions].append(_sentence_losses(model, batch))
        lengths.append(batch["target"].ne(model.decoder.padding_idx).sum(1))
        show(sum(map(len, lengths)) / subject.sentences)
    if not lengths:
        raise UsageError("the validation set has no sentence that is short enough for the model")

    tokens, usual = torch.cat(lengths), torch.cat(losses[()])
    changes = {key: loss_change(usual, torch.cat(losses[key]), tokens) for key in ablations}
    return {
        "format_version": FORMAT_VERSION,
        "sentences": len(tokens),
        "sentences_too_long": subject.sentences - len(tokens),
        "valid_loss": (usual.sum() / tokens.sum()).item(),
        "uniform_loss": changes[tuple(blocks)],
        "empty_below": EMPTY_BELOW,
        "positions": {
            str(position): {
                "settings": dataclasses.asdict(block.settings),
                **tallies[position].result(),
                "uniform_loss": changes[position,],
            }
            for position, block in blocks.items()
        },
        "sentence": example,
    }


@contextlib.contextmanager
def uniform_couplings(blocks: Iterable[CapsuleBlock]) -> Iterator[None]:
    """Route for one iteration. Its couplings are uniform, and EM's schedule is at its end."""
    usual = {block: block.settings for block in blocks}
    try:
        for block, settings in usual.items():
            block.settings = dataclasses.replace(settings, iterations=1)
        yield
    finally:
        for block, settings in usual.items():
            block.settings = settings


def _captured(
    model: Any, batch: Batch
) -> contextlib.AbstractContextManager[dict[Position, Tensor]]:
    inputs = batch["net_input"]
    return capture(model, inputs["src_tokens"], inputs["prev_output_tokens"])


def _sentence_losses(model: Any, batch: Batch) -> Tensor:
    """Each sentence's negative log-likelihood, in bits."""
    scores = model.get_normalized_probs(model(**batch["net_input"]), log_probs=True)
    target, padding = batch["target"], model.decoder.padding_idx
    nats = F.nll_loss(
        scores.flatten(0, 1), target.flatten(), ignore_index=padding, reduction="none"
    )
    return nats.view_as(target).double().sum(1) / math.log(2)


def _token_by_token(subject: Subject, sentence: str) -> dict[str, Any]:
    batch, source, translation = subject.translate(sentence)
    with _captured(subject.model, batch) as seen:
        subject.model(**batch["net_input"])
    couplings = {
        str(position): trace(block, seen[position]).couplings[-1].double().round(decimals=4)
        for position, block in subject.blocks.items()
    }
    return {
        "text": sentence,
        "source": source,
        "translation": translation,
        "couplings": {position: values.tolist() for position, values in couplings.items()},
    }

"""The passes over the validation set that make an inspection's figures, as plain data."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_caps.errors import UsageError
from fairseq_caps.inspection.loaded import Batch, LoadedModel
from fairseq_caps.inspection.statistics import EMPTY_BELOW, Tally, loss_change
from fairseq_caps.inspection.stored import FORMAT_VERSION, Inspection, Sentence
from fairseq_caps.models.positions import Position
from fairseq_caps.models.recording import record_tokens
from fairseq_caps.routing.attach import Inputs


@torch.no_grad()
def measure(loaded: LoadedModel, sentence: str | None, show: Callable[[float], None]) -> Inspection:
    """`show` is told the share that is done."""
    model, mergers = loaded.model, loaded.mergers
    example = None if sentence is None else _token_by_token(loaded, sentence)
    tallies = {position: Tally() for position in mergers}
    # Each position alone, and then all together.
    ablations = list(dict.fromkeys([*((position,) for position in mergers), tuple(mergers)]))
    losses: dict[tuple[Position, ...], list[Tensor]] = {key: [] for key in ((), *ablations)}
    lengths = []
    for batch in loaded.batches():
        with _recorded(loaded, batch) as seen:
            losses[()].append(_sentence_losses(model, batch))
        if not losses[()][-1].isfinite().all():
            raise UsageError("the model's loss is not a number; its training diverged")
        for position, merger in mergers.items():
            routed = merger.trace(*seen[position])
            with merger.uniform_couplings():
                tallies[position].add(routed, merger.trace(*seen[position]))
        for positions in ablations:
            with contextlib.ExitStack() as ablated:
                for position in positions:
                    ablated.enter_context(mergers[position].uniform_couplings())
                losses[positions].append(_sentence_losses(model, batch))
        lengths.append(batch["target"].ne(model.decoder.padding_idx).sum(1))
        show(sum(map(len, lengths)) / loaded.sentences)
    if not lengths:
        raise UsageError("the validation set has no sentence that is short enough for the model")

    tokens, usual = torch.cat(lengths), torch.cat(losses[()])
    changes = {key: loss_change(usual, torch.cat(losses[key]), tokens) for key in ablations}
    return {
        "format_version": FORMAT_VERSION,
        "sentences": len(tokens),
        "sentences_too_long": loaded.sentences - len(tokens),
        "valid_loss": (usual.sum() / tokens.sum()).item(),
        "uniform_loss": changes[tuple(mergers)],
        "empty_below": EMPTY_BELOW,
        "positions": {
            str(position): {
                "settings": vars(merger.settings),
                "output_names": list(merger.output_names),
                **tallies[position].result(),
                "uniform_loss": changes[position,],
            }
            for position, merger in mergers.items()
        },
        "sentence": example,
    }


def _recorded(
    loaded: LoadedModel, batch: Batch
) -> contextlib.AbstractContextManager[dict[Position, Inputs]]:
    source, previous = (batch["net_input"][key] for key in ("src_tokens", "prev_output_tokens"))
    return record_tokens(loaded.model, loaded.mergers, source, previous)


def _sentence_losses(model: Any, batch: Batch) -> Tensor:
    """Each sentence's negative log-likelihood, in bits."""
    scores = model.get_normalized_probs(model(**batch["net_input"]), log_probs=True)
    target, padding = batch["target"], model.decoder.padding_idx
    nats = F.nll_loss(
        scores.flatten(0, 1), target.flatten(), ignore_index=padding, reduction="none"
    )
    return nats.view_as(target).double().sum(1) / math.log(2)


def _token_by_token(loaded: LoadedModel, sentence: str) -> Sentence:
    batch, source, translation = loaded.translate(sentence)
    with _recorded(loaded, batch) as seen:
        loaded.model(**batch["net_input"])
    couplings = {
        str(position): merger.trace(*seen[position]).couplings[-1].double().round(decimals=4)
        for position, merger in loaded.mergers.items()
    }
    return {
        "text": sentence,
        "source": source,
        "translation": translation,
        "couplings": {position: values.tolist() for position, values in couplings.items()},
    }

"""Inspecting a fairseq model on its validation set."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_caps.errors import UsageError
from fairseq_caps.inspection.loaded import Batch, LoadedModel
from fairseq_caps.inspection.statistics import Measurements, sentence_couplings
from fairseq_caps.inspection.stored import Inspection, Sentence
from fairseq_caps.models.recording import record_tokens
from fairseq_caps.routing.attach import Inputs
from fairseq_caps.routing.positions import Position


@torch.no_grad()
def measure(loaded: LoadedModel, sentence: str | None, show: Callable[[float], None]) -> Inspection:
    """Inspect the model, and call `show` with the share that is done after each batch."""
    example = None if sentence is None else _example(loaded, sentence)
    measurements, done = Measurements(loaded.mergers), 0
    for batch in loaded.batches():
        compute_bits = functools.partial(_sentence_bits, loaded.model, batch)
        with _record_inputs(loaded, batch) as recorded:
            bits = compute_bits()
        lengths = batch["target"].ne(loaded.model.decoder.padding_idx).sum(1)
        measurements.add_losses(bits, lengths, compute_bits)
        for position, inputs in recorded.items():
            measurements.add_tokens(position, inputs)
        done += len(bits)
        show(done / loaded.sentences)
    if not done:
        raise UsageError("the validation set has no sentence that is short enough for the model")
    return measurements.result(done, loaded.sentences - done, example)


def _record_inputs(
    loaded: LoadedModel, batch: Batch
) -> contextlib.AbstractContextManager[dict[Position, Inputs]]:
    source, previous = (batch["net_input"][key] for key in ("src_tokens", "prev_output_tokens"))
    return record_tokens(loaded.model, loaded.mergers, source, previous)


def _sentence_bits(model: Any, batch: Batch) -> Tensor:
    """Compute each sentence's negative log-likelihood, in bits."""
    scores = model.get_normalized_probs(model(**batch["net_input"]), log_probs=True)
    target, padding = batch["target"], model.decoder.padding_idx
    nats = F.nll_loss(
        scores.flatten(0, 1), target.flatten(), ignore_index=padding, reduction="none"
    )
    return nats.view_as(target).double().sum(1) / math.log(2)


def _example(loaded: LoadedModel, sentence: str) -> Sentence:
    batch, source, translation = loaded.translate(sentence)
    with _record_inputs(loaded, batch) as recorded:
        loaded.model(**batch["net_input"])
    couplings = {
        str(position): sentence_couplings(merger, recorded[position])
        for position, merger in loaded.mergers.items()
    }
    return {"text": sentence, "source": source, "translation": translation, "couplings": couplings}

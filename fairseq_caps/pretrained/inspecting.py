"""Recording a model's couplings, and drawing them as `fairseq-caps inspect` does."""

import contextlib
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairseq_caps.errors import OptionError, UsageError
from fairseq_caps.inspection import stored
from fairseq_caps.inspection.statistics import Measurements, sentence_couplings
from fairseq_caps.pretrained import hooks
from fairseq_caps.pretrained.attaching import require_attentions
from fairseq_caps.routing.attach import Inputs, watching
from fairseq_caps.routing.merger import Merger, evaluating
from fairseq_caps.routing.positions import Position

Batch = Mapping[str, Any]
IGNORED = -100  # transformers' label for padding


@contextlib.contextmanager
def record_couplings(model: nn.Module) -> Iterator[dict[str, Tensor]]:
    """Yield a table of the couplings `(batch, tokens, heads, outputs)` at each position.

    They are those of the last round in the latest forward pass, padding included.
    """
    mergers, couplings = _mergers_with_couplings(model), {}

    def keep(position: Position, inputs: Inputs) -> None:
        flat = mergers[position].trace(*(part.flatten(0, -2) for part in inputs)).couplings[-1]
        couplings[str(position)] = flat.unflatten(0, inputs.heads.shape[:-1])

    with watching(mergers, keep):
        yield couplings


@torch.no_grad()
def inspect(
    model: nn.Module,
    batches: Iterable[Batch],
    out: str | os.PathLike[str] | None = None,
    *,
    tokenizer: Any = None,
) -> stored.Inspection:
    """Measure the routing on `batches`, the model's keyword arguments; see docs/inspect.md.

    Args:
        out: a folder for the JSON and the figures.
        tokenizer: with it, the first example is drawn token by token.
    """
    mergers = _mergers_with_couplings(model)
    if out is not None:
        stored.refuse_foreign_figures(Path(out))
    measurements, count, example = Measurements(mergers), 0, None
    device = next(model.parameters()).device
    with evaluating(model):
        for batch in batches:
            batch = {k: v.to(device) if isinstance(v, Tensor) else v for k, v in batch.items()}
            if tokenizer is not None and example is None:
                example = _example(model, mergers, batch, tokenizer)
            count += _measure_batch(measurements, model, mergers, batch)
    if not count:
        raise UsageError("there is nothing to inspect: no batches, or the mergers are switched off")
    inspection = measurements.result(count, 0, example)
    if out is not None:
        from fairseq_caps.inspection import figures  # matplotlib is slow to load

        stored.write(Path(out), inspection, figures.draw(inspection, ("svg", "png")))
    return inspection


@torch.no_grad()
def entropies(model: nn.Module, batch: Batch) -> dict[Position, float]:
    """Measure on one batch the mean entropy of each merger's couplings, unless they are fixed."""
    mergers = {
        at: hooks.merger_of(attention) for at, attention in hooks.attentions_of(model).items()
    }
    mergers = {
        position: merger
        for position, merger in mergers.items()
        if merger.offers("couplings") and not merger.has_fixed_couplings
    }
    device, by_position = next(model.parameters()).device, {}
    batch = {name: tensor.to(device) for name, tensor in batch.items()}

    def keep(position: Position, inputs: Inputs) -> None:
        real = _real_tokens(model, batch, position, inputs.heads)
        trace = mergers[position].trace(*(part[real] for part in inputs))
        by_position[position] = trace.entropy()[-1].mean().item()

    if mergers:
        with evaluating(model), watching(mergers, keep):
            model(**batch)
    return by_position


def _mergers_with_couplings(model: nn.Module) -> dict[Position, Merger]:
    attentions = require_attentions(model)
    mergers = {position: hooks.merger_of(attention) for position, attention in attentions.items()}
    for merger in mergers.values():
        if not merger.offers("couplings"):
            raise OptionError("routing", merger.name, "it has no couplings")
    return mergers


def _measure_batch(
    measurements: Measurements, model: Any, mergers: Mapping[Position, Merger], batch: Batch
) -> int:
    """Add a batch to the measurements, and return its number of examples."""
    sizes = [0]

    def tally(position: Position, inputs: Inputs) -> None:
        real = _real_tokens(model, batch, position, inputs.heads)
        measurements.add_tokens(position, Inputs(*(part[real] for part in inputs)))
        sizes.append(len(real))

    with watching(mergers, tally):
        output = model(**batch)
    if batch.get("labels") is not None:
        bits, lengths = _bits(model, batch, output)
        mean = bits.sum().item() / lengths.sum().item() * math.log(2)
        if math.isfinite(mean) and not math.isclose(mean, output.loss, rel_tol=0.02, abs_tol=1e-3):
            raise UsageError("the model's loss is not its labels' cross-entropy; leave them out")
        measurements.add_losses(bits, lengths, lambda: _bits(model, batch, model(**batch))[0])
    return sizes[-1]


def _real_tokens(model: Any, batch: Batch, position: Position, heads: Tensor) -> Tensor:
    """Return a mask `(batch, tokens)` that is False at padding."""
    mask = batch.get("attention_mask")
    if position.kind != "Enc" and _is_encoder_decoder(model):
        mask, labels = batch.get("decoder_attention_mask"), batch.get("labels")
        mask = labels.ne(IGNORED) if mask is None and labels is not None else mask
    if mask is None:
        return heads.new_ones(heads.shape[:2], dtype=torch.bool)
    if mask.shape != heads.shape[:2]:
        raise UsageError(
            f"{position} sees tokens of shape {list(heads.shape[:2])}, but the batch's mask has "
            f"shape {list(mask.shape)}"
        )
    return mask.bool()


def _bits(model: Any, batch: Batch, output: Any) -> tuple[Tensor, Tensor]:
    """Compute each example's summed loss in bits, and its number of labels."""
    labels, logits = batch["labels"], output.logits
    if labels.is_floating_point() or labels.shape != logits.shape[:-1]:
        raise UsageError("the labels are not one class for each prediction; leave them out")
    if _is_language_model(model):
        labels, logits = labels[:, 1:], logits[:, :-1]
    nats = F.cross_entropy(logits.flatten(0, -2).float(), labels.flatten(), reduction="none")
    bits = nats.view(len(labels), -1).double().sum(1) / math.log(2)
    return bits, labels.ne(IGNORED).reshape(len(labels), -1).sum(1)


def _example(
    model: Any, mergers: Mapping[Position, Merger], batch: Batch, tokenizer: Any
) -> stored.Sentence:
    if "input_ids" not in batch:
        raise UsageError("a tokenizer was given, but the batches have no input_ids")
    sentence: stored.Sentence = {"text": "", "source": [], "translation": [], "couplings": {}}

    def keep(position: Position, inputs: Inputs) -> None:
        real = _real_tokens(model, batch, position, inputs.heads)[0]
        first = Inputs(*(part[0, real] for part in inputs))
        sentence["couplings"][str(position)] = sentence_couplings(mergers[position], first)
        if position.kind == "Enc":
            sentence["source"] = tokens_of(batch["input_ids"][0, real])
        elif not _is_encoder_decoder(model):
            sentence["translation"] = [*tokens_of(batch["input_ids"][0, real])[1:], "…"]
        elif "labels" in batch:
            sentence["translation"] = tokens_of(batch["labels"][0, real])
        else:
            sentence["translation"] = [*tokens_of(batch["decoder_input_ids"][0, real])[1:], "…"]

    def tokens_of(ids: Tensor) -> list[str]:
        return [tokenizer.convert_ids_to_tokens(i) if i >= 0 else "" for i in ids.tolist()]

    with watching(mergers, keep):
        model(**batch)
    sentence["text"] = tokenizer.decode(batch["input_ids"][0], skip_special_tokens=True)
    return sentence


def _is_encoder_decoder(model: Any) -> bool:
    return bool(getattr(getattr(model, "config", None), "is_encoder_decoder", False))


def _is_language_model(model: Any) -> bool:
    """Tell whether the model predicts the next token, so that its labels are its inputs."""
    return hasattr(model, "generate") and model.can_generate() and not _is_encoder_decoder(model)

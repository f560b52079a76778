"""What an inspection measures, summed batch by batch, for a model of any framework."""

import contextlib
import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from fairseq_caps.errors import UsageError
from fairseq_caps.inspection import stored
from fairseq_caps.inspection.stored import Cka, Inspection, LossChange, Sentence, Statistics
from fairseq_caps.routing import CapsuleBlock
from fairseq_caps.routing.attach import Inputs
from fairseq_caps.routing.merger import Merger, Trace
from fairseq_caps.routing.positions import Position

# A capsule gets nothing from a token if its couplings sum to less than this share of an even split.
EMPTY_BELOW = 0.01
_NORMAL_95 = 1.96

_Ablation = tuple[Position, ...]  # where the couplings are held uniform


class Similarity:
    """Linear CKA (Kornblith et al. 2019) between the parts of a vector, over all tokens."""

    def __init__(self) -> None:
        self._tokens = 0
        self._origin: Tensor | None = None
        self._sum = self._products = torch.zeros(())

    def add(self, parts: Tensor) -> None:
        """Add `n` tokens, as `(n, count, size)`."""
        if self._origin is None:
            self._origin = parts[0].double()  # so that a constant part is exactly zero
        flat = (parts.double() - self._origin).flatten(1)
        self._tokens += len(flat)
        self._sum = self._sum + flat.sum(0)
        self._products = self._products + flat.T @ flat

    def result(self) -> Cka:
        """Return the matrix and its mean off the diagonal. A part that never varies gets None."""
        if self._origin is None:  # nothing was added, as for the capsules of a gate
            return {"mean": None, "matrix": []}
        count, size = self._origin.shape
        scatter = self._products - torch.outer(self._sum, self._sum) / self._tokens
        shared = scatter.view(count, size, count, size).square().sum((1, 3))
        norms = shared.diagonal().sqrt()
        cka = (shared / torch.outer(norms, norms)).cpu()
        pairs = cka[~torch.eye(count, dtype=torch.bool)]
        return {
            "mean": _finite_or_none(pairs.nanmean().item()),
            "matrix": [[_finite_or_none(value) for value in row] for row in cka.tolist()],
        }


class Tally:
    """The running sums of one position's couplings and similarities."""

    def __init__(self) -> None:
        self._tokens = 0
        self._sums: dict[str, Tensor] = {}
        self._cka = {name: Similarity() for name in ("heads", "capsules", "capsules_uniform")}

    def add(self, routed: Trace, uniform: Trace) -> None:
        """Add some tokens, traced once as the block routes them and once with uniform couplings."""
        couplings = routed.couplings.double()  # (iterations, n, h, l)
        heads, outputs = couplings.shape[2:]
        empty = couplings.sum(2) < EMPTY_BELOW * heads / outputs
        by_token = {
            "couplings": couplings,
            "entropy": routed.entropy().double(),
            "largest_coupling": couplings.amax(3).mean(2),
            "empty_capsules": empty.double().mean(2),
        }
        self._tokens += couplings.shape[1]
        for name, values in by_token.items():
            self._sums[name] = self._sums.get(name, 0) + values.sum(1)
        parts = (routed.heads, routed.capsules, uniform.capsules)
        for similarity, part in zip(self._cka.values(), parts, strict=True):
            if part is not None:
                similarity.add(part)

    def result(self) -> Statistics:
        means = {name: (total / self._tokens).tolist() for name, total in self._sums.items()}
        return {
            "tokens": self._tokens,
            "mean_coupling": means.pop("couplings")[-1],
            "by_iteration": means,
            "cka": {name: similarity.result() for name, similarity in self._cka.items()},
        }


class Measurements:
    """The tallies of all positions, and the losses with and without their routing."""

    def __init__(self, mergers: Mapping[Position, Merger]) -> None:
        self._mergers = mergers
        self._tallies = {position: Tally() for position in mergers}
        # Nowhere, each position alone, and then all together.
        ablations = [(), *((position,) for position in mergers), tuple(mergers)]
        self._losses: dict[_Ablation, list[Tensor]] = {key: [] for key in ablations}
        self._lengths: list[Tensor] = []

    def add_tokens(self, position: Position, inputs: Inputs) -> None:
        """Route a merger's inputs, `(n, d)` without padding, as trained and uniformly."""
        merger = self._mergers[position]
        routed = merger.trace(*inputs)
        with merger.uniform_couplings():
            self._tallies[position].add(routed, merger.trace(*inputs))

    def add_losses(self, bits: Tensor, lengths: Tensor, recompute: Callable[[], Tensor]) -> None:
        """Record each sentence's loss, and `recompute` it under each ablation."""
        if not bits.isfinite().all():
            raise UsageError("the model's loss is not a number; its training diverged")
        self._lengths.append(lengths)
        for positions, losses in self._losses.items():
            with contextlib.ExitStack() as ablated:
                for position in positions:
                    ablated.enter_context(self._mergers[position].uniform_couplings())
                losses.append(recompute() if positions else bits)

    def result(self, sentences: int, too_long: int, example: Sentence | None) -> Inspection:
        """Build the inspection. Its losses are None if none were added."""
        loss: float | None = None
        changes: dict[_Ablation, LossChange] = {}
        if self._lengths:
            lengths, bits = torch.cat(self._lengths), torch.cat(self._losses[()])
            loss = (bits.sum() / lengths.sum()).item()
            changes = {
                positions: loss_change(bits, torch.cat(losses), lengths)
                for positions, losses in self._losses.items()
                if positions
            }
        return {
            "format_version": stored.FORMAT_VERSION,
            "sentences": sentences,
            "sentences_too_long": too_long,
            "valid_loss": loss,
            "uniform_loss": changes.get(tuple(self._mergers)),
            "empty_below": EMPTY_BELOW,
            "positions": {
                str(position): {
                    "settings": _stored_settings(merger),
                    "output_names": list(merger.output_names),
                    **self._tallies[position].result(),
                    "uniform_loss": changes.get((position,)),
                }
                for position, merger in self._mergers.items()
            },
            "sentence": example,
        }


def sentence_couplings(merger: Merger, inputs: Inputs) -> list[list[list[float]]]:
    """Return the last iteration's couplings, `(tokens, heads, outputs)`, rounded for storing."""
    return merger.trace(*inputs).couplings[-1].double().round(decimals=4).tolist()


def _stored_settings(merger: Merger) -> dict[str, Any]:
    settings = dict(vars(merger.settings))
    if isinstance(merger, CapsuleBlock):  # all blocks store the same fields, whatever their routing
        settings.setdefault("iterations", 1)
        settings.setdefault("em_temperature", None)
    return settings


def loss_change(before: Tensor, after: Tensor, lengths: Tensor) -> LossChange:
    """Compute the change in loss per token, and its 95% interval, from each sentence's sums."""
    change = ((after - before).sum() / lengths.sum()).item()
    if len(lengths) < 2:
        return {"change": change, "ci": None}
    # The standard error of a ratio of sums, to first order.
    residuals = after - before - change * lengths
    margin = _NORMAL_95 * (residuals.std() * math.sqrt(len(lengths)) / lengths.sum()).item()
    return {"change": change, "ci": [change - margin, change + margin]}


def _finite_or_none(value: float) -> float | None:
    return value if math.isfinite(value) else None

"""What mergers add to a training step: the entropy of their couplings, and further losses."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from fairseq.logging import metrics
from torch import Tensor, nn

from fairseq_caps.errors import UsageError
from fairseq_caps.models.recording import attention_at, mergers_of, record_tokens
from fairseq_caps.routing import CapsuleBlock, Merger
from fairseq_caps.routing.attach import Inputs
from fairseq_caps.routing.numerics import widen
from fairseq_caps.routing.positions import Position
from fairseq_caps.routing.randomness import side_stream

# So that the log costs next to nothing, it looks at this many tokens, once in so many updates.
_TOKENS = 256
_EVERY = 20


class EntropyLog:
    """Puts `caps_entropy_POSITION`, of the last iteration's couplings, into fairseq's log."""

    def __init__(self) -> None:
        self.updates: int | None = None  # set by fairseq's trainer, and by nothing else
        self._read_at: int | None = None
        self._readings: dict[Position, float] = {}

    @contextlib.contextmanager
    def step(self, model: Any, source: Tensor, previous: Tensor) -> Iterator[None]:
        """Log the entropy of the forward pass in the block, without changing the random state."""
        if self.updates is None or not model.training:
            yield
            return
        due = self._read_at is None or abs(self.updates - self._read_at) >= _EVERY
        routers = mergers_of(model, "couplings").items() if due else ()
        mergers = {place: merger for place, merger in routers if not merger.has_fixed_couplings}
        with record_tokens(model, mergers, source, previous) as recorded:
            yield
        self._read_at = self.updates if due else self._read_at
        for position, inputs in recorded.items():
            if count := len(inputs.heads):
                # Not by a stride: sentences are equally long, so it would hit the same places.
                order = torch.randperm(count, generator=torch.Generator().manual_seed(0))[:_TOKENS]
                sample = (part[order.to(part.device)] for part in inputs if part is not None)
                entropy = mergers[position].trace(*sample).entropy()[-1]
                self._readings[position] = entropy.mean().item()
        # At every step, or a short --log-interval would have lines without it.
        for position, reading in self._readings.items():
            metrics.log_scalar(f"caps_entropy_{position}", reading, priority=900, round=3)


class Term(NamedTuple):
    """One loss at one position."""

    name: str  # in the log
    position: Position
    weight: float
    by_token: Callable[[Any, Inputs], Tensor]  # from the attention, and its projection's inputs


def _merger_loss(attention: Any, inputs: Inputs) -> Tensor:
    return attention.out_proj.auxiliary_loss(*inputs)


def _reconstruction(attention: Any, inputs: Inputs) -> Tensor:
    return attention.out_proj.reconstruction_error(inputs.heads)


def _disagreement(attention: Any, inputs: Inputs) -> Tensor:
    """Return the mean cosine of all `h²` pairs of heads, each with itself too (Li et al. 2018)."""
    heads = widen(inputs.heads).unflatten(-1, (attention.num_heads, -1))  # (n, d) -> (n, h, k)
    # The pairs' products add up to the square of the sum.
    return F.normalize(heads, dim=-1, eps=1e-6).mean(-2).square().sum(-1)


def loss_terms(
    args: Any, mergers: dict[Position, Merger], disagreeing: list[Position]
) -> list[Term]:
    terms = []
    for position, merger in mergers.items():
        if merger.offers("auxiliary_loss"):
            terms.append(Term("loss", position, args.caps_loss_weight, _merger_loss))
        if isinstance(merger, CapsuleBlock) and (weight := merger.reconstruction_weight):
            terms.append(Term("reconstruction", position, weight, _reconstruction))
    for position in disagreeing:  # as published, a mean over the positions
        weight = args.caps_disagreement_weight / len(disagreeing)
        terms.append(Term("disagreement", position, weight, _disagreement))
    return terms


class AuxiliaryLoss:
    """Adds the terms to the criterion's loss, and logs each as `caps_NAME_POSITION`.

    Both are sums over tokens, which fairseq then divides alike. The criterion's logged loss, and
    validation, are left as they are, so that they compare with any other model's.
    """

    def __init__(self, terms: list[Term]) -> None:
        self._terms = terms
        self._pending: list[Tensor] | None = None  # one for each forward pass of this step

    def add_to(self, criterion: nn.Module) -> None:
        criterion.register_forward_pre_hook(self._begin)
        criterion.register_forward_hook(self._add)

    @contextlib.contextmanager
    def step(self, model: Any, source: Tensor, previous: Tensor) -> Iterator[dict[str, Tensor]]:
        """Compute the weighted loss of the forward pass in the block, and put it in the table."""
        result: dict[str, Tensor] = {}
        terms = self._terms if model.training else []
        projections = {term.position: attention_at(model, term.position).out_proj for term in terms}
        with record_tokens(model, projections, source, previous) as recorded:
            yield result
        if not terms:
            return
        total = source.new_zeros((), dtype=torch.float32)
        for index, (name, position, weight, by_token) in enumerate(terms):
            if position in recorded:  # LayerDrop may have left it out
                with side_stream(source.device, salt=index):  # a plugin's loss may be random
                    losses = by_token(attention_at(model, position), recorded[position]).float()
                total = total + weight * losses.sum()
                key, mean = f"caps_{name}_{position}", losses.detach().mean()
                metrics.log_scalar(key, mean, len(losses), priority=900, round=4)
        result["caps_loss"] = total
        if self._pending is not None:
            self._pending.append(total)

    def _begin(self, criterion: nn.Module, _: object) -> None:
        self._pending = [] if criterion.training else None

    def _add(self, criterion: nn.Module, _: object, output: tuple[Any, ...]) -> tuple[Any, ...]:
        pending, self._pending = self._pending, None
        if pending is None:
            return output
        if not pending:
            raise UsageError(
                f"{type(criterion).__name__} does not call the model's forward in training mode, "
                "so an auxiliary loss cannot be added"
            )
        return (output[0] + sum(pending), *output[1:])

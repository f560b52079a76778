"""What mergers add to a training step: the entropy of their couplings, and further losses."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from fairseq.logging import metrics
from torch import Tensor, nn

from fairseq_caps.errors import UsageError
from fairseq_caps.models.recording import attention_at, mergers_of, record_tokens
from fairseq_caps.routing import CapsuleBlock, Merger
from fairseq_caps.routing.attach import Inputs
from fairseq_caps.routing.disagreement import mean_cosine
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
        """Goes around a forward pass. It leaves the random state, and so training, as it was."""
        if self.updates is None or not model.training:
            yield
            return
        due = self._read_at is None or abs(self.updates - self._read_at) >= _EVERY
        offering = mergers_of(model, "couplings") if due else {}
        mergers = {at: one for at, one in offering.items() if not one.has_fixed_couplings}
        with record_tokens(model, mergers, source, previous) as seen:
            yield
        self._read_at = self.updates if due else self._read_at
        for position, inputs in seen.items():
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


def _own(attention: Any, inputs: Inputs) -> Tensor:
    return attention.out_proj.auxiliary_loss(*inputs)


def _reconstruction(attention: Any, inputs: Inputs) -> Tensor:
    return attention.out_proj.reconstruction_error(inputs.heads)


def _disagreement(attention: Any, inputs: Inputs) -> Tensor:
    return mean_cosine(inputs.heads, attention.num_heads)


def loss_terms(
    args: Any, mergers: dict[Position, Merger], disagreeing: list[Position]
) -> list[Term]:
    terms = []
    for position, merger in mergers.items():
        if merger.offers("auxiliary_loss"):
            terms.append(Term("loss", position, args.caps_loss_weight, _own))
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

    def join(self, criterion: nn.Module) -> None:
        criterion.register_forward_pre_hook(self._begin)
        criterion.register_forward_hook(self._add)

    @contextlib.contextmanager
    def step(self, model: Any, source: Tensor, previous: Tensor) -> Iterator[dict[str, Tensor]]:
        """Goes around a forward pass. Afterwards, the table holds the weighted loss."""
        result: dict[str, Tensor] = {}
        terms = self._terms if model.training else []
        attentions = {term.position: attention_at(model, term.position) for term in terms}
        projections = {position: one.out_proj for position, one in attentions.items()}
        with record_tokens(model, projections, source, previous) as seen:
            yield result
        if not terms:
            return
        total = source.new_zeros((), dtype=torch.float32)
        for index, (name, position, weight, by_token) in enumerate(terms):
            if position in seen:  # LayerDrop may have left it out
                with side_stream(source.device, salt=index):  # a plugin's loss may be random
                    losses = by_token(attentions[position], seen[position]).float()
                total = total + weight * losses.sum()
                key, mean = f"caps_{name}_{position}", losses.detach().mean()
                metrics.log_scalar(key, mean, len(losses), priority=900, round=4)
        result["caps_loss"] = total
        if self._pending is not None:
            self._pending.append(result["caps_loss"])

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

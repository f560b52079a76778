"""What mergers add to a training step: the entropy of their couplings, and their own loss."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from fairseq.logging import metrics
from torch import Tensor, nn

from fairseq_caps.errors import UsageError
from fairseq_caps.models.positions import Position
from fairseq_caps.models.recording import mergers_of, record_tokens
from fairseq_caps.routing.merger import entropy_share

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
                couplings = mergers[position].trace(*sample).couplings[-1]
                self._readings[position] = entropy_share(couplings).mean().item()
        # At every step, or a short --log-interval would have lines without it.
        for position, entropy in self._readings.items():
            metrics.log_scalar(f"caps_entropy_{position}", entropy, priority=900, round=3)


class AuxiliaryLoss:
    """Adds the mergers' losses to the criterion's, and logs each as `caps_loss_POSITION`.

    Both are sums over tokens, which fairseq then divides alike. The criterion's logged loss, and
    validation, are left as they are, so that they compare with any other model's.
    """

    def __init__(self, weight: float) -> None:
        self._weight = weight
        self._pending: list[Tensor] | None = None  # one for each forward pass of this step

    def join(self, criterion: nn.Module) -> None:
        criterion.register_forward_pre_hook(self._begin)
        criterion.register_forward_hook(self._add)

    @contextlib.contextmanager
    def step(self, model: Any, source: Tensor, previous: Tensor) -> Iterator[dict[str, Tensor]]:
        """Goes around a forward pass. Afterwards, the table holds the weighted loss."""
        result: dict[str, Tensor] = {}
        mergers = mergers_of(model, "auxiliary_loss") if model.training else {}
        with record_tokens(model, mergers, source, previous) as seen:
            yield result
        if not mergers:
            return
        total = source.new_zeros((), dtype=torch.float32)
        for position, inputs in seen.items():  # LayerDrop may have left some out
            by_token = mergers[position].auxiliary_loss(*inputs).float()
            total = total + by_token.sum()
            mean = by_token.detach().mean()
            metrics.log_scalar(f"caps_loss_{position}", mean, len(by_token), priority=900, round=4)
        result["caps_loss"] = self._weight * total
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
                "so the merger's auxiliary loss cannot be added"
            )
        return (output[0] + sum(pending), *output[1:])

"""Watching a model's blocks: what goes into them, and the entropy in the training log."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from fairseq.logging import metrics
from torch import Tensor

from fairseq_caps.models.positions import Position
from fairseq_caps.routing import CapsuleBlock
from fairseq_caps.routing.trace import entropy_share, trace

# So that the log costs next to nothing, it looks at this many tokens, once in so many updates.
_TOKENS = 256
_EVERY = 20


def blocks_of(model: Any) -> dict[Position, CapsuleBlock]:
    """In the order in which a sentence meets them."""
    found = {}
    for stack, kinds in (("encoder", ("Enc",)), ("decoder", ("Dec", "ED"))):
        # By children, since under LayerDrop a loop over the list itself draws random numbers.
        for number, layer in enumerate(getattr(model, stack).layers.children(), 1):
            for position in (Position(kind, number) for kind in kinds):
                block = getattr(getattr(layer, position.attention, None), "out_proj", None)
                if isinstance(block, CapsuleBlock):
                    found[position] = block
    return found


@contextlib.contextmanager
def capture(model: Any, source: Tensor, previous: Tensor) -> Iterator[dict[Position, Tensor]]:
    """Yield a table that the model's forward pass on these tokens fills with each block's input.

    The inputs are `(n, d)`, sentence by sentence, with the padding left out.
    """
    seen: dict[Position, Tensor] = {}

    def keep(position: Position, _: object, inputs: tuple[Tensor]) -> None:
        tokens = source if position.kind == "Enc" else previous
        real = tokens.ne(getattr(model, position.stack).padding_idx)
        seen[position] = inputs[0].detach().transpose(0, 1)[real]  # (time, batch, d) -> (n, d)

    with contextlib.ExitStack() as hooks:
        for position, block in blocks_of(model).items():
            hooks.enter_context(block.register_forward_pre_hook(functools.partial(keep, position)))
        yield seen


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
        if self._read_at is None or abs(self.updates - self._read_at) >= _EVERY:
            with capture(model, source, previous) as seen:
                yield
            self._read_at = self.updates
            self._read(model, seen)
        else:
            yield
        # At every step, or a short --log-interval would have lines without it.
        for position, entropy in self._readings.items():
            metrics.log_scalar(f"caps_entropy_{position}", entropy, priority=900, round=3)

    def _read(self, model: Any, seen: dict[Position, Tensor]) -> None:
        for position, block in blocks_of(model).items():
            if block.settings.iterations > 1 and len(heads := seen.get(position, torch.empty(0))):
                # Not by a stride: sentences are equally long, so it would hit the same places.
                order = torch.randperm(len(heads), generator=torch.Generator().manual_seed(0))
                sample = heads[order[:_TOKENS].to(heads.device)]
                couplings = trace(block, sample).couplings[-1]
                self._readings[position] = entropy_share(couplings).mean().item()

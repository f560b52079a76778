"""Dynamic routing: a head's coupling to a capsule grows as its vote agrees with the result."""

from typing import Any, ClassVar

from torch import Tensor

from fairseq_caps.routing.block import CapsuleBlock, IteratedOptions
from fairseq_caps.routing.kernels import Kernel
from fairseq_caps.routing.kernels.dynamic import DynamicKernel
from fairseq_caps.routing.numerics import check_votes, squash, widen
from fairseq_caps.routing.registry import register_merger


@register_merger("dynamic")
class DynamicBlock(CapsuleBlock):
    Options: ClassVar[Any] = IteratedOptions
    control: ClassVar[str | None] = "uniform"

    def route(self, votes: Tensor) -> tuple[Tensor, list[Tensor]]:
        return dynamic_steps(votes, self.iterations)

    def kernel(self) -> Kernel | None:
        return DynamicKernel(self.iterations) if self.iterations > 1 else None


def dynamic_routing(votes: Tensor, *, iterations: int = 3) -> Tensor:
    """Route votes `(..., h, l, D)` to capsules `(..., l, D)` (Sabour et al. 2017)."""
    return dynamic_steps(votes, iterations)[0]


def dynamic_steps(votes: Tensor, iterations: int) -> tuple[Tensor, list[Tensor]]:
    """Return the capsules, and the couplings `(..., h, l, 1)` that each round used."""
    check_votes(votes, iterations)
    wide, by_round = widen(votes), []
    logits = wide.new_zeros(*votes.shape[:-1], 1)  # (..., h, l, 1)
    for step in range(1, iterations + 1):
        couplings = logits.softmax(-2)
        by_round.append(couplings)
        capsules = squash((couplings * wide).sum(-3, keepdim=True))  # (..., 1, l, D)
        if step < iterations:
            logits = logits + (wide * capsules).sum(-1, keepdim=True)
    return capsules.squeeze(-3).to(votes.dtype), by_round

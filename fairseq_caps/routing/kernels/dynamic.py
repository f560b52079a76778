"""The kernel of dynamic routing."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from fairseq_caps.routing.kernels.contractions import (
    couple,
    couple_backward,
    even_couplings,
    match,
    mix,
)
from fairseq_caps.routing.numerics import SQUASH_EPS, squash, widen


@dataclass(frozen=True)
class DynamicKernel:
    iterations: int
    name: ClassVar[str] = "dynamic"

    def constants(self) -> dict[str, float]:
        return {"ITERATIONS": self.iterations, "SQUASH_EPS": SQUASH_EPS}

    def forward(self, votes: Tensor, *betas: Tensor) -> tuple[Tensor, Tensor]:
        wide = widen(votes)
        used, logits = [even_couplings(wide)], wide.new_zeros(())
        for _ in range(self.iterations - 1):
            logits = logits + match(wide, squash(mix(used[-1], wide)))
            used.append(couple(logits))
        return squash(mix(used[-1], wide)).to(votes.dtype), torch.stack(used)[1:]

    def backward(
        self, grad: Tensor, couplings: Tensor, votes: Tensor, *betas: Tensor
    ) -> tuple[Tensor, Tensor]:
        wide, grad_capsules = widen(votes), widen(grad)
        used = [even_couplings(wide), *couplings]
        grad_votes, grad_logits = torch.zeros_like(wide), torch.zeros_like(used[0])
        for index in reversed(range(self.iterations)):
            total = mix(used[index], wide)
            if index + 1 < self.iterations:  # these capsules went into the later rounds' logits
                grad_votes.addcmul_(grad_logits[..., None], squash(total))
                grad_capsules = mix(grad_logits, wide)
            grad_total = _squash_backward(total, grad_capsules)
            grad_votes.addcmul_(used[index][..., None], grad_total)
            if index > 0:
                grad_logits += couple_backward(used[index], match(wide, grad_total))
        return grad_votes.to(votes.dtype), wide.new_empty(0, *grad.shape[:2])


def _squash_backward(total: Tensor, grad: Tensor) -> Tensor:
    squared = total.square().sum(-1, keepdim=True)
    scale = (squared + SQUASH_EPS).sqrt() / (1 + squared)
    slope = scale * (1 / (squared + SQUASH_EPS) - 2 / (1 + squared))  # 2 · d scale / d squared
    return scale * grad + slope * (total * grad).sum(-1, keepdim=True) * total

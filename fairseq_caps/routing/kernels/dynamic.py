"""The kernel of dynamic routing."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_caps.routing.kernels.contractions import couple, couple_backward, match, mix
from fairseq_caps.routing.numerics import SQUASH_EPS, squash, widen


class _DynamicStep(NamedTuple):
    couplings: Tensor  # (h, n, l)
    total: Tensor  # (n, l, D), before the squash
    capsules: Tensor  # (n, l, D)


@dataclass(frozen=True)
class DynamicKernel:
    iterations: int

    def _route(self, votes: Tensor) -> list[_DynamicStep]:
        logits = votes.new_zeros(votes.shape[:-1])
        couplings = torch.full_like(logits, 1 / votes.shape[2])
        steps = []
        for step in range(1, self.iterations + 1):
            total = mix(couplings, votes)
            capsules = squash(total)
            steps.append(_DynamicStep(couplings, total, capsules))
            if step < self.iterations:
                logits = logits + match(votes, capsules)
                couplings = couple(logits)
        return steps

    def forward(self, votes: Tensor, *betas: Tensor) -> Tensor:
        return self._route(widen(votes))[-1].capsules.to(votes.dtype)

    def backward(self, grad: Tensor, votes: Tensor, *betas: Tensor) -> tuple[Tensor, ...]:
        wide, grad_capsules = widen(votes), widen(grad)
        steps = self._route(wide)
        grad_votes = torch.zeros_like(wide)
        grad_logits = wide.new_zeros(wide.shape[:-1])
        for index in reversed(range(self.iterations)):
            couplings, total, _ = steps[index]
            grad_total = _squash_backward(total, grad_capsules)
            grad_votes.addcmul_(couplings[..., None], grad_total)
            if index > 0:
                grad_logits = grad_logits + couple_backward(couplings, match(wide, grad_total))
                grad_votes.addcmul_(grad_logits[..., None], steps[index - 1].capsules)
                grad_capsules = mix(grad_logits, wide)
        return (grad_votes.to(votes.dtype),)


def _squash_backward(total: Tensor, grad: Tensor) -> Tensor:
    squared = total.square().sum(-1, keepdim=True)
    scale = (squared + SQUASH_EPS).sqrt() / (1 + squared)
    slope = scale * (1 / (squared + SQUASH_EPS) - 2 / (1 + squared))  # 2 · d scale / d squared
    return scale * grad + slope * (total * grad).sum(-1, keepdim=True) * total

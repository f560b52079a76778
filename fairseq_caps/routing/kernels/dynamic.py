"""Dynamic routing in torch. `kernels/__init__.py` defines the letters.

Forward, from b = 0, for t = 1 to R; the last v is the output:

    c_ij = softmax_j(b_ij)      s_j = Σ_i c_ij û_ij      q_j = s_j·s_j
    g_j = √(q_j + ε) / (1 + q_j)      v_j = g_j s_j      b_ij += û_ij·v_j

Backward, from ∂b = 0, for t = R to 1; ∂v is given in round R, and then is Σ_i ∂b_ij û_ij:

    ∂s_j = g_j ∂v_j + g_j (1 / (q_j + ε) − 2 / (1 + q_j)) (s_j·∂v_j) s_j
    ∂û_ij += ∂b_ij v_j + c_ij ∂s_j
    ∂c_ij = û_ij·∂s_j      ∂b_ij += c_ij (∂c_ij − Σ_j c_ij ∂c_ij)
"""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from fairseq_caps.routing.kernels.contractions import (
    dot_votes,
    softmax,
    softmax_backward,
    uniform_couplings,
    weighted_sum,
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
        by_round, logits = [uniform_couplings(wide)], wide.new_zeros(())
        for _ in range(self.iterations - 1):
            logits = logits + dot_votes(wide, squash(weighted_sum(by_round[-1], wide)))
            by_round.append(softmax(logits))
        return squash(weighted_sum(by_round[-1], wide)).to(votes.dtype), torch.stack(by_round)[1:]

    def backward(
        self, grad: Tensor, couplings: Tensor, votes: Tensor, *betas: Tensor
    ) -> tuple[Tensor, Tensor]:
        wide, grad_capsules = widen(votes), widen(grad)
        by_round = [uniform_couplings(wide), *couplings]
        grad_votes, grad_logits = torch.zeros_like(wide), torch.zeros_like(by_round[0])
        for index in reversed(range(self.iterations)):
            total = weighted_sum(by_round[index], wide)
            if index + 1 < self.iterations:  # these capsules went into the later rounds' logits
                grad_votes.addcmul_(grad_logits[..., None], squash(total))
                grad_capsules = weighted_sum(grad_logits, wide)
            grad_total = _squash_backward(total, grad_capsules)
            grad_votes.addcmul_(by_round[index][..., None], grad_total)
            if index > 0:
                grad_logits += softmax_backward(by_round[index], dot_votes(wide, grad_total))
        return grad_votes.to(votes.dtype), wide.new_empty(0, *grad.shape[:2])


def _squash_backward(total: Tensor, grad: Tensor) -> Tensor:
    squared = total.square().sum(-1, keepdim=True)
    scale = (squared + SQUASH_EPS).sqrt() / (1 + squared)
    slope = scale * (1 / (squared + SQUASH_EPS) - 2 / (1 + squared))  # 2 · d scale / d squared
    return scale * grad + slope * (total * grad).sum(-1, keepdim=True) * total

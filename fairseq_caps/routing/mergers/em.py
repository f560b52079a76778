"""EM routing: each capsule is a Gaussian over the heads' votes, fitted anew for each token."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from fairseq_caps.errors import OptionError
from fairseq_caps.routing.block import CapsuleBlock, IteratedOptions
from fairseq_caps.routing.kernels import Kernel
from fairseq_caps.routing.kernels.em import EMKernel
from fairseq_caps.routing.numerics import MASS_EPS, VARIANCE_FLOOR, check_votes, widen
from fairseq_caps.routing.registry import register_merger


def default_temperature(capsule_size: int) -> float:
    """Return `√D`: couplings are flat at `T = D` and frozen at `T = 1`. See docs/method.md."""
    return math.sqrt(capsule_size)


@register_merger("em")
class EMBlock(CapsuleBlock):
    @dataclass(frozen=True)
    class Options(IteratedOptions):
        em_temperature: float | None = field(
            default=None,
            metadata={"help": "divides the E step's log-likelihood; by default √(capsule size)"},
        )

        def completed(self, embed_dim: int, num_heads: int) -> Any:
            options = super().completed(embed_dim, num_heads)
            if self.em_temperature is None:
                size = embed_dim // options.num_output
                return replace(options, em_temperature=default_temperature(size))
            if self.em_temperature <= 0:
                raise OptionError("em_temperature", self.em_temperature, "must be above 0")
            return options

    control = "uniform"
    costs = ("beta_a", "beta_u")

    def route(self, votes: Tensor) -> tuple[Tensor, list[Tensor]]:
        beta_a, beta_u = self.cost_parameters()
        return em_steps(votes, beta_a, beta_u, self.iterations, self.options.em_temperature)

    def kernel(self) -> Kernel | None:
        return EMKernel(self.iterations, self.options.em_temperature)


def em_routing(
    votes: Tensor,
    beta_a: Tensor,
    beta_u: Tensor,
    *,
    iterations: int = 3,
    temperature: float | None = None,
) -> Tensor:
    """Route votes `(..., h, l, D)` to capsules `(..., l, D)` (Hinton et al. 2018).

    `beta_a` and `beta_u`, both `(l,)`, are the learned costs. `temperature` divides the
    log-likelihood in the E step; it defaults to `√D`, and 1 is the published equation.
    """
    return em_steps(votes, beta_a, beta_u, iterations, temperature)[0]


def em_steps(
    votes: Tensor, beta_a: Tensor, beta_u: Tensor, iterations: int, temperature: float | None
) -> tuple[Tensor, list[Tensor]]:
    """Return the capsules, and the couplings `(..., h, l, 1)` that each round's M step used."""
    check_votes(votes, iterations)
    outputs, size = votes.shape[-2:]
    if temperature is None:
        temperature = default_temperature(size)
    if not 0 < temperature < math.inf:
        raise ValueError(f"temperature={temperature}: must be a finite number above 0")
    wide, by_round = widen(votes), []
    beta_a, beta_u = widen(beta_a)[:, None], widen(beta_u)[:, None]  # (l,) -> (l, 1)
    couplings = wide.new_full((*votes.shape[:-1], 1), 1 / outputs)  # (..., h, l, 1)
    for step in range(1, iterations + 1):
        by_round.append(couplings)
        mass = couplings.sum(-3, keepdim=True) + MASS_EPS  # (..., 1, l, 1)
        mean = (couplings * wide).sum(-3, keepdim=True) / mass  # (..., 1, l, D)
        squares = (wide - mean).square()
        variance = (couplings * squares).sum(-3, keepdim=True) / mass + VARIANCE_FLOOR
        cost = mass * (beta_u + variance.sqrt().log().mean(-1, keepdim=True))
        activation_logit = step / iterations * (beta_a - cost)
        if step < iterations:
            log_density = -0.5 * (squares / variance + (2 * math.pi * variance).log())
            log_likelihood = log_density.sum(-1, keepdim=True)  # (..., h, l, 1)
            couplings = (F.logsigmoid(activation_logit) + log_likelihood / temperature).softmax(-2)
    return (activation_logit.sigmoid() * mean).squeeze(-3).to(votes.dtype), by_round

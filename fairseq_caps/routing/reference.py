"""Routing as the equations state it: the definition that every faster path must equal."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

SQUASH_EPS = 1e-12
MASS_EPS = 1e-6
# A capsule that holds a single head has no variance of its own.
VARIANCE_FLOOR = 5e-4


def widen(tensor: Tensor) -> Tensor:
    """Cast fp16 and bf16 to fp32, and leave fp32 and fp64 as they are."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def squash(capsules: Tensor) -> Tensor:
    """Give each vector `s` the length `|s|² / (1 + |s|²)`, in its own direction."""
    wide = widen(capsules)
    squared = wide.square().sum(-1, keepdim=True)  # (..., D) -> (..., 1)
    # Without the epsilon, the root has an infinite slope at the zero vector.
    return (wide * ((squared + SQUASH_EPS).sqrt() / (1 + squared))).to(capsules.dtype)


def dynamic_routing(votes: Tensor, *, iterations: int = 3) -> Tensor:
    """Route votes `(..., h, l, D)` to capsules `(..., l, D)` (Sabour et al. 2017)."""
    return dynamic_steps(votes, iterations)[0]


def dynamic_steps(votes: Tensor, iterations: int) -> tuple[Tensor, list[Tensor]]:
    """The capsules, and the couplings `(..., h, l, 1)` that each iteration used."""
    _check(votes, iterations)
    wide, used = widen(votes), []
    logits = wide.new_zeros(*votes.shape[:-1], 1)  # (..., h, l, 1)
    for step in range(1, iterations + 1):
        couplings = logits.softmax(-2)
        used.append(couplings)
        capsules = squash((couplings * wide).sum(-3, keepdim=True))  # (..., 1, l, D)
        if step < iterations:
            logits = logits + (wide * capsules).sum(-1, keepdim=True)
    return capsules.squeeze(-3).to(votes.dtype), used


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
    log-likelihood in the E step; it defaults to `D`, and 1 is the published equation.
    """
    return em_steps(votes, beta_a, beta_u, iterations, temperature)[0]


def em_steps(
    votes: Tensor, beta_a: Tensor, beta_u: Tensor, iterations: int, temperature: float | None
) -> tuple[Tensor, list[Tensor]]:
    """The capsules, and the couplings `(..., h, l, 1)` that each iteration's M step used."""
    _check(votes, iterations)
    outputs, size = votes.shape[-2:]
    if temperature is None:
        temperature = size
    if not 0 < temperature < math.inf:
        raise ValueError(f"temperature={temperature}: must be a finite number above 0")
    wide, used = widen(votes), []
    beta_a, beta_u = widen(beta_a)[:, None], widen(beta_u)[:, None]  # (l,) -> (l, 1)
    couplings = wide.new_full((*votes.shape[:-1], 1), 1 / outputs)  # (..., h, l, 1)
    for step in range(1, iterations + 1):
        used.append(couplings)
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
    return (activation_logit.sigmoid() * mean).squeeze(-3).to(votes.dtype), used


def _check(votes: Tensor, iterations: int) -> None:
    if votes.dim() < 3:
        raise ValueError(f"votes of shape {tuple(votes.shape)}: need (..., inputs, outputs, size)")
    if iterations < 1:
        raise ValueError(f"iterations={iterations}: must be 1 or more")

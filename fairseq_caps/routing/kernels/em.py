"""The kernel of EM routing."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_caps.routing.kernels.contractions import (
    couple,
    couple_backward,
    match,
    mix,
    squared_difference,
)
from fairseq_caps.routing.numerics import MASS_EPS, VARIANCE_FLOOR, widen


class _EMStep(NamedTuple):
    couplings: Tensor  # (h, n, l)
    mass: Tensor  # (n, l)
    weights: Tensor  # (h, n, l), couplings / mass
    mean: Tensor  # (n, l, D)
    variance: Tensor  # (n, l, D)
    unit_cost: Tensor  # (n, l), beta_u + mean log sigma
    activation_logit: Tensor  # (n, l)


@dataclass(frozen=True)
class EMKernel:
    iterations: int
    temperature: float

    def _route(self, votes: Tensor, beta_a: Tensor, beta_u: Tensor) -> list[_EMStep]:
        outputs, size = votes.shape[2:]
        couplings = votes.new_full(votes.shape[:-1], 1 / outputs)
        steps = []
        for step in range(1, self.iterations + 1):
            mass = couplings.sum(0) + MASS_EPS
            weights = couplings / mass
            mean = mix(weights, votes)
            # Not E[x²] - mean², whose rounding error passes the floor once votes reach 100.
            squares = squared_difference(votes, mean)
            variance = mix(weights, squares) + VARIANCE_FLOOR
            log_det = variance.log().sum(-1)
            unit_cost = torch.add(beta_u, log_det, alpha=0.5 / size)
            logit = torch.addcmul(beta_a, mass, unit_cost, value=-1) * (step / self.iterations)
            steps.append(_EMStep(couplings, mass, weights, mean, variance, unit_cost, logit))
            if step < self.iterations:
                # -2 log N, less the constant that the softmax ignores.
                misfit = match(squares, variance.reciprocal()) + log_det
                logits = torch.add(F.logsigmoid(logit), misfit, alpha=-0.5 / self.temperature)
                couplings = couple(logits)
            del squares  # frees its memory, still in the cache, for the next step's
        return steps

    def forward(self, votes: Tensor, *betas: Tensor) -> Tensor:
        last = self._route(widen(votes), *betas)[-1]
        return (last.activation_logit.sigmoid()[..., None] * last.mean).to(votes.dtype)

    def backward(self, grad: Tensor, votes: Tensor, *betas: Tensor) -> tuple[Tensor, ...]:
        wide, grad = widen(votes), widen(grad)
        steps = self._route(wide, *betas)
        grad_votes = torch.zeros_like(wide)
        grad_beta_a = grad_beta_u = torch.zeros_like(steps[0].mass)
        grad_logits = None  # of the E step that follows; the last step has none
        for index in reversed(range(self.iterations)):
            couplings, mass, weights, mean, variance, unit_cost, logit = steps[index]
            deviations = wide - mean
            squares = deviations.square()
            precision = variance.reciprocal()

            # What this step's results were used for: the output, or the next couplings.
            if grad_logits is None:
                activation = logit.sigmoid()
                grad_logit = (grad * mean).sum(-1) * activation * (1 - activation)
                grad_mean = activation[..., None] * grad
                grad_variance = torch.zeros_like(variance)
                grad_squares = wide.new_zeros(())
            else:
                grad_logit = grad_logits.sum(0) * (-logit).sigmoid()
                grad_misfit = grad_logits * (-0.5 / self.temperature)
                grad_mean = -2 * precision * mix(grad_misfit, deviations)
                grad_variance = precision * (
                    grad_misfit.sum(0)[..., None] - precision * mix(grad_misfit, squares)
                )
                grad_squares = grad_misfit[..., None] * precision

            # The activation.
            grad_cost = grad_logit * (-(index + 1) / self.iterations)
            grad_beta_a = grad_beta_a - grad_cost
            grad_beta_u = grad_beta_u + grad_cost * mass
            grad_log_det = grad_cost * mass * (0.5 / wide.shape[-1])
            grad_variance = grad_variance + grad_log_det[..., None] * precision

            # The Gaussian. The weighted deviations sum to mean · MASS_EPS / mass, not to zero.
            grad_mean = grad_mean - (2 * MASS_EPS / mass)[..., None] * mean * grad_variance
            grad_squares = torch.addcmul(grad_squares, weights[..., None], grad_variance)
            grad_votes.addcmul_(deviations, grad_squares, value=2)
            grad_votes.addcmul_(weights[..., None], grad_mean)

            if index > 0:
                grad_weights = match(squares, grad_variance) + match(wide, grad_mean)
                grad_couplings = (grad_weights - (grad_weights * weights).sum(0)) / mass
                grad_logits = couple_backward(couplings, grad_couplings + grad_cost * unit_cost)
        return grad_votes.to(votes.dtype), grad_beta_a, grad_beta_u

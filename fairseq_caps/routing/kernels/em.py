"""The kernel of EM routing."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_caps.routing.kernels.contractions import (
    couple,
    couple_backward,
    even_couplings,
    match,
    mix,
    squared_difference,
)
from fairseq_caps.routing.numerics import MASS_EPS, VARIANCE_FLOOR, widen


class _Gaussians(NamedTuple):
    mass: Tensor  # (n, l)
    weights: Tensor  # (h, n, l), couplings / mass
    mean: Tensor  # (n, l, D)
    squares: Tensor  # (h, n, l, D), of the votes less the mean
    precision: Tensor  # (n, l, D)
    log_det: Tensor  # (n, l)
    unit_cost: Tensor  # (n, l), beta_u + mean log sigma
    logit: Tensor  # (n, l), of the activation


@dataclass(frozen=True)
class EMKernel:
    iterations: int
    temperature: float
    name: ClassVar[str] = "em"

    def constants(self) -> dict[str, float]:
        own = {"ITERATIONS": self.iterations, "TEMPERATURE": self.temperature}
        return own | {"MASS_EPS": MASS_EPS, "VARIANCE_FLOOR": VARIANCE_FLOOR}

    def _fit(self, index: int, couplings: Tensor, votes: Tensor, *betas: Tensor) -> _Gaussians:
        """The M step of one round."""
        beta_a, beta_u = betas
        mass = couplings.sum(0) + MASS_EPS
        weights = couplings / mass
        mean = mix(weights, votes)
        # Not E[x²] - mean², whose rounding error passes the floor once votes reach 100.
        squares = squared_difference(votes, mean)
        variance = mix(weights, squares) + VARIANCE_FLOOR
        log_det = variance.log().sum(-1)
        unit_cost = torch.add(beta_u, log_det, alpha=0.5 / votes.shape[-1])
        logit = (beta_a - mass * unit_cost) * ((index + 1) / self.iterations)
        precision = variance.reciprocal()
        return _Gaussians(mass, weights, mean, squares, precision, log_det, unit_cost, logit)

    def forward(self, votes: Tensor, *betas: Tensor) -> tuple[Tensor, Tensor]:
        wide = widen(votes)
        used = [even_couplings(wide)]
        for index in range(self.iterations - 1):
            fit = self._fit(index, used[index], wide, *betas)
            # -2 log N, less the constant that the softmax ignores.
            misfit = match(fit.squares, fit.precision) + fit.log_det
            logits = torch.add(F.logsigmoid(fit.logit), misfit, alpha=-0.5 / self.temperature)
            used.append(couple(logits))
            del fit  # frees the squares' memory, still in the cache, for the next round's
        fit = self._fit(self.iterations - 1, used[-1], wide, *betas)
        return (fit.logit.sigmoid()[..., None] * fit.mean).to(votes.dtype), torch.stack(used)[1:]

    def backward(
        self, grad: Tensor, couplings: Tensor, votes: Tensor, *betas: Tensor
    ) -> tuple[Tensor, Tensor]:
        wide, grad = widen(votes), widen(grad)
        used = [even_couplings(wide), *couplings]
        grad_votes = torch.zeros_like(wide)
        grad_betas = wide.new_zeros(2, *grad.shape[:2])
        grad_logits = None  # of the E step that follows; the last round has none
        for index in reversed(range(self.iterations)):
            fit = self._fit(index, used[index], wide, *betas)
            mass, weights, mean, squares, precision, _, unit_cost, logit = fit
            deviations = wide - mean

            # What this round's results were used for: the output, or the next couplings.
            if grad_logits is None:
                activation = logit.sigmoid()
                grad_logit = (grad * mean).sum(-1) * activation * (1 - activation)
                grad_mean = activation[..., None] * grad
                grad_variance = torch.zeros_like(precision)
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
            grad_betas[0] -= grad_cost
            grad_betas[1] += grad_cost * mass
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
                grad_couplings += grad_cost * unit_cost
                grad_logits = couple_backward(used[index], grad_couplings)
        return grad_votes.to(votes.dtype), grad_betas

"""EM routing in torch. `kernels/__init__.py` defines the letters.

Forward, from c = 1 / l, for t = 1 to R. Round R ends with v_j = a_j μ_j in place of the E step.

    M:  m_j = Σ_i c_ij + ε      w_ij = c_ij / m_j      μ_j = Σ_i w_ij û_ij      δ_ij = û_ij − μ_j
        σ²_j = Σ_i w_ij δ²_ij + VARIANCE_FLOOR      L_j = Σ_D log σ²_j      κ_j = βu_j + L_j / 2D
        z_j = (t / R) (βa_j − m_j κ_j)      a_j = sigmoid(z_j)
    E:  e_ij = δ²_ij·(1 / σ²_j) + L_j      b_ij = log a_j − e_ij / 2T      c_ij = softmax_j(b_ij)

Backward, for t = R to 1. In round R, ∂v is given and ∂b = 0; in the others, ∂v = 0.

    ∂z_j = (1 − a_j) (a_j μ_j·∂v_j + Σ_i ∂b_ij)      ∂e_ij = −∂b_ij / 2T
    ∂cost_j = −(t / R) ∂z_j      ∂βa_j −= ∂cost_j      ∂βu_j += m_j ∂cost_j
    ∂L_j = Σ_i ∂e_ij + m_j ∂cost_j / 2D      ∂σ²_j = (∂L_j − Σ_i ∂e_ij δ²_ij / σ²_j) / σ²_j
    ∂μ_j = a_j ∂v_j − 2 Σ_i ∂e_ij δ_ij / σ²_j − 2 (ε / m_j) μ_j ∂σ²_j
    ∂û_ij += 2 δ_ij (∂e_ij / σ²_j + w_ij ∂σ²_j) + w_ij ∂μ_j
    ∂w_ij = δ²_ij·∂σ²_j + û_ij·∂μ_j      ∂c_ij = (∂w_ij − Σ_i w_ij ∂w_ij) / m_j + κ_j ∂cost_j
    ∂b_ij = c_ij (∂c_ij − Σ_j c_ij ∂c_ij), for round t − 1
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_caps.routing.kernels.contractions import (
    dot_votes,
    softmax,
    softmax_backward,
    uniform_couplings,
    weighted_sum,
)
from fairseq_caps.routing.numerics import MASS_EPS, VARIANCE_FLOOR, widen


class _Gaussians(NamedTuple):
    mass: Tensor  # m, (n, l)
    weights: Tensor  # w, (h, n, l)
    mean: Tensor  # μ, (n, l, D)
    squares: Tensor  # δ², (h, n, l, D)
    precision: Tensor  # 1 / σ², (n, l, D)
    log_det: Tensor  # L, (n, l)
    unit_cost: Tensor  # κ, (n, l)
    logit: Tensor  # z, (n, l)


@dataclass(frozen=True)
class EMKernel:
    iterations: int
    temperature: float
    name: ClassVar[str] = "em"

    def constants(self) -> dict[str, float]:
        options = {"ITERATIONS": self.iterations, "TEMPERATURE": self.temperature}
        return options | {"MASS_EPS": MASS_EPS, "VARIANCE_FLOOR": VARIANCE_FLOOR}

    def _fit(self, index: int, couplings: Tensor, votes: Tensor, *betas: Tensor) -> _Gaussians:
        """Do the M step of round `index + 1`."""
        beta_a, beta_u = betas
        mass = couplings.sum(0) + MASS_EPS
        weights = couplings / mass
        mean = weighted_sum(weights, votes)
        # Not E[x²] - mean², whose rounding error passes the floor once votes reach 100.
        squares = F.mse_loss(votes, mean.expand_as(votes), reduction="none")  # δ², in one pass
        variance = weighted_sum(weights, squares) + VARIANCE_FLOOR
        log_det = variance.log().sum(-1)
        unit_cost = torch.add(beta_u, log_det, alpha=0.5 / votes.shape[-1])
        logit = (beta_a - mass * unit_cost) * ((index + 1) / self.iterations)
        precision = variance.reciprocal()
        return _Gaussians(mass, weights, mean, squares, precision, log_det, unit_cost, logit)

    def forward(self, votes: Tensor, *betas: Tensor) -> tuple[Tensor, Tensor]:
        wide = widen(votes)
        by_round = [uniform_couplings(wide)]
        for index in range(self.iterations - 1):
            fit = self._fit(index, by_round[index], wide, *betas)
            # -2 log N, less the constant that the softmax ignores.
            misfit = dot_votes(fit.squares, fit.precision) + fit.log_det
            logits = torch.add(F.logsigmoid(fit.logit), misfit, alpha=-0.5 / self.temperature)
            by_round.append(softmax(logits))
            del fit  # frees the squares' memory, still in the cache, for the next round's
        fit = self._fit(self.iterations - 1, by_round[-1], wide, *betas)
        capsules = fit.logit.sigmoid()[..., None] * fit.mean
        return capsules.to(votes.dtype), torch.stack(by_round)[1:]

    def backward(
        self, grad: Tensor, couplings: Tensor, votes: Tensor, *betas: Tensor
    ) -> tuple[Tensor, Tensor]:
        wide, grad = widen(votes), widen(grad)
        by_round = [uniform_couplings(wide), *couplings]
        grad_votes = torch.zeros_like(wide)
        grad_betas = wide.new_zeros(2, *grad.shape[:2])
        grad_logits = None  # of the E step that follows; the last round has none
        for index in reversed(range(self.iterations)):
            fit = self._fit(index, by_round[index], wide, *betas)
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
                grad_mean = -2 * precision * weighted_sum(grad_misfit, deviations)
                grad_variance = precision * (
                    grad_misfit.sum(0)[..., None] - precision * weighted_sum(grad_misfit, squares)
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
                grad_weights = dot_votes(squares, grad_variance) + dot_votes(wide, grad_mean)
                grad_couplings = (grad_weights - (grad_weights * weights).sum(0)) / mass
                grad_couplings += grad_cost * unit_cost
                grad_logits = softmax_backward(by_round[index], grad_couplings)
        return grad_votes.to(votes.dtype), grad_betas

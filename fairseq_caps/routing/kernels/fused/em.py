# mypy: allow-untyped-defs
"""EM routing of a tile of tokens. `kernels/__init__.py` defines the letters.

The big model's backward pass has no registers for the votes themselves, nor for the weights w. So
both passes start from μ = 0 and δ = û, and each M step shifts these two by Δ.

Forward, from c = 1 / l, for t = 1 to R. Round R ends with v_j = a_j μ_j in place of the E step.

    M:  m_j = Σ_i c_ij + ε      Δ_j = (Σ_i c_ij δ_ij − ε μ_j) / m_j      μ_j += Δ_j      δ_ij −= Δ_j
        σ²_j = Σ_i c_ij δ²_ij / m_j + VARIANCE_FLOOR      L_j = Σ_D log σ²_j
        κ_j = βu_j + L_j / 2D      z_j = (t / R) (βa_j − m_j κ_j)      a_j = sigmoid(z_j)
    E:  e_ij = δ²_ij·(1 / σ²_j) + L_j      c_ij = softmax_j(log a_j − e_ij / 2T)

Backward, for t = R to 1, with G = ∂σ² / m and H = ∂μ / m. In round R, ∂v is given and ∂b = 0; in
the others, ∂v = 0.

    ∂cost_j = −(t / R) (1 − a_j) (a_j μ_j·∂v_j + Σ_i ∂b_ij)
    ∂βa_j −= ∂cost_j      ∂βu_j += m_j ∂cost_j      ∂L_j = m_j ∂cost_j / 2D − Σ_i ∂b_ij / 2T
    G_j = (∂L_j + Σ_i ∂b_ij δ²_ij / (2T σ²_j)) / (σ²_j m_j)
    H_j = (a_j ∂v_j + Σ_i ∂b_ij δ_ij / (T σ²_j) − 2 ε μ_j G_j) / m_j
    ∂û_ij += δ_ij (2 c_ij G_j − ∂b_ij / (T σ²_j)) + c_ij H_j      p_ij = δ_ij·(δ_ij G_j + H_j)
    ∂c_ij = p_ij + (ε μ_j·H_j − Σ_i c_ij p_ij) / m_j + κ_j ∂cost_j
    ∂b_ij = c_ij (∂c_ij − Σ_j c_ij ∂c_ij), for round t − 1
"""

import triton
import triton.language as tl

from fairseq_caps.routing.kernels.fused.tiles import (
    load,
    load_beta,
    load_couplings,
    round_start,
    softmax,
    softmax_backward,
    store,
    sum_dims,
    sum_heads,
    uniform_couplings,
    unpadded,
)


@triton.jit
def _fit(couplings, mean, deviations, unpadded_dims, MASS_EPS: tl.constexpr, FLOOR: tl.constexpr):
    """Do the M step, from an earlier mean and the votes' deviations from it."""
    mass = sum_heads(couplings) + MASS_EPS
    shift = (sum_heads(couplings * deviations) - MASS_EPS * mean) / mass
    deviations -= shift
    variance = sum_heads(couplings * deviations * deviations) / mass + FLOOR
    log_det = sum_dims(tl.where(unpadded_dims, tl.log(variance), 0.0))
    return mass, mean + shift, deviations, 1 / variance, log_det


@triton.jit(do_not_specialize=["tokens"])
def forward(
    all_votes,
    all_beta_a,
    all_beta_u,
    all_capsules,
    all_couplings,
    tokens,
    SIZES: tl.constexpr,
    TILE: tl.constexpr,
    ITERATIONS: tl.constexpr,
    TEMPERATURE: tl.constexpr,
    MASS_EPS: tl.constexpr,
    VARIANCE_FLOOR: tl.constexpr,
):
    deviations = load(all_votes, TILE[0], tokens, SIZES, TILE)
    mean = tl.zeros_like(sum_heads(deviations))
    beta_a, beta_u = load_beta(all_beta_a, SIZES, TILE), load_beta(all_beta_u, SIZES, TILE)
    couplings = uniform_couplings(SIZES, TILE)
    for step in range(1, ITERATIONS + 1):
        mass, mean, deviations, precision, log_det = _fit(
            couplings, mean, deviations, unpadded(SIZES, TILE)[2], MASS_EPS, VARIANCE_FLOOR
        )
        logit = (beta_a - mass * (beta_u + log_det * (0.5 / SIZES[2]))) * step / ITERATIONS
        if step < ITERATIONS:
            misfit = sum_dims(deviations * precision * deviations) + log_det
            prior = tl.minimum(logit, 0.0) - tl.log(1 + tl.exp(-tl.abs(logit)))  # log sigmoid
            couplings = softmax(prior - misfit * (0.5 / TEMPERATURE), SIZES, TILE)
            store(round_start(all_couplings, step, tokens, SIZES), couplings, tokens, SIZES, TILE)
        else:
            store(all_capsules, tl.sigmoid(logit) * mean, tokens, SIZES, TILE)


@triton.jit(do_not_specialize=["tokens"])
def backward(
    all_votes,
    all_beta_a,
    all_beta_u,
    all_grad,
    all_couplings,
    all_grad_votes,
    all_grad_betas,
    tokens,
    SIZES: tl.constexpr,
    TILE: tl.constexpr,
    ITERATIONS: tl.constexpr,
    TEMPERATURE: tl.constexpr,
    MASS_EPS: tl.constexpr,
    VARIANCE_FLOOR: tl.constexpr,
):
    deviations = load(all_votes, TILE[0], tokens, SIZES, TILE)
    mean = tl.zeros_like(sum_heads(deviations))
    beta_a, beta_u = load_beta(all_beta_a, SIZES, TILE), load_beta(all_beta_u, SIZES, TILE)
    grad = load(all_grad, 1, tokens, SIZES, TILE)
    grad_logits = tl.zeros_like(uniform_couplings(SIZES, TILE))
    grad_votes = tl.zeros_like(deviations)
    grad_beta_a = tl.zeros_like(sum_heads(grad_logits))
    grad_beta_u = tl.zeros_like(grad_beta_a)
    for step in range(ITERATIONS, 0, -1):
        couplings = load_couplings(all_couplings, step - 1, tokens, SIZES, TILE)
        mass, mean, deviations, precision, log_det = _fit(
            couplings, mean, deviations, unpadded(SIZES, TILE)[2], MASS_EPS, VARIANCE_FLOOR
        )
        unit_cost = beta_u + log_det * (0.5 / SIZES[2])
        logit = (beta_a - mass * unit_cost) * step / ITERATIONS
        activation = tl.sigmoid(logit)

        grad_logit = sum_dims(grad * mean) * activation + sum_heads(grad_logits)
        grad_cost = -grad_logit * tl.sigmoid(-logit) * step / ITERATIONS
        grad_beta_a -= grad_cost
        grad_beta_u += grad_cost * mass
        grad_log_det = sum_heads(grad_logits) * (-0.5 / TEMPERATURE)
        grad_log_det += grad_cost * mass * (0.5 / SIZES[2])
        pull = precision * (1 / TEMPERATURE)
        second = sum_heads(grad_logits * deviations * deviations)
        # These two are G and H: each gradient divided by the mass.
        grad_variance = precision * (grad_log_det + 0.5 * pull * second) / mass
        grad_mean = activation * grad + pull * sum_heads(grad_logits * deviations)
        grad_mean = (grad_mean - 2 * MASS_EPS * mean * grad_variance) / mass

        grad_votes += deviations * (couplings * (2 * grad_variance) - grad_logits * pull)
        grad_votes += couplings * grad_mean
        grad_couplings = sum_dims(deviations * (deviations * grad_variance + grad_mean))
        shared = MASS_EPS * sum_dims(mean * grad_mean) - sum_heads(couplings * grad_couplings)
        grad_couplings += shared / mass + grad_cost * unit_cost
        grad_logits = softmax_backward(couplings, grad_couplings)
        grad = tl.zeros_like(grad)
    store(all_grad_votes, grad_votes, tokens, SIZES, TILE)
    store(all_grad_betas, grad_beta_a, tokens, SIZES, TILE)
    store(all_grad_betas + tokens * SIZES[1], grad_beta_u, tokens, SIZES, TILE)

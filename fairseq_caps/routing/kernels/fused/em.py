# mypy: allow-untyped-defs
"""EM routing of a tile, as in ../em.py."""

import triton
import triton.language as tl

from fairseq_caps.routing.kernels.fused.tiles import (
    couple,
    couple_backward,
    even_couplings,
    load,
    load_beta,
    load_couplings,
    of_round,
    over_heads,
    over_size,
    real,
    store,
)


@triton.jit
def _fit(couplings, mean, deviations, real_places, MASS_EPS: tl.constexpr, FLOOR: tl.constexpr):
    """The M step, from the votes as an earlier mean and their deviations from it.

    The big model's backward pass has no registers for the votes themselves, nor for the weights
    `couplings / mass`.
    """
    mass = over_heads(couplings) + MASS_EPS
    shift = (over_heads(couplings * deviations) - MASS_EPS * mean) / mass
    deviations -= shift
    variance = over_heads(couplings * deviations * deviations) / mass + FLOOR
    log_det = over_size(tl.where(real_places, tl.log(variance), 0.0))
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
    mean = tl.zeros_like(over_heads(deviations))
    beta_a, beta_u = load_beta(all_beta_a, SIZES, TILE), load_beta(all_beta_u, SIZES, TILE)
    couplings = even_couplings(SIZES, TILE)
    for step in range(1, ITERATIONS + 1):
        mass, mean, deviations, precision, log_det = _fit(
            couplings, mean, deviations, real(SIZES, TILE)[2], MASS_EPS, VARIANCE_FLOOR
        )
        logit = (beta_a - mass * (beta_u + log_det * (0.5 / SIZES[2]))) * step / ITERATIONS
        if step < ITERATIONS:
            misfit = over_size(deviations * precision * deviations) + log_det
            prior = tl.minimum(logit, 0.0) - tl.log(1 + tl.exp(-tl.abs(logit)))  # log sigmoid
            couplings = couple(prior - misfit * (0.5 / TEMPERATURE), SIZES, TILE)
            store(of_round(all_couplings, step, tokens, SIZES), couplings, tokens, SIZES, TILE)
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
    mean = tl.zeros_like(over_heads(deviations))
    beta_a, beta_u = load_beta(all_beta_a, SIZES, TILE), load_beta(all_beta_u, SIZES, TILE)
    # A round's results went into the output or into the next logits; the other's gradient is zero.
    grad = load(all_grad, 1, tokens, SIZES, TILE)
    grad_logits = tl.zeros_like(even_couplings(SIZES, TILE))
    grad_votes = tl.zeros_like(deviations)
    grad_beta_a = tl.zeros_like(over_heads(grad_logits))
    grad_beta_u = tl.zeros_like(grad_beta_a)
    for step in range(ITERATIONS, 0, -1):
        couplings = load_couplings(all_couplings, step - 1, tokens, SIZES, TILE)
        mass, mean, deviations, precision, log_det = _fit(
            couplings, mean, deviations, real(SIZES, TILE)[2], MASS_EPS, VARIANCE_FLOOR
        )
        unit_cost = beta_u + log_det * (0.5 / SIZES[2])
        logit = (beta_a - mass * unit_cost) * step / ITERATIONS
        activation = tl.sigmoid(logit)

        grad_logit = over_size(grad * mean) * activation + over_heads(grad_logits)
        grad_cost = -grad_logit * tl.sigmoid(-logit) * step / ITERATIONS
        grad_beta_a -= grad_cost
        grad_beta_u += grad_cost * mass
        grad_log_det = over_heads(grad_logits) * (-0.5 / TEMPERATURE)
        grad_log_det += grad_cost * mass * (0.5 / SIZES[2])
        pull = precision * (1 / TEMPERATURE)
        second = over_heads(grad_logits * deviations * deviations)
        # These two are gradients over the mass.
        grad_variance = precision * (grad_log_det + 0.5 * pull * second) / mass
        grad_mean = activation * grad + pull * over_heads(grad_logits * deviations)
        grad_mean = (grad_mean - 2 * MASS_EPS * mean * grad_variance) / mass

        grad_votes += deviations * (couplings * (2 * grad_variance) - grad_logits * pull)
        grad_votes += couplings * grad_mean
        grad_couplings = over_size(deviations * (deviations * grad_variance + grad_mean))
        shared = MASS_EPS * over_size(mean * grad_mean) - over_heads(couplings * grad_couplings)
        grad_couplings += shared / mass + grad_cost * unit_cost
        grad_logits = couple_backward(couplings, grad_couplings)
        grad = tl.zeros_like(grad)
    store(all_grad_votes, grad_votes, tokens, SIZES, TILE)
    store(all_grad_betas, grad_beta_a, tokens, SIZES, TILE)
    store(all_grad_betas + tokens * SIZES[1], grad_beta_u, tokens, SIZES, TILE)

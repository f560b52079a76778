# mypy: allow-untyped-defs
"""Dynamic routing of a tile of tokens. `kernels/__init__.py` defines the letters.

Forward, from b = 0, for t = 1 to R. Only round R forms the output, v_j = g_j s_j.

    c_ij = softmax_j(b_ij)      s_j = Σ_i c_ij û_ij      q_j = s_j·s_j
    g_j = √(q_j + ε) / (1 + q_j)      b_ij += g_j (û_ij·s_j)

Backward, from ∂b = 0 and the given ∂v, for t = R to 1:

    ∂s_j = g_j ∂v_j + g_j (1 / (q_j + ε) − 2 / (1 + q_j)) (s_j·∂v_j) s_j
    ∂û_ij += ∂b_ij g_j s_j + c_ij ∂s_j
    ∂c_ij = û_ij·∂s_j      ∂b_ij += c_ij (∂c_ij − Σ_j c_ij ∂c_ij)      ∂v_j = Σ_i ∂b_ij û_ij
"""

import triton
import triton.language as tl

from fairseq_caps.routing.kernels.fused.tiles import (
    load,
    load_couplings,
    round_start,
    softmax,
    softmax_backward,
    store,
    sum_dims,
    sum_heads,
    uniform_couplings,
)


@triton.jit
def _squash_scale(squared, SQUASH_EPS: tl.constexpr):
    return tl.sqrt(squared + SQUASH_EPS) / (1 + squared)


@triton.jit(do_not_specialize=["tokens"])
def forward(
    all_votes,
    all_capsules,
    all_couplings,
    tokens,
    SIZES: tl.constexpr,
    TILE: tl.constexpr,
    ITERATIONS: tl.constexpr,
    SQUASH_EPS: tl.constexpr,
):
    votes = load(all_votes, TILE[0], tokens, SIZES, TILE)
    couplings = uniform_couplings(SIZES, TILE)
    logits = tl.zeros_like(couplings)
    for index in range(1, ITERATIONS):
        total = sum_heads(couplings * votes)
        logits += sum_dims(votes * total) * _squash_scale(sum_dims(total * total), SQUASH_EPS)
        couplings = softmax(logits, SIZES, TILE)
        store(round_start(all_couplings, index, tokens, SIZES), couplings, tokens, SIZES, TILE)
    total = sum_heads(couplings * votes)
    capsules = total * _squash_scale(sum_dims(total * total), SQUASH_EPS)
    store(all_capsules, capsules, tokens, SIZES, TILE)


@triton.jit(do_not_specialize=["tokens"])
def backward(
    all_votes,
    all_grad,
    all_couplings,
    all_grad_votes,
    tokens,
    SIZES: tl.constexpr,
    TILE: tl.constexpr,
    ITERATIONS: tl.constexpr,
    SQUASH_EPS: tl.constexpr,
):
    votes = load(all_votes, TILE[0], tokens, SIZES, TILE)
    grad_capsules = load(all_grad, 1, tokens, SIZES, TILE)
    grad_votes = tl.zeros_like(votes)
    grad_logits = tl.zeros_like(uniform_couplings(SIZES, TILE))
    for index in range(ITERATIONS - 1, -1, -1):
        couplings = load_couplings(all_couplings, index, tokens, SIZES, TILE)
        total = sum_heads(couplings * votes)
        squared = sum_dims(total * total)
        scale = _squash_scale(squared, SQUASH_EPS)
        slope = scale * (1 / (squared + SQUASH_EPS) - 2 / (1 + squared))
        grad_total = scale * grad_capsules + slope * sum_dims(total * grad_capsules) * total
        grad_votes += grad_logits * scale * total
        grad_votes += couplings * grad_total
        grad_logits += softmax_backward(couplings, sum_dims(votes * grad_total))
        grad_capsules = sum_heads(grad_logits * votes)
    store(all_grad_votes, grad_votes, tokens, SIZES, TILE)

# mypy: allow-untyped-defs
"""Dynamic routing of a tile, as in ../dynamic.py."""

import triton
import triton.language as tl

from fairseq_caps.routing.kernels.fused.tiles import (
    couple,
    couple_backward,
    even_couplings,
    load,
    load_couplings,
    of_round,
    over_heads,
    over_size,
    store,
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
    couplings = even_couplings(SIZES, TILE)
    logits = tl.zeros_like(couplings)
    for index in range(1, ITERATIONS):
        total = over_heads(couplings * votes)
        logits += over_size(votes * total) * _squash_scale(over_size(total * total), SQUASH_EPS)
        couplings = couple(logits, SIZES, TILE)
        store(of_round(all_couplings, index, tokens, SIZES), couplings, tokens, SIZES, TILE)
    total = over_heads(couplings * votes)
    capsules = total * _squash_scale(over_size(total * total), SQUASH_EPS)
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
    grad_logits = tl.zeros_like(even_couplings(SIZES, TILE))
    for index in range(ITERATIONS - 1, -1, -1):
        couplings = load_couplings(all_couplings, index, tokens, SIZES, TILE)
        total = over_heads(couplings * votes)
        squared = over_size(total * total)
        scale = _squash_scale(squared, SQUASH_EPS)
        slope = scale * (1 / (squared + SQUASH_EPS) - 2 / (1 + squared))
        grad_total = scale * grad_capsules + slope * over_size(total * grad_capsules) * total
        grad_votes += grad_logits * scale * total
        grad_votes += couplings * grad_total
        grad_logits += couple_backward(couplings, over_size(votes * grad_total))
        grad_capsules = over_heads(grad_logits * votes)
    store(all_grad_votes, grad_votes, tokens, SIZES, TILE)

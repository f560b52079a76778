"""The few operations that touch all the votes, as batches of small matrix products.

A product and then a sum would store the product. Votes are head-major, `(h, n, l, D)`, as the
matrix product that makes them leaves them.
"""

import torch
from torch import Tensor


def weighted_sum(weights: Tensor, votes: Tensor) -> Tensor:
    """Sum the votes over the heads: `(h, n, l), (h, n, l, D) -> (n, l, D)`."""
    heads, tokens, outputs, size = votes.shape
    # With strided rows, bmm falls back to a loop that is 50 times slower.
    rows = weights.permute(1, 2, 0).contiguous().view(-1, 1, heads)  # (n·l, 1, h)
    matrices = votes.view(heads, -1, size).transpose(0, 1)  # (n·l, h, D)
    return torch.bmm(rows, matrices).view(tokens, outputs, size)


def dot_votes(votes: Tensor, capsules: Tensor) -> Tensor:
    """Dot each vote with its capsule: `(h, n, l, D), (n, l, D) -> (h, n, l)`."""
    heads, tokens, outputs, size = votes.shape
    matrices = votes.view(heads, -1, size).permute(1, 2, 0)  # (n·l, D, h)
    products = torch.bmm(capsules.reshape(-1, 1, size), matrices)  # (n·l, 1, h)
    return products.view(tokens, outputs, heads).permute(2, 0, 1)


def uniform_couplings(votes: Tensor) -> Tensor:
    """Return the first round's couplings, `(h, n, l)`."""
    return votes.new_full(votes.shape[:-1], 1 / votes.shape[2])


def softmax(logits: Tensor) -> Tensor:
    """Take the softmax of `(h, n, l)` over the output capsules."""
    # Over a short last axis, the softmax is ten times slower than over the first.
    return logits.permute(2, 0, 1).softmax(0).permute(1, 2, 0)


def softmax_backward(couplings: Tensor, grad: Tensor) -> Tensor:
    """Turn the gradient of the couplings into that of their logits."""
    return couplings * (grad - (couplings * grad).sum(-1, keepdim=True))

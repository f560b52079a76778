"""The few operations that touch all the votes, as batches of small matrix products.

A product and then a sum would store the product. Votes are head-major, `(h, n, l, D)`, as the
matrix product that makes them leaves them.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def mix(weights: Tensor, votes: Tensor) -> Tensor:
    """Sum over heads, weighted: `(h, n, l), (h, n, l, D) -> (n, l, D)`."""
    heads, tokens, outputs, size = votes.shape
    # With strided rows, bmm falls back to a loop that is 50 times slower.
    rows = weights.permute(1, 2, 0).contiguous().view(-1, 1, heads)  # (n·l, 1, h)
    matrices = votes.view(heads, -1, size).transpose(0, 1)  # (n·l, h, D)
    return torch.bmm(rows, matrices).view(tokens, outputs, size)


def match(votes: Tensor, capsules: Tensor) -> Tensor:
    """Dot each vote with its capsule: `(h, n, l, D), (n, l, D) -> (h, n, l)`."""
    heads, tokens, outputs, size = votes.shape
    matrices = votes.view(heads, -1, size).permute(1, 2, 0)  # (n·l, D, h)
    products = torch.bmm(capsules.reshape(-1, 1, size), matrices)  # (n·l, 1, h)
    return products.view(tokens, outputs, heads).permute(2, 0, 1)


def squared_difference(votes: Tensor, capsules: Tensor) -> Tensor:
    """`(votes - capsules)²` in one pass: `(h, n, l, D), (n, l, D) -> (h, n, l, D)`."""
    return F.mse_loss(votes, capsules.expand_as(votes), reduction="none")


def even_couplings(votes: Tensor) -> Tensor:
    """The first round's, `(h, n, l)`."""
    return votes.new_full(votes.shape[:-1], 1 / votes.shape[2])


def couple(logits: Tensor) -> Tensor:
    """Softmax over the output capsules of `(h, n, l)`."""
    # Over a short last axis, the softmax is ten times slower than over the first.
    return logits.permute(2, 0, 1).softmax(0).permute(1, 2, 0)


def couple_backward(couplings: Tensor, grad: Tensor) -> Tensor:
    """The gradient of the logits, from that of `couplings = couple(logits)`."""
    return couplings * (grad - (couplings * grad).sum(-1, keepdim=True))

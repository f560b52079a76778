"""Dynamic routing from primary to class capsules, with and without the votes.

Letters in shapes:

    b  images    i  primary capsules    k  their size    j  classes    d  a class capsule's size

The vote of `i` for `j` is `W_ij u_i`. Routing needs the votes only in two sums, and both can be
taken in another order: `Σ_i W_ij (c_ij u_i)` and `u_i · (W_ijᵀ v_j)`.
"""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_caps.routing import dynamic_routing, squash

# On a CPU, classes are taken a few at a time, so that about this many floats are in use.
PIECE = 1 << 20


def route_votes(inputs: Tensor, weight: Tensor, iterations: int, none_of_the_above: bool) -> Tensor:
    """The definition: `(b, k, i)` and `(j, d, k, i)` to `(b, j, d)`, by the reference routing."""
    votes = torch.einsum("bki,jdki->bijd", inputs, weight)
    if none_of_the_above:
        # A class whose votes are all zero never gains agreement, so its logit stays at 0.
        votes = F.pad(votes, (0, 0, 0, 1))
    return dynamic_routing(votes, iterations=iterations)[:, : len(weight)]


def route(inputs: Tensor, weight: Tensor, iterations: int, none_of_the_above: bool) -> Tensor:
    """What `route_votes` returns, without ever building the votes."""
    classes = len(weight)
    with torch.autocast(inputs.device.type, enabled=False):
        inputs = inputs.to(weight.dtype).contiguous()
        # The first round's couplings are all equal, which leaves one plain product.
        sums = (inputs.flatten(1) @ weight.flatten(2).flatten(0, 1).T).unflatten(1, (classes, -1))
        capsules = squash(sums.transpose(0, 1) / (classes + none_of_the_above))  # (j, b, d)
        logits = None
        for _ in range(iterations - 1):
            agreement = _Agreement.apply(capsules, inputs, weight)  # (j, b, i)
            logits = agreement if logits is None else logits + agreement
            if none_of_the_above:
                couplings = F.pad(logits, (0, 0, 0, 0, 0, 1)).softmax(0)[:classes]
            else:
                couplings = logits.softmax(0)
            capsules = squash(_WeightedSum.apply(couplings, inputs, weight))
    return capsules.transpose(0, 1)


def _pieces(inputs: Tensor, weight: Tensor) -> Iterator[slice]:
    step = max(1, PIECE // max(1, inputs.numel())) if inputs.is_cpu else len(weight)
    return (slice(start, start + step) for start in range(0, len(weight), step))


def _scale(couplings: Tensor, inputs: Tensor) -> Tensor:
    """`c_ij u_i`: `(j, b, i)` and `(b, k, i)` to `(j, b, k·i)`."""
    return (couplings[:, :, None] * inputs).flatten(2)


def _pull_back(capsules: Tensor, weight: Tensor) -> Tensor:
    """`W_ijᵀ v_j`: `(j, b, d)` and `(j, d, k, i)` to `(j, b, k, i)`."""
    return (capsules @ weight.flatten(2)).unflatten(2, weight.shape[2:])


def _add_scaled(total: Tensor, couplings: Tensor, pulled: Tensor) -> None:
    for coupling, pull in zip(couplings, pulled, strict=True):
        total.addcmul_(coupling[:, None], pull)


class _WeightedSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, couplings: Tensor, inputs: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(couplings, inputs, weight)
        pieces = _pieces(inputs, weight)
        return torch.cat([_scale(couplings[j], inputs) @ weight[j].flatten(2).mT for j in pieces])

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        couplings, inputs, weight = ctx.saved_tensors
        grad_couplings, grad_inputs = torch.empty_like(couplings), torch.zeros_like(inputs)
        grad_weight = weight.new_empty(weight.shape)
        for j in _pieces(inputs, weight):
            torch.bmm(grad[j].mT, _scale(couplings[j], inputs), out=grad_weight[j].flatten(2))
            pulled = _pull_back(grad[j], weight[j])
            _add_scaled(grad_inputs, couplings[j], pulled)
            torch.sum(pulled.mul_(inputs), 2, out=grad_couplings[j])
        return grad_couplings, grad_inputs, grad_weight


class _Agreement(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, capsules: Tensor, inputs: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(capsules, inputs, weight)
        agreement = inputs.new_empty(len(weight), len(inputs), inputs.shape[2])
        for j in _pieces(inputs, weight):
            torch.sum(_pull_back(capsules[j], weight[j]).mul_(inputs), 2, out=agreement[j])
        return agreement

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        capsules, inputs, weight = ctx.saved_tensors
        grad_capsules, grad_inputs = torch.empty_like(capsules), torch.zeros_like(inputs)
        grad_weight = weight.new_empty(weight.shape)
        for j in _pieces(inputs, weight):
            scaled = _scale(grad[j], inputs)
            grad_capsules[j] = scaled @ weight[j].flatten(2).mT
            torch.bmm(capsules[j].mT, scaled, out=grad_weight[j].flatten(2))
            _add_scaled(grad_inputs, grad[j], _pull_back(capsules[j], weight[j]))
        return grad_capsules, grad_inputs, grad_weight

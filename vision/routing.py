"""Dynamic routing from primary to class capsules, with and without the votes.

Letters in shapes:

    b  images    i  primary capsules    k  their size    j  classes    d  a class capsule's size

The vote of `i` for `j` is `W_ij u_i`. Routing needs the votes only in two sums, and both can be
taken in another order: `Σ_i W_ij (c_ij u_i)` and `u_i · (W_ijᵀ v_j)`.
"""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_caps.routing import dynamic_routing, squash
from fairseq_caps.routing.kernels.derivatives import differentiable_backward
from fairseq_caps.training.precision import product_dtype

# On a CPU, classes are taken a few at a time, so that about this many floats are in use.
PIECE = 1 << 20


def route_votes(inputs: Tensor, weight: Tensor, iterations: int, none_of_the_above: bool) -> Tensor:
    """Route by the definition, from `(b, k, i)` and `(j, d, k, i)` to `(b, j, d)`."""
    votes = torch.einsum("bki,jdki->bijd", inputs, weight)
    if none_of_the_above:
        # A class whose votes are all zero never gains agreement, so its logit stays at 0.
        votes = F.pad(votes, (0, 0, 0, 1))
    return dynamic_routing(votes, iterations=iterations)[:, : len(weight)]


def route(inputs: Tensor, weight: Tensor, iterations: int, none_of_the_above: bool) -> Tensor:
    """Compute what `route_votes` does, without ever building the votes.

    Under a CPU's autocast the sums are taken in bf16, but the capsules keep the weight's type.
    """
    classes, wide, narrow = len(weight), weight.dtype, product_dtype(weight)
    with torch.autocast(inputs.device.type, enabled=False):
        inputs, weight = inputs.to(narrow).contiguous(), weight.to(narrow)
        # The first round's couplings are all equal, which leaves one plain product.
        sums = (inputs.flatten(1) @ weight.flatten(2).flatten(0, 1).T).unflatten(1, (classes, -1))
        outputs = classes + 1 if none_of_the_above else classes
        capsules = squash(sums.transpose(0, 1).to(wide) / outputs)  # (j, b, d)
        logits = None
        for _ in range(iterations - 1):
            agreement = _SumOverVotes.apply(None, capsules.to(narrow), inputs, weight)  # (j, b, i)
            logits = agreement if logits is None else logits + agreement
            if none_of_the_above:
                couplings = F.pad(logits, (0, 0, 0, 0, 0, 1)).softmax(0)[:classes]
            else:
                couplings = logits.softmax(0)
            capsules = squash(_SumOverVotes.apply(couplings, None, inputs, weight).to(wide))
    return capsules.transpose(0, 1)


def _pieces(inputs: Tensor, weight: Tensor) -> list[slice]:
    step = max(1, PIECE // max(1, inputs.numel())) if inputs.is_cpu else len(weight)
    return [slice(start, start + step) for start in range(0, len(weight), step)]


def _scale(couplings: Tensor, inputs: Tensor) -> Tensor:
    """Compute `c_ij u_i`, from `(j, b, i)` and `(b, k, i)` to `(j, b, k·i)`."""
    return (couplings[:, :, None] * inputs).flatten(2)


def _pull_back(capsules: Tensor, weight: Tensor) -> Tensor:
    """Compute `W_ijᵀ v_j`, from `(j, b, d)` and `(j, d, k, i)` to `(j, b, k, i)`."""
    return (capsules @ weight.flatten(2)).unflatten(2, weight.shape[2:])


class _SumOverVotes(torch.autograd.Function):
    """The derivative of `Σ_ij c_ij v_j · W_ij u_i` by whichever of `c` and `v` is None.

    By the capsules `v`, it is the votes' weighted sum; by the couplings `c`, their agreement. In
    the backward pass the result's gradient takes the empty place, so one rule serves both.
    """

    @staticmethod
    def forward(ctx: Any, couplings: Any, capsules: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(couplings, capsules, inputs, weight)
        pieces = _pieces(inputs, weight)
        if couplings is None:
            sums = [_pull_back(capsules[j], weight[j]).mul_(inputs).sum(2) for j in pieces]
        else:
            sums = [_scale(couplings[j], inputs) @ weight[j].flatten(2).mT for j in pieces]
        return torch.cat(sums)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        couplings, capsules, inputs, weight = ctx.saved_tensors
        if torch.is_grad_enabled():  # a second derivative is wanted
            if couplings is None:
                agreement = partial(torch.einsum, "jbd,bki,jdki->jbi")
                return None, *differentiable_backward(agreement, grad, capsules, inputs, weight)
            weighted_sum = partial(torch.einsum, "jbi,bki,jdki->jbd")
            grads = differentiable_backward(weighted_sum, grad, couplings, inputs, weight)
            return grads[0], None, *grads[1:]
        if couplings is None:
            couplings, grad_couplings, grad_capsules = grad, None, torch.empty_like(capsules)
        else:
            capsules, grad_couplings, grad_capsules = grad, torch.empty_like(couplings), None
        grad_inputs, grad_weight = torch.zeros_like(inputs), weight.new_empty(weight.shape)
        for j in _pieces(inputs, weight):
            scaled = _scale(couplings[j], inputs)
            torch.bmm(capsules[j].mT, scaled, out=grad_weight[j].flatten(2))
            if grad_capsules is not None:
                grad_capsules[j] = scaled @ weight[j].flatten(2).mT
            del scaled  # so that the next tensor takes its place in the cache
            pulled = _pull_back(capsules[j], weight[j])
            for coupling, pull in zip(couplings[j], pulled, strict=True):
                grad_inputs.addcmul_(coupling[:, None], pull)
            if grad_couplings is not None:
                torch.sum(pulled.mul_(inputs), 2, out=grad_couplings[j])
        return grad_couplings, grad_capsules, grad_inputs, grad_weight

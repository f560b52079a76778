"""The tuned path: make and route the votes one chunk of tokens at a time, and never keep them.

The votes are `l` times the size of the heads, and routing is bound by the traffic over them. A
chunk's votes stay in the cache, and the backward pass makes them again from the heads. For the head
`u_i` and the vote matrix `W_ij`, this file computes

    û_ij = u_i W_ij        ∂u_i = Σ_j ∂û_ij W_ijᵀ        ∂W_ij = Σ_tokens u_iᵀ ∂û_ij
"""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from fairseq_caps.routing.kernels import Kernel
from fairseq_caps.routing.kernels.choice import Job, chosen_pass
from fairseq_caps.routing.kernels.derivatives import differentiable_backward
from fairseq_caps.routing.numerics import squash, widen

# Numbers in one chunk's votes. On a CPU, 2 MB of them (128 tokens of the base model). On a GPU
# the launches cost more than the traffic, so the limits only bound memory, of which the eager
# kernels need several times the votes'.
CPU_CHUNK = 2**19
GPU_CHUNK = 2**25
FUSED_CHUNK = 2**27


def route(
    kernel: Kernel | None, heads: Tensor, weight: Tensor, betas: list[Tensor], backend: str
) -> Tensor:
    """Route heads `(n, h, k)`, with the vote matrices `(h, k, l, D)`, to capsules `(n, l, D)`."""
    if kernel is None:  # with fixed couplings, the sum of the votes is one linear map of the heads
        matrix = weight.flatten(2).flatten(0, 1)  # (h, k, l, D) -> (d, d)
        total = (heads.flatten(1) / weight.shape[2]) @ matrix
        return squash(total.unflatten(1, weight.shape[2:]))  # (n, d) -> (n, l, D)
    return _ChunkedRouting.apply(Job.of(kernel, backend, weight, betas), heads, weight, *betas)


def _chunks(job: Job, tokens: int) -> list[slice]:
    """Split the tokens into nearly equal parts."""
    is_eager = chosen_pass(job, "forward") == job.kernel.forward
    limit = CPU_CHUNK if job.device.type == "cpu" else GPU_CHUNK if is_eager else FUSED_CHUNK
    heads, outputs, size = job.sizes
    count = math.ceil(tokens / max(16, limit // (heads * outputs * size)))
    return [slice(i * tokens // count, (i + 1) * tokens // count) for i in range(count)]


def _votes(heads: Tensor, weight: Tensor) -> Tensor:
    votes = torch.bmm(heads.transpose(0, 1), weight.flatten(2))  # (h, n, k) @ (h, k, l·D)
    return votes.unflatten(2, weight.shape[2:])  # (h, n, l·D) -> (h, n, l, D)


def _unchunked(kernel: Kernel, heads: Tensor, weight: Tensor, *betas: Tensor) -> Tensor:
    return kernel.forward(_votes(heads, weight), *betas)[0]


def _joined(parts: list[Tensor], axis: int) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, axis)  # on a GPU, a copy is a launch


class _ChunkedRouting(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, job: Job, heads: Tensor, weight: Tensor, *betas: Tensor) -> Tensor:
        ctx.job, ctx.chunks, forward = job, _chunks(job, len(heads)), chosen_pass(job, "forward")
        routed = [forward(_votes(heads[part], weight), *betas) for part in ctx.chunks]
        capsules, couplings = zip(*routed, strict=True)
        ctx.save_for_backward(heads, weight, *betas, *couplings)
        return _joined(list(capsules), 0)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        heads, weight, *rest = ctx.saved_tensors
        betas, couplings = rest[: -len(ctx.chunks)], rest[-len(ctx.chunks) :]
        if torch.is_grad_enabled():  # under create_graph
            equations = functools.partial(_unchunked, ctx.job.kernel)
            return None, *differentiable_backward(equations, grad, heads, weight, *betas)

        grad_heads, beta_parts = heads.new_empty(heads.shape), []
        grad_weight: Any = None
        transposed = weight.flatten(2).mT  # (h, l·D, k)
        with torch.autocast(heads.device.type, enabled=False):
            backward = chosen_pass(ctx.job, "backward")
            for part, saved in zip(ctx.chunks, couplings, strict=True):
                chunk = heads[part]
                grad_votes, grad_betas = backward(grad[part], saved, _votes(chunk, weight), *betas)
                grad_votes = grad_votes.flatten(2)  # (h, n, l, D) -> (h, n, l·D)
                if len(couplings) == 1:  # saves a GPU a launch; a CPU is slower with strides
                    torch.bmm(grad_votes, transposed, out=grad_heads.transpose(0, 1))
                else:
                    grad_heads[part] = grad_votes.bmm(transposed).transpose(0, 1)
                grad_weight = _add_product(grad_weight, chunk.permute(1, 2, 0), grad_votes)
                beta_parts.append(grad_betas)  # (betas, n, l)
        summed = _joined(beta_parts, 1).sum(1).to(betas[0].dtype) if betas else ()
        return None, grad_heads, grad_weight.view_as(weight).to(weight.dtype), *summed


def _add_product(total: Tensor | None, left: Tensor, right: Tensor) -> Tensor:
    """Add `left @ right` to a sum over the chunks, which is kept in fp32."""
    if total is None:
        return left.bmm(right)
    if left.dtype == (total := widen(total)).dtype:
        return total.baddbmm_(left, right)
    return total.add_(left.bmm(right))

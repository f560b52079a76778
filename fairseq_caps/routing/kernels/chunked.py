"""The tuned path: make and route the votes one chunk of tokens at a time, and never keep them.

The votes are `l` times the size of the heads, and routing is bound by the traffic over them. A
chunk's votes stay in the cache, and the backward pass makes them again from the heads.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from fairseq_caps.routing.kernels import Kernel
from fairseq_caps.routing.kernels.compiler import compile_kernel
from fairseq_caps.routing.numerics import squash, widen

# Numbers in one chunk's votes. On a CPU, 2 MB of them (128 tokens of the base model). On a GPU
# the launches cost more than the traffic, so the limit only bounds memory.
CPU_CHUNK = 2**19
GPU_CHUNK = 2**25
# Compiling takes seconds. A training repays them at once; decoding only after about this many
# numbers of votes (4,000 sentences of the base model). A count, unlike a clock, makes every run
# of one command change over at the same token.
COMPILE_AFTER = 2**32

_decoded: Counter[Kernel] = Counter()


def route(
    kernel: Kernel | None, heads: Tensor, weight: Tensor, betas: list[Tensor], backend: str
) -> Tensor:
    """Heads `(n, h, k)` and vote matrices `(h, k, l, D)` to capsules `(n, l, D)`."""
    if kernel is None:  # with fixed couplings, the sum of the votes is one linear map of the heads
        matrix = weight.flatten(2).flatten(0, 1)  # (h, k, l, D) -> (d, d)
        total = (heads.flatten(1) / weight.shape[2]) @ matrix
        return squash(total.unflatten(1, weight.shape[2:]))

    training = torch.is_grad_enabled() and any(t.requires_grad for t in (heads, weight, *betas))
    if backend == "tuned" and not training:
        _decoded[kernel] += len(heads) * weight[:, 0].numel()
    repaid = training or _decoded[kernel] > COMPILE_AFTER
    if backend == "compiled" or (backend == "tuned" and repaid):
        kernel = compile_kernel(kernel, _chunk_shape(weight), weight.dtype, weight.device)
    return _ChunkedRouting.apply(kernel, heads, weight, *(widen(beta) for beta in betas))


def _chunk_shape(weight: Tensor) -> tuple[int, int, int, int]:
    """The shape `(h, n, l, D)` of a full chunk's votes."""
    heads, _, outputs, size = weight.shape
    limit = CPU_CHUNK if weight.device.type == "cpu" else GPU_CHUNK
    return heads, max(16, limit // (heads * outputs * size)), outputs, size


def _votes_by_chunk(heads: Tensor, weight: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Cut the tokens into near-equal chunks, and yield each one's place and votes."""
    tokens = len(heads)
    chunks = -(-tokens // _chunk_shape(weight)[1])
    matrices = weight.flatten(2)  # (h, k, l, D) -> (h, k, l·D)
    for index in range(chunks):
        part = slice(index * tokens // chunks, (index + 1) * tokens // chunks)
        votes = torch.bmm(heads[part].transpose(0, 1), matrices)  # (h, n, l·D)
        yield part, votes.unflatten(2, weight.shape[2:])


class _ChunkedRouting(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: Kernel, heads: Tensor, weight: Tensor, *betas: Tensor) -> Tensor:
        ctx.kernel = kernel
        ctx.save_for_backward(heads, weight, *betas)
        capsules = heads.new_empty(len(heads), *weight.shape[2:])
        for part, votes in _votes_by_chunk(heads, weight):
            capsules[part] = kernel.forward(votes, *betas)
        return capsules

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        heads, weight, *betas = ctx.saved_tensors
        transposed = weight.flatten(2).mT  # (h, l·D, k)
        grad_heads = torch.empty_like(heads)
        grad_weight = widen(torch.zeros_like(weight))  # summed over chunks, so in fp32
        grad_betas = [torch.zeros_like(beta) for beta in betas]
        with torch.autocast(heads.device.type, enabled=False):
            for part, votes in _votes_by_chunk(heads, weight):
                grad_votes, *by_token = ctx.kernel.backward(grad[part], votes, *betas)
                grad_votes = grad_votes.flatten(2)  # (h, n, l, D) -> (h, n, l·D)
                grad_heads[part] = torch.bmm(grad_votes, transposed).transpose(0, 1)
                grad_weight += torch.bmm(heads[part].permute(1, 2, 0), grad_votes).view_as(weight)
                for total, grad_beta in zip(grad_betas, by_token, strict=True):
                    total += grad_beta.sum(0)
        return None, grad_heads, grad_weight.to(weight.dtype), *grad_betas

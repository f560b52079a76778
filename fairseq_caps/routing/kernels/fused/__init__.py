"""The kernels in Triton, for GPUs: all rounds for a tile of tokens in one launch, in registers.

Importing this needs Triton. With `TRITON_INTERPRET=1` set beforehand, they run on CPU tensors.
"""

import math
from typing import Any

import torch
import triton
from torch import Tensor

from fairseq_caps.routing.kernels import Kernel, UnavailableError
from fairseq_caps.routing.kernels.fused import dynamic, em

PROGRAMS = {"dynamic": dynamic, "em": em}
# Votes for each thread. The backward pass holds them and their gradient in its registers.
_PER_THREAD = 64
_WARP = 32
# A program has 65,536 registers: 255 a thread up to 8 warps, and 128 at 16, where some spill.
_MAX_WARPS = 16


class FusedKernel:
    """The Triton version of `kernel`, for votes of the sizes `(h, l, D)`."""

    def __init__(self, kernel: Kernel, sizes: tuple[int, int, int], device: torch.device) -> None:
        self._programs, self._rounds = PROGRAMS[kernel.name], kernel.iterations - 1
        if device.type != "cuda" and isinstance(self._programs.forward, triton.JITFunction):
            raise UnavailableError("the Triton kernels need a GPU")
        self._settings = launch_settings(kernel, sizes)

    def forward(self, votes: Tensor, *betas: Tensor) -> tuple[Tensor, Tensor]:
        capsules = votes.new_empty(votes.shape[1:])
        couplings = votes.new_empty(self._rounds, *votes.shape[:-1], dtype=torch.float32)
        self._launch(self._programs.forward, votes, *betas, capsules, couplings)
        return capsules, couplings

    def backward(
        self, grad: Tensor, couplings: Tensor, votes: Tensor, *betas: Tensor
    ) -> tuple[Tensor, Tensor]:
        grad_votes = votes.new_empty(votes.shape)
        grad_betas = couplings.new_empty(len(betas), *grad.shape[:2])
        results = (grad_votes, grad_betas) if betas else (grad_votes,)
        self._launch(self._programs.backward, votes, *betas, grad, couplings, *results)
        return grad_votes, grad_betas

    def _launch(self, program: Any, votes: Tensor, *rest: Tensor) -> None:
        tokens = votes.shape[1]
        tiles = math.ceil(tokens / self._settings["TILE"][1])
        tensors = [tensor.contiguous() for tensor in (votes, *rest)]
        with torch.cuda.device_of(votes):  # Triton launches on the current device
            program[tiles,](*tensors, tokens, **self._settings)


def launch_settings(kernel: Kernel, sizes: tuple[int, int, int]) -> dict[str, Any]:
    """Choose a program's constants and warps. The sides of a tile are powers of two."""
    heads, outputs, size = padded = [triton.next_power_of_2(side) for side in sizes]
    votes, capacity = math.prod(padded), _MAX_WARPS * _WARP * _PER_THREAD
    if votes > capacity:
        raise UnavailableError(
            f"a token's votes take {heads} x {outputs} x {size} places in a Triton kernel, "
            f"which has {capacity:,}"
        )
    warps = max(4, votes // (_WARP * _PER_THREAD))
    tokens = max(1, min(16, 4096 // votes))
    tile = (heads, tokens, outputs, size)
    return {"SIZES": sizes, "TILE": tile, **kernel.constants(), "num_warps": warps}

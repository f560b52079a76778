"""The arithmetic that the capsule mergers' equations and their kernels share."""

import torch
from torch import Tensor

SQUASH_EPS = 1e-12
MASS_EPS = 1e-6
# A capsule that holds a single head has no variance of its own.
VARIANCE_FLOOR = 5e-4


def widen(tensor: Tensor) -> Tensor:
    """Cast fp16 and bf16 to fp32, and leave fp32 and fp64 as they are."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def squash(capsules: Tensor) -> Tensor:
    """Give each vector `s` the length `|s|² / (1 + |s|²)`, in its own direction."""
    wide = widen(capsules)
    squared = wide.square().sum(-1, keepdim=True)  # (..., D) -> (..., 1)
    # Without the epsilon, the root has an infinite slope at the zero vector.
    return (wide * ((squared + SQUASH_EPS).sqrt() / (1 + squared))).to(capsules.dtype)


def check_votes(votes: Tensor, iterations: int) -> None:
    if votes.dim() < 3:
        raise ValueError(f"votes of shape {tuple(votes.shape)}: need (..., inputs, outputs, size)")
    if iterations < 1:
        raise ValueError(f"iterations={iterations}: must be 1 or more")

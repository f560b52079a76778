"""Dropout for a CPU, where torch's own spends most of its time on drawing random numbers."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

_LEVELS = 1 << 16


def dropout(tensor: Tensor, probability: float) -> Tensor:
    """Zero each element with this probability, to the nearest 2⁻¹⁶, and keep the expected value.

    One draw from torch's generator seeds a faster one, so torch's seed still decides the mask. Each
    64 bits of that generator serve four elements.
    """
    dropped = round(probability * _LEVELS)
    if tensor.device.type != "cpu" or not 0 < dropped < _LEVELS:
        return F.dropout(tensor, probability)
    generator = np.random.SFC64(int(torch.randint(1 << 62, ())))
    draws = generator.random_raw(-(-tensor.numel() // 4)).view(np.uint16)[: tensor.numel()]
    mask = torch.from_numpy((draws >= dropped).view(np.uint8)).view(tensor.shape)
    # The scale is not in the mask, since bf16 would round it there by up to 0.4%.
    return _Masked.apply(tensor, mask.to(tensor.dtype), _LEVELS / (_LEVELS - dropped))


class _Masked(torch.autograd.Function):
    """`tensor · mask · scale`, in one pass each way."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, mask: Tensor, scale: float) -> Tensor:
        ctx.save_for_backward(mask)
        ctx.scale = scale
        return torch.addcmul(tensor.new_zeros(()), tensor, mask, value=scale)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _Masked.apply(grad, *ctx.saved_tensors, ctx.scale), None, None

"""The cases that hand-derived gradients cannot serve, and that go back to the plain equations."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def is_traced() -> bool:
    """Tell whether this runs within a caller's `torch.compile`, or a transform of `torch.func`."""
    return torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active()


def differentiable_backward(
    equations: Callable[..., Tensor], grad: Tensor, *inputs: Tensor
) -> tuple[Any, ...]:
    """Differentiate `equations` by autograd, so that the result can be differentiated again."""
    with torch.autocast(grad.device.type, enabled=False):
        return torch.func.vjp(equations, *inputs)[1](grad)

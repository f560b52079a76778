"""What hand-derived gradients cannot serve, and the plain equations can."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def is_traced() -> bool:
    """Within a caller's own `torch.compile`, or a transform of `torch.func`."""
    return torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active()


def differentiable_backward(
    equations: Callable[..., Tensor], grad: Tensor, *inputs: Tensor
) -> tuple[Any, ...]:
    """For a backward pass under `create_graph`, whose result will be differentiated again."""
    with torch.autocast(grad.device.type, enabled=False):
        return torch.func.vjp(equations, *inputs)[1](grad)

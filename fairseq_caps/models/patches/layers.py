"""Two fast paths of the Transformer's layers, turned off: cuDNN's attention and the fused encoder.

fairseq 0.12.2 decodes through a fused kernel, which skips a merger and fails on a current torch.
For it, each layer holds eight copies of its own weights, which count as parameters but never train.
"""

from collections.abc import Mapping
from typing import Any

import torch
from fairseq.modules.transformer_layer import TransformerEncoderLayerBase
from torch import Tensor, nn

from fairseq_caps.models.patches.patching import around

_COPIES = [f"{m}_{p}" for m in ("in_proj", "out_proj", "fc1", "fc2") for p in ("weight", "bias")]

# From torch 2.11 an H100 prefers cuDNN's attention, which builds a plan for each new shape. Batches
# of sentences have hundreds of shapes, and torch's other kernels need no plan.
torch.backends.cuda.enable_cudnn_sdp(False)

if "_load_from_state_dict" in vars(TransformerEncoderLayerBase):  # it fills the copies
    del TransformerEncoderLayerBase._load_from_state_dict


@around(TransformerEncoderLayerBase, "__init__")
def leave_out_fused_path(original: Any, layer: Any, *args: Any, **kwargs: Any) -> None:
    original(layer, *args, **kwargs)
    if hasattr(layer, "can_use_fastpath"):
        layer.can_use_fastpath = False
        for name in _COPIES:
            delattr(layer, name)


@around(TransformerEncoderLayerBase, "upgrade_state_dict_named")
def drop_stored_copies(original: Any, layer: Any, weights: dict[str, Tensor], name: str) -> None:
    original(layer, weights, name)
    for copy in _COPIES:
        if not hasattr(layer, copy):
            weights.pop(f"{name}.{copy}", None)


def make_room_for_copies(model: nn.Module, stored: Mapping[str, Tensor]) -> None:
    """Give a model the unused copies that a checkpoint has, since its optimiser counts them."""
    for name, layer in model.named_modules():
        for copy in _COPIES if isinstance(layer, TransformerEncoderLayerBase) else ():
            if (weight := stored.get(f"{name}.{copy}")) is not None:
                like = layer.fc1.weight
                zeros = torch.zeros(weight.shape, dtype=like.dtype, device=like.device)
                layer.register_parameter(copy, nn.Parameter(zeros, like.requires_grad))

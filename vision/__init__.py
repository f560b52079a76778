"""The original CapsNet (Sabour, Frosst and Hinton 2017), on torch alone."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fairseq_caps.vision.capsnet import CapsNet, CapsNetOutput, margin_loss
    from fairseq_caps.vision.checkpoints import load_model
    from fairseq_caps.vision.convnet import ConvNet

__all__ = ["CapsNet", "CapsNetOutput", "ConvNet", "load_model", "margin_loss"]


def __getattr__(name: str) -> Any:
    # Late, so that the command's --help can list the presets without importing torch.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = {"ConvNet": "convnet", "load_model": "checkpoints"}.get(name, "capsnet")
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

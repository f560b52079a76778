"""`--bf16` on GPUs and CPUs. fairseq's trainer can do it, but the flag also turns on TPU mode."""

import importlib.util
from typing import Any

import torch
from fairseq import checkpoint_utils
from fairseq.dataclass import utils as dataclass_utils
from fairseq.models import BaseFairseqModel
from fairseq.optim import FP16Optimizer

from fairseq_caps.errors import UsageError
from fairseq_caps.models.patches.patching import around


@around(dataclass_utils, "override_module_args")
def leave_tpu_mode(original: Any, args: Any) -> Any:
    """Turn TPU mode off again. The parser sets it, and is already running when it loads us."""
    if getattr(args, "bf16", False) and importlib.util.find_spec("torch_xla") is None:
        if getattr(args, "amp", False):
            raise UsageError("--bf16 cannot go with --amp, which is fp16")
        args.tpu = False
    return original(args)


@around(FP16Optimizer, "zero_grad")
def reset_gradient_factor(original: Any, optimizer: Any) -> None:
    """Reset the gradients' factor, which fairseq leaves to the step when there is no loss scale.

    The step of apex's fused Adam does not, so each update would be scaled by all earlier factors.
    """
    original(optimizer)
    if optimizer.scaler is None:
        optimizer._multiply_factor = 1.0


@around(BaseFairseqModel, "prepare_for_inference_")
def decode_in_bfloat16(original: Any, model: Any, cfg: Any) -> None:
    """Apply `--bf16` in the commands that decode, which accept the flag and ignore it."""
    # Without a --path, these are the settings that a checkpoint was trained with.
    if getattr(cfg.common, "bf16", False) and getattr(cfg.common_eval, "path", None):
        model.to(torch.bfloat16)
    original(model, cfg)


@around(checkpoint_utils, "load_model_ensemble_and_task")
def validate_in_bfloat16(
    original: Any, filenames: Any, arg_overrides: Any = None, *args: Any, **kwargs: Any
) -> Any:
    """Apply `--bf16` in `fairseq-validate`, which passes its flags as overrides."""
    models, cfg, task = original(filenames, arg_overrides, *args, **kwargs)
    if arg_overrides and arg_overrides.get("bf16"):
        models = [model.to(torch.bfloat16) for model in models]
    return models, cfg, task

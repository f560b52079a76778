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
    """Not around the parser that sets it, which is already running when it loads this package."""
    if getattr(args, "bf16", False) and importlib.util.find_spec("torch_xla") is None:
        if getattr(args, "amp", False):
            raise UsageError("--bf16 cannot go with --amp, which is fp16")
        args.tpu = False
    return original(args)


@around(FP16Optimizer, "zero_grad")
def forget_gradient_factor(original: Any, optimizer: Any) -> None:
    """Without a loss scale, as under `--bf16`, fairseq leaves that to the step.

    The step of apex's fused Adam skips it, so each update would be scaled by all earlier factors.
    """
    original(optimizer)
    if optimizer.scaler is None:
        optimizer._multiply_factor = 1.0


@around(BaseFairseqModel, "prepare_for_inference_")
def decode_in_bfloat16(original: Any, model: Any, cfg: Any) -> None:
    """The commands that decode take `--bf16`, and ignore it."""
    # Without a --path, these are the settings that a checkpoint was trained with.
    if getattr(cfg.common, "bf16", False) and getattr(cfg.common_eval, "path", None):
        model.to(torch.bfloat16)
    original(model, cfg)


@around(checkpoint_utils, "load_model_ensemble_and_task")
def validate_in_bfloat16(
    original: Any, filenames: Any, arg_overrides: Any = None, *args: Any, **kwargs: Any
) -> Any:
    """`fairseq-validate` passes its flags as overrides, and ignores `--bf16` too."""
    models, cfg, task = original(filenames, arg_overrides, *args, **kwargs)
    if arg_overrides and arg_overrides.get("bf16"):
        models = [model.to(torch.bfloat16) for model in models]
    return models, cfg, task

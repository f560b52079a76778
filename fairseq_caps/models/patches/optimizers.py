"""What `--optimizer muon` needs of the trainer, and exact resuming in half precision."""

from typing import Any

import torch
from fairseq.optim import AMPOptimizer, FP16Optimizer
from fairseq.trainer import Trainer

from fairseq_caps.models import optimizer
from fairseq_caps.models.patches.patching import around

_SCALER_COUNTS = ("_iter", "_last_overflow_iter", "_last_rescale_iter", "_overflows_since_rescale")


@around(Trainer, "_build_optimizer")
def give_muon_whole_matrices(original: Any, trainer: Any) -> None:
    """Mark Muon's matrices, and stop `--fp16` from joining all weights into one flat tensor."""
    cfg = trainer.cfg
    if getattr(cfg.optimizer, "_name", None) == optimizer.NAME:
        optimizer.check_whole_weights(cfg.common, cfg.distributed_training)
        optimizer.mark_matrices(trainer.get_model())
        cfg.common.fp16_no_flatten_grads = True
    original(trainer)


@around(FP16Optimizer, "state_dict")
def store_fp32_weights(original: Any, wrapper: Any) -> Any:
    """Store the fp32 weights and the loss scale's counters. fairseq has only rounded weights."""
    counts = {name: getattr(wrapper.scaler, name) for name in _SCALER_COUNTS if wrapper.scaler}
    weights = [weight.detach() for weight in wrapper.params]
    return {**original(wrapper), "fp32_weights": weights, "scaler_counts": counts}


@around(FP16Optimizer, "load_state_dict")
def restore_fp32_weights(original: Any, wrapper: Any, state: Any, *args: Any, **kwargs: Any) -> Any:
    original(wrapper, state, *args, **kwargs)
    if wrapper.scaler:
        vars(wrapper.scaler).update(state.get("scaler_counts", {}))
    half = wrapper.fp16_params[0].dtype
    for weight, stored in zip(wrapper.params, state.get("fp32_weights", ()), strict=False):
        exact = stored.to(weight.device)
        # Where someone has edited the checkpoint's model, as by averaging, the edit stands.
        weight.data.copy_(torch.where(exact.to(half) == weight.data, exact, weight.data))


@around(AMPOptimizer, "state_dict")
def store_amp_scale(original: Any, wrapper: Any) -> Any:
    """Store the loss scale, which fairseq would start again from `--fp16-init-scale`."""
    return {**original(wrapper), "grad_scaler": wrapper.scaler.state_dict()}


@around(AMPOptimizer, "load_state_dict")
def restore_amp_scale(original: Any, wrapper: Any, state: Any, *args: Any, **kwargs: Any) -> Any:
    wrapper.fp32_optimizer.load_state_dict(state, *args, **kwargs)  # Muon's flags win there
    if state.get("grad_scaler"):
        wrapper.scaler.load_state_dict(state["grad_scaler"])


@around(AMPOptimizer, "step")
def unscale_once(original: Any, wrapper: Any) -> None:
    """Unscale Muon's gradients once. fairseq does it twice, by passing the scaler two objects.

    Other optimisers keep that fault, since their stored moments are of the smaller gradients.
    """
    if not isinstance(wrapper.fp32_optimizer, optimizer.FairseqMuon):
        return original(wrapper)
    wrapper.scaler.step(wrapper.optimizer)
    wrapper.scaler.update()

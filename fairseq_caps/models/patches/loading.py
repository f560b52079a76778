"""Checkpoints that load only if they are intact, and only with their own dictionaries."""

import argparse
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from fairseq import checkpoint_utils
from fairseq.file_io import PathManager

from fairseq_caps.errors import UsageError
from fairseq_caps.models import checkpoints, dictionaries, pruning
from fairseq_caps.models.patches.patching import around

# The task of the training that is loading a checkpoint, whether it takes the optimiser too,
# and keeps an EMA.
_training: ContextVar[tuple[Any, bool, bool] | None] = ContextVar("training", default=None)


@contextmanager
def loading_for_training(task: Any, resumes: bool, has_ema: bool) -> Iterator[None]:
    """Have each checkpoint's rows put in the order of the task's dictionaries as it is read.

    Later would be too late: fairseq sends the weights to other ranks, and copies them to fp32.
    """
    token = _training.set((task, resumes, has_ema))
    try:
        yield
    finally:
        _training.reset(token)


@around(checkpoint_utils, "load_checkpoint_to_cpu")
def read_checkpoint(
    original: Any, path: str, arg_overrides: Any = None, *args: Any, **kwargs: Any
) -> Any:
    """Refuse a damaged checkpoint, and fit a sound one to pruned layers and to a training."""
    # torch loads damaged bytes silently, and its error for a truncated file names no file.
    checkpoints.verify(path)
    with checkpoints.explain_failure(path):
        state = original(path, arg_overrides, *args, **kwargs)
    if arg_overrides and pruning.is_requested(argparse.Namespace(**arg_overrides)):
        stored = checkpoints.stored_model_args(PathManager.get_local_path(path))
        if hasattr(stored, "encoder_layers") and not pruning.is_requested(stored):
            pruning.update_args(state.get("args") or state["cfg"].model, stored, arg_overrides)
    if training := _training.get():
        task, resumes, has_ema = training
        _reorder_for_training(state, path, task, resumes)
        # fairseq fails if no EMA is stored, and would carry an old one into a fine-tuning.
        if has_ema and not (resumes and "ema" in state["extra_state"]):
            state["extra_state"].pop("ema_fp32_params", None)
            state["extra_state"]["ema"] = state["model"]
    return state


def _reorder_for_training(state: Any, path: str, task: Any, resumes: bool) -> None:
    orders = dictionaries.row_orders(state, PathManager.get_local_path(path), task)
    if orders and resumes:
        raise UsageError(
            f"{path} was trained with these symbols in another order, so its optimiser does "
            "not fit; start from it with --finetune-from-model and a new --save-dir"
        )
    averages = map(state["extra_state"].get, ("ema", "ema_fp32_params"))
    for weights in filter(None, [state["model"], *averages]):
        dictionaries.reorder(weights, orders)


@around(checkpoint_utils, "load_model_ensemble_and_task")
def reorder_for_decoding(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Put each model's rows in the order of the task's dictionaries, or refuse the model."""
    arguments = inspect.signature(original).bind(*args, **kwargs).arguments
    filenames, suffix = arguments["filenames"], arguments.get("suffix", "")
    try:
        models, cfg, task = original(*args, **kwargs)
    except RuntimeError as error:
        if "size mismatch" in str(error) and "embed_tokens" in str(error):
            cause = "does not go with these dictionaries: their vocabularies differ in size"
            raise UsageError(f"{filenames[0]} {cause}") from error
        raise
    for model, name in zip(models, filenames, strict=True):
        path = PathManager.get_local_path(name.replace(".pt", f"{suffix}.pt"))
        if arguments.get("state") is None and PathManager.isfile(path):
            orders = dictionaries.row_orders(checkpoints.without_weights(path), path, task)
            if orders:
                dictionaries.reorder(weights := model.state_dict(), orders)
                model.load_state_dict(weights)
    return models, cfg, task

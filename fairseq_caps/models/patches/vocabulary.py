"""Weights only with their own dictionaries, in every command that loads a checkpoint."""

import inspect
from contextvars import ContextVar
from typing import Any

from fairseq import checkpoint_utils
from fairseq.file_io import PathManager
from fairseq.trainer import Trainer

from fairseq_caps.errors import UsageError
from fairseq_caps.models import checkpoints, dictionaries
from fairseq_caps.models.patches.patching import around

# The task of the training that is loading a checkpoint, and whether it takes the optimiser too.
_training: ContextVar[tuple[Any, bool] | None] = ContextVar("training", default=None)


@around(Trainer, "state_dict")
def store_dictionaries(original: Any, trainer: Any) -> Any:
    return {**original(trainer), dictionaries.KEY: dictionaries.of_task(trainer.task)}


@around(Trainer, "load_checkpoint")
def note_the_task(
    original: Any, trainer: Any, path: str, reset_optimizer: bool = False, *args: Any, **kwargs: Any
) -> Any:
    """The rows must be in order before they are sent to other ranks, or copied to fp32."""
    token = _training.set((trainer.task, not reset_optimizer))
    try:
        return original(trainer, path, reset_optimizer, *args, **kwargs)
    finally:
        _training.reset(token)


@around(checkpoint_utils, "load_checkpoint_to_cpu")
def fit_to_training(original: Any, path: str, *args: Any, **kwargs: Any) -> Any:
    state = original(path, *args, **kwargs)
    if training := _training.get():
        task, resumes = training
        orders = dictionaries.orders_for(state, PathManager.get_local_path(path), task)
        if orders and resumes:
            raise UsageError(
                f"{path} was trained with these symbols in another order, so its optimiser does "
                "not fit; start from it with --finetune-from-model and a new --save-dir"
            )
        averages = map(state["extra_state"].get, ("ema", "ema_fp32_params"))
        for weights in filter(None, [state["model"], *averages]):
            dictionaries.rearrange(weights, orders)
    return state


@around(checkpoint_utils, "load_model_ensemble_and_task")
def fit_to_decoding(original: Any, *args: Any, **kwargs: Any) -> Any:
    given = inspect.signature(original).bind(*args, **kwargs).arguments
    try:
        models, cfg, task = original(*args, **kwargs)
    except RuntimeError as error:
        if "size mismatch" in str(error) and "embed_tokens" in str(error):
            raise UsageError(
                f"{given['filenames'][0]} does not go with these dictionaries: their vocabularies "
                "differ in size"
            ) from error
        raise
    for model, name in zip(models, given["filenames"], strict=True):
        path = PathManager.get_local_path(name.replace(".pt", f"{given.get('suffix', '')}.pt"))
        if given.get("state") is None and PathManager.isfile(path):
            orders = dictionaries.orders_for(checkpoints.without_weights(path), path, task)
            if orders:
                dictionaries.rearrange(weights := model.state_dict(), orders)
                model.load_state_dict(weights)
    return models, cfg, task

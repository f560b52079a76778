"""Checkpoints that load on a current torch, and only into the model that they are of."""

import argparse
import collections
from typing import Any

import numpy as np
import omegaconf
import torch
from fairseq import checkpoint_utils
from fairseq.distributed import utils as distributed_utils
from fairseq.file_io import PathManager
from fairseq.logging import meters
from fairseq.trainer import Trainer

from fairseq_caps.models import checkpoints, flags, pruning
from fairseq_caps.models.caps_transformer import CapsTransformerModel
from fairseq_caps.models.fast_task import FastTranslationTask
from fairseq_caps.models.patches.fused_encoder import make_room_for_copies
from fairseq_caps.models.patches.patching import around


@around(Trainer, "load_checkpoint")
def check_before_resuming(
    original: Any,
    trainer: Any,
    filename: str,
    reset_optimizer: bool = False,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """On resuming and fine-tuning, fairseq ignores the stored model settings.

    Another routing, iteration count or temperature would load without a word, because the shapes
    agree.
    """
    if PathManager.isfile(filename):
        path = PathManager.get_local_path(filename)
        _keep_stored_defaults(trainer, path, resumes=not reset_optimizer)
        checkpoints.check_resume(path, trainer.cfg.model, keeps_optimizer=not reset_optimizer)
        if not reset_optimizer:
            make_room_for_copies(trainer.get_model(), checkpoints.without_weights(path)["model"])
    return original(trainer, filename, reset_optimizer, *args, **kwargs)


def _keep_stored_defaults(trainer: Any, path: str, *, resumes: bool) -> None:
    """What the command leaves open stays as it was, under another release or processor too."""
    model, stored_model = trainer.get_model(), checkpoints.stored_model_args(path)
    if isinstance(model, CapsTransformerModel) and flags.has_former_temperature(stored_model):
        model.take_former_temperature(trainer.cfg.model)
    if resumes and isinstance(trainer.task, FastTranslationTask):
        stored = (checkpoints.without_weights(path).get("cfg") or {}).get("task") or {}
        if trainer.task.cfg.cpu_precision == "auto":
            trainer.task.cfg.cpu_precision = stored.get("cpu_precision", "auto")


@around(Trainer, "state_dict")
def store_cpu_precision(original: Any, trainer: Any) -> Any:
    """The task settles `auto` in a copy of the settings, which fairseq does not store."""
    state = original(trainer)
    if isinstance(trainer.task, FastTranslationTask):
        state["cfg"]["task"]["cpu_precision"] = str(trainer.task.cfg.cpu_precision)
    return state


@around(Trainer, "load_checkpoint")
def keep_beat_of_moving_average(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
    """fairseq does not store how many updates have passed since the EMA's last."""
    state = original(trainer, *args, **kwargs)
    if state is not None and trainer.cfg.ema.store_ema:
        every = max(1, trainer.cfg.ema.ema_update_freq)
        trainer.ema.update_freq_counter = trainer.get_num_updates() % every
    return state


@around(checkpoint_utils, "load_checkpoint_to_cpu")
def name_unreadable_checkpoints(original: Any, path: str, *args: Any, **kwargs: Any) -> Any:
    """torch loads damaged bytes without a word, and its error for a short file names no file."""
    checkpoints.verify(path)
    with checkpoints.explain_failure(path):
        return original(path, *args, **kwargs)


@around(checkpoint_utils, "load_checkpoint_to_cpu")
def prune_mergers_with_their_layers(
    original: Any, path: str, arg_overrides: Any = None, *args: Any, **kwargs: Any
) -> Any:
    """A position counts layers, so after pruning it would name another layer."""
    state = original(path, arg_overrides, *args, **kwargs)
    if arg_overrides and pruning.is_asked(argparse.Namespace(**arg_overrides)):
        stored = checkpoints.stored_model_args(PathManager.get_local_path(path))
        if hasattr(stored, "encoder_layers") and not pruning.is_asked(stored):
            pruning.follow(state.get("args") or state["cfg"].model, stored, arg_overrides)
    return state


def allow_checkpoint_classes() -> None:
    """Let checkpoints load with torch's safe loading, the default since torch 2.6, left on.

    They hold an `argparse.Namespace`, numpy values after `--eval-bleu`, and fairseq's meters if
    they are from before 2020. When several ranks resume, rank 0 also sends the others omegaconf
    nodes and tensor placeholders. All of these are containers for data.
    """
    numbers = (np.bool_, np.int32, np.int64, np.float32, np.float64)
    old_meters = (meters.AverageMeter, meters.StopwatchMeter, meters.TimeMeter)
    classes: list[Any] = [argparse.Namespace, np.ndarray, np.dtype, *old_meters]
    classes += [type(np.dtype(number)) for number in numbers]
    classes += [omegaconf.DictConfig, omegaconf.ListConfig, omegaconf.nodes.AnyNode]
    classes += [omegaconf.base.ContainerMetadata, omegaconf.base.Metadata]
    classes += [distributed_utils._TensorPlaceholder, collections.defaultdict, dict, list, int]
    # Each is listed with its name. torch has one list for the process, and a bare class leaves it
    # when another library's `safe_globals` block ends, as one does when transformers resumes.
    allowed: list[Any] = [(cls, f"{cls.__module__}.{cls.__qualname__}") for cls in classes]
    allowed += [(meter, f"fairseq.meters.{meter.__name__}") for meter in old_meters]
    allowed += [(Any, "typing.Any")]
    # numpy 1 and numpy 2 pickle the same functions under different names.
    rebuilders: list[Any] = [np.zeros(1).__reduce__()[0], np.float64(0).__reduce__()[0]]
    for core in ("core", "_core"):
        allowed += [(fn, f"numpy.{core}.multiarray.{fn.__name__}") for fn in rebuilders]
    torch.serialization.add_safe_globals(allowed)


allow_checkpoint_classes()

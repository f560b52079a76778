"""A training's checkpoints: what they hold, when they are written, and resuming from them."""

from types import SimpleNamespace
from typing import Any

from fairseq import checkpoint_utils
from fairseq.file_io import PathManager
from fairseq.models.ema import EMA
from fairseq.trainer import Trainer

from fairseq_caps.models import checkpoints, dictionaries, flags
from fairseq_caps.models.caps_transformer import CapsTransformerModel
from fairseq_caps.models.fast_task import FastTranslationTask
from fairseq_caps.models.patches.batches import rebatch_rest_of_epoch
from fairseq_caps.models.patches.layers import make_room_for_copies
from fairseq_caps.models.patches.loading import loading_for_training
from fairseq_caps.models.patches.patching import around


@around(Trainer, "state_dict")
def store_dictionaries_and_precision(original: Any, trainer: Any) -> Any:
    state = {**original(trainer), dictionaries.KEY: dictionaries.of_task(trainer.task)}
    if isinstance(trainer.task, FastTranslationTask):
        # The task resolves `auto` in its own copy of the settings, which fairseq does not store.
        state["cfg"]["task"]["cpu_precision"] = str(trainer.task.cfg.cpu_precision)
    return state


@around(Trainer, "load_checkpoint")
def resume_faithfully(
    original: Any, trainer: Any, name: str, reset_optimizer: bool = False, *args: Any, **kwargs: Any
) -> Any:
    """Check the checkpoint against the command's flags, and restore what fairseq would lose.

    On resuming and fine-tuning, fairseq ignores the stored model settings. Another routing,
    iteration count or temperature would load silently, because the shapes agree.
    """
    if not PathManager.isfile(name):
        return original(trainer, name, reset_optimizer, *args, **kwargs)
    path, resumes = PathManager.get_local_path(name), not reset_optimizer
    stored = checkpoints.without_weights(path)
    stored_args, stored_cfg = checkpoints.model_args(stored, path), stored.get("cfg") or {}
    model, task = trainer.get_model(), trainer.task

    # What the command leaves to a default stays as it was, under another release or processor too.
    if isinstance(model, CapsTransformerModel) and flags.has_former_temperature(stored_args):
        model.take_former_temperature(trainer.cfg.model)
    if resumes and isinstance(task, FastTranslationTask) and task.cfg.cpu_precision == "auto":
        task.cfg.cpu_precision = (stored_cfg.get("task") or {}).get("cpu_precision", "auto")
    checkpoints.check_resume(path, stored_args, trainer.cfg.model, keeps_optimizer=resumes)
    if resumes:
        make_room_for_copies(model, stored["model"])

    with loading_for_training(task, resumes, trainer.cfg.ema.store_ema):
        extra_state = original(trainer, name, reset_optimizer, *args, **kwargs)

    if extra_state is not None and trainer.cfg.ema.store_ema:
        # fairseq does not store how many updates have passed since the EMA's last.
        interval = max(1, trainer.cfg.ema.ema_update_freq)
        trainer.ema.update_freq_counter = trainer.get_num_updates() % interval
    if extra_state is not None and resumes and not trainer.cfg.checkpoint.reset_dataloader:
        rebatch_rest_of_epoch(trainer, extra_state["train_iterator"], stored_cfg)
    return extra_state


@around(EMA, "restore")
def keep_final_layer_norms(original: Any, ema: Any, weights: Any, *args: Any, **kwargs: Any) -> Any:
    """Add the versions that fairseq leaves out of each step of the EMA.

    Without them a pre-norm model takes the weights for those of 2018, and drops its last norms.
    """
    buffers = ema.model.named_buffers()
    versions = {name: buffer for name, buffer in buffers if name.endswith(".version")}
    return original(ema, {**versions, **weights}, *args, **kwargs)


@around(checkpoint_utils, "save_checkpoint")
def save_by_update_at_epoch_end(
    original: Any, cfg: Any, trainer: Any, epoch_itr: Any, val_loss: Any
) -> Any:
    """Write the save by update that fairseq omits at an epoch's end, and averaging would miss."""
    interval = cfg.save_interval_updates
    if interval > 0 and trainer.get_num_updates() % interval == 0 and epoch_itr.end_of_epoch():
        # Only the file's name follows from `end_of_epoch`; the stored place is the true one.
        unfinished = SimpleNamespace(
            epoch=epoch_itr.epoch, state_dict=epoch_itr.state_dict, end_of_epoch=lambda: False
        )
        saved = original(cfg, trainer, unfinished, val_loss)
        if cfg.no_epoch_checkpoints:
            return saved
    return original(cfg, trainer, epoch_itr, val_loss)

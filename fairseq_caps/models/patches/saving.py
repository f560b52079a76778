"""A checkpoint at every `--save-interval-updates`, also where an epoch ends."""

from types import SimpleNamespace
from typing import Any

from fairseq import checkpoint_utils

from fairseq_caps.models.patches.patching import around


@around(checkpoint_utils, "save_checkpoint")
def save_by_update_at_epoch_end(
    original: Any, cfg: Any, trainer: Any, epoch_itr: Any, val_loss: Any
) -> Any:
    """fairseq leaves that one out, so a mean of the last checkpoints would skip it."""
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

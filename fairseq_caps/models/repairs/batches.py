"""Every sentence in a batch, and a resumed training at its place among them."""

import logging
from typing import Any

import numpy as np
from fairseq.data import data_utils
from fairseq.file_io import PathManager
from fairseq.tasks import FairseqTask
from fairseq.trainer import Trainer

from fairseq_caps.models import checkpoints
from fairseq_caps.models.repairs.patching import around

logger = logging.getLogger(__name__)


@around(data_utils, "batch_by_size")
def keep_last_batch(original: Any, indices: Any, *args: Any, **kwargs: Any) -> Any:
    """Batch every sentence.

    Since December 2022, fairseq's `batch_by_size` drops the last batch, which holds the longest
    sentences, unless its size is a multiple of `--required-batch-size-multiple` (8). It says
    nothing, in training, validation or generation. Builds without the fault pass unchanged.
    """
    if not isinstance(indices, np.ndarray):
        indices = np.fromiter(indices, dtype=np.int64)
    if len(indices) == 0:
        return []  # the faulty code would index the last of no batches
    batches = original(indices, *args, **kwargs)
    # The batches are consecutive slices of `indices`, so whatever is missing is the tail.
    dropped = indices[sum(len(batch) for batch in batches) :]
    return [*batches, dropped] if len(dropped) else batches


@around(FairseqTask, "get_batch_iterator")
def keep_batches_on_resume(
    original: Any, task: Any, dataset: Any, *args: Any, **kwargs: Any
) -> Any:
    """Give a resumed training the batches that it had.

    The pip build forms its batches once, with a seed that counts the epoch in which the process
    started. A resumed run thus gets other batches, and skips into them: the rest of that epoch
    repeats some sentences and misses others.
    """
    epoch = kwargs.get("epoch", 1)
    renewed = kwargs.get("disable_iterator_cache") or kwargs.get("update_epoch_batch_itr")
    formed_once = not renewed and task.can_reuse_epoch_itr(dataset)
    if epoch == 1 or not formed_once or dataset in task.dataset_to_epoch_iter:
        return original(task, dataset, *args, **kwargs)
    iterator = original(task, dataset, *args, **{**kwargs, "epoch": 1})
    iterator.epoch = epoch
    return iterator


@around(Trainer, "load_checkpoint")
def keep_place_in_epoch(
    original: Any,
    trainer: Any,
    filename: str,
    reset_optimizer: bool = False,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Go on equally far into the epoch, when the batches have another size.

    fairseq stores its place as a count of steps. With half the `--max-tokens` it would fall back
    half the way, and under `--max-epoch` train for longer than the baseline did.
    """
    state = original(trainer, filename, reset_optimizer, *args, **kwargs)
    if state is None or reset_optimizer or trainer.cfg.checkpoint.reset_dataloader:
        return state
    place = state["train_iterator"]
    stored = checkpoints.without_weights(PathManager.get_local_path(filename)).get("cfg")
    was, now = (_tokens_a_step(cfg) for cfg in (stored, trainer.cfg))
    if was and now and was != now and place["iterations_in_epoch"]:
        steps = trainer.cfg.optimization.update_freq[: place["epoch"]][-1]
        place["iterations_in_epoch"] = (
            round(place["iterations_in_epoch"] * was / now / steps) * steps
        )
        place["version"] = 1  # under which a place beyond the last batch means the next epoch
        logger.warning(
            "the batches are formed anew, so epoch %d repeats some sentences and misses others",
            place["epoch"],
        )
    return state


def _tokens_a_step(cfg: Any) -> int | None:
    """Over all ranks; None unless `--max-tokens` alone sets the size of a batch."""
    if not cfg or not cfg.get("dataset") or cfg["dataset"].get("batch_size"):
        return None
    most = cfg["dataset"].get("max_tokens")
    return most and most * cfg["distributed_training"]["distributed_world_size"]

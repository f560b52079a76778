"""Every sentence in a batch, and the same batches for a resumed training."""

from typing import Any

import numpy as np
from fairseq.data import data_utils
from fairseq.tasks import FairseqTask

from fairseq_caps.models.patches.patching import around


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

"""Each sentence exactly once in an epoch, also when the epoch is resumed with other batch sizes."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from fairseq.data import data_utils
from fairseq.data.iterators import EpochBatchIterator, ShardedIterator
from fairseq.tasks import FairseqTask

from fairseq_caps.models.patches.patching import around

logger = logging.getLogger(__name__)

_REST = "rest_of_epoch"  # in the iterator's state: the epoch, its sentences, each batch's size
_SIZES = ("max_tokens", "batch_size", "required_batch_size_multiple")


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


def rebatch_rest_of_epoch(trainer: Any, place: Any, stored_cfg: Any) -> None:
    """Give the epoch's remaining sentences new batches, if the batch size or ranks have changed.

    `place`, the stored iterator's state, is a count of steps, which means nothing among other
    batches. The new batches go into it, and checkpoints hold them until the epoch ends.
    """
    if not stored_cfg.get("dataset") or not place.get("iterations_in_epoch"):
        return
    sizes = {name: stored_cfg["dataset"].get(name) for name in _SIZES}
    ranks = stored_cfg["distributed_training"]["distributed_world_size"]
    if (sizes, ranks) == (_sizes_of(trainer), trainer.data_parallel_world_size):
        return
    left = _sentences_left(trainer, place, sizes, ranks)
    batches = _batches_of(trainer, place["epoch"], left)
    logger.info("epoch %d resumes with %d sentences, in new batches", place["epoch"], len(left))
    place["iterations_in_epoch"] = 0
    if batches:
        sentences = torch.from_numpy(np.concatenate(batches))
        place[_REST] = place["epoch"], sentences, torch.tensor(list(map(len, batches)))
    else:
        place["epoch"] += 1


def _sizes_of(trainer: Any) -> dict[str, Any]:
    return {name: trainer.cfg.dataset[name] for name in _SIZES}


def _sentences_left(trainer: Any, place: Any, sizes: Mapping[str, Any], ranks: int) -> list[int]:
    """Form the stored training's batches again, and list the sentences that it had not reached."""
    epoch, is_sharded = place["epoch"], trainer.task.has_sharded_data("train")
    current_sizes = _sizes_of(trainer)
    trainer.cfg.dataset.update(sizes)
    try:
        iterator = trainer.get_train_iterator(epoch, disable_iterator_cache=is_sharded)
    finally:
        trainer.cfg.dataset.update(current_sizes)
    iterator.load_state_dict({**place, "iterations_in_epoch": 0})
    left = []
    for rank in range(ranks):
        iterator.num_shards, iterator.shard_id = ranks, rank
        batches = iterator.ordered_batches(epoch, False, place.get("shuffle", True))
        left += [index for batch in batches[place["iterations_in_epoch"] :] for index in batch]
    return left


def _batches_of(trainer: Any, epoch: int, sentences: list[int]) -> list[np.ndarray]:
    """Put these sentences in batches of the current size, in a shuffled order."""
    iterator = trainer.get_train_iterator(epoch, load_dataset=False, disable_iterator_cache=True)
    by_length = np.concatenate(iterator.frozen_batches)
    chosen = by_length[np.isin(by_length, sentences)]
    batches = iterator.dataset.batch_by_size(chosen, *_sizes_of(trainer).values())
    order = np.random.default_rng(iterator.seed).permutation(len(batches))
    return [batches[index] for index in order]


@around(EpochBatchIterator, "load_state_dict")
def take_rest_of_epoch(original: Any, iterator: Any, place: Any) -> None:
    setattr(iterator, _REST, place.get(_REST))
    original(iterator, place)


@around(EpochBatchIterator, "state_dict")
def store_rest_of_epoch(original: Any, iterator: Any) -> Any:
    place = original(iterator)
    rest = getattr(iterator, _REST, None)
    return {**place, _REST: rest} if rest and rest[0] == place["epoch"] else place


@around(EpochBatchIterator, "ordered_batches")
def serve_rest_of_epoch(original: Any, iterator: Any, epoch: int, *args: Any, **kwargs: Any) -> Any:
    rest = getattr(iterator, _REST, None)
    if not rest or rest[0] != epoch:
        return original(iterator, epoch, *args, **kwargs)
    _, sentences, batch_sizes = rest
    batches = [batch.tolist() for batch in sentences.split(batch_sizes.tolist())]
    return list(ShardedIterator(batches, iterator.num_shards, iterator.shard_id, fill_value=[]))

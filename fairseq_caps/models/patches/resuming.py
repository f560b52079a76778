"""A resumed epoch has each sentence once, also when the batches have another size.

fairseq stores its place as a count of steps, which means nothing among other batches. So the
sentences that are left get batches of their own, and a checkpoint holds those until the epoch ends.
"""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from fairseq.data.iterators import EpochBatchIterator, ShardedIterator
from fairseq.file_io import PathManager
from fairseq.trainer import Trainer

from fairseq_caps.models import checkpoints
from fairseq_caps.models.patches.patching import around

logger = logging.getLogger(__name__)

_REST = "rest_of_epoch"  # in the iterator's state: the epoch, its sentences, each batch's size
_SIZES = ("max_tokens", "batch_size", "required_batch_size_multiple")


@around(Trainer, "load_checkpoint")
def keep_place_in_epoch(
    original: Any, trainer: Any, path: str, reset_optimizer: bool = False, *args: Any, **kwargs: Any
) -> Any:
    state = original(trainer, path, reset_optimizer, *args, **kwargs)
    if state is None or reset_optimizer or trainer.cfg.checkpoint.reset_dataloader:
        return state
    place = state["train_iterator"]
    stored = checkpoints.without_weights(PathManager.get_local_path(path)).get("cfg")
    if not stored or not stored.get("dataset") or not place.get("iterations_in_epoch"):
        return state
    sizes = {name: stored["dataset"].get(name) for name in _SIZES}
    ranks = stored["distributed_training"]["distributed_world_size"]
    if (sizes, ranks) != (_sizes_of(trainer), trainer.data_parallel_world_size):
        left = _sentences_left(trainer, place, sizes, ranks)
        batches = _batches_of(trainer, place["epoch"], left)
        logger.info("epoch %d goes on with %d sentences, in new batches", place["epoch"], len(left))
        place["iterations_in_epoch"] = 0
        if batches:
            sentences = torch.from_numpy(np.concatenate(batches))
            place[_REST] = place["epoch"], sentences, torch.tensor(list(map(len, batches)))
        else:
            place["epoch"] += 1
    return state


def _sizes_of(trainer: Any) -> dict[str, Any]:
    return {name: trainer.cfg.dataset[name] for name in _SIZES}


@contextmanager
def _with_sizes(trainer: Any, sizes: Mapping[str, Any]) -> Iterator[None]:
    own = _sizes_of(trainer)
    trainer.cfg.dataset.update(sizes)
    try:
        yield
    finally:
        trainer.cfg.dataset.update(own)


def _sentences_left(trainer: Any, place: Any, sizes: Mapping[str, Any], ranks: int) -> list[int]:
    """Those in the batches that the stored training had not come to."""
    epoch, is_sharded = place["epoch"], trainer.task.has_sharded_data("train")
    with _with_sizes(trainer, sizes):
        iterator = trainer.get_train_iterator(epoch, disable_iterator_cache=is_sharded)
    iterator.load_state_dict({**place, "iterations_in_epoch": 0})
    left = []
    for rank in range(ranks):
        iterator.num_shards, iterator.shard_id = ranks, rank
        batches = iterator.ordered_batches(epoch, False, place.get("shuffle", True))
        left += [index for batch in batches[place["iterations_in_epoch"] :] for index in batch]
    return left


def _batches_of(trainer: Any, epoch: int, sentences: list[int]) -> list[np.ndarray]:
    whole = trainer.get_train_iterator(epoch, load_dataset=False, disable_iterator_cache=True)
    by_length = np.concatenate(whole.frozen_batches)
    most_tokens, most_sentences, multiple = _sizes_of(trainer).values()
    chosen = by_length[np.isin(by_length, sentences)]
    batches = whole.dataset.batch_by_size(chosen, most_tokens, most_sentences, multiple)
    return [batches[at] for at in np.random.default_rng(whole.seed).permutation(len(batches))]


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
    batches = [batch.tolist() for batch in rest[1].split(rest[2].tolist())]
    return list(ShardedIterator(batches, iterator.num_shards, iterator.shard_id, fill_value=[]))

"""The changes that this package makes to fairseq's behaviour; docs/patches.md lists them.

They hold for stock architectures too, so that a baseline is run on the same terms.
"""

import argparse
import collections
import functools
import re
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import omegaconf
import torch
from fairseq import checkpoint_utils, options
from fairseq.data import data_utils
from fairseq.distributed import utils as distributed_utils
from fairseq.file_io import PathManager
from fairseq.logging import meters
from fairseq.tasks import FairseqTask
from fairseq.trainer import Trainer
from torch.multiprocessing import ProcessRaisedException

from fairseq_caps.errors import UsageError
from fairseq_caps.models import checkpoints, training


def _around(owner: object, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replace a function by the decorated one, which gets the original as its first argument."""

    def replace(repair: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def repaired(*args: Any, **kwargs: Any) -> Any:
            return repair(original, *args, **kwargs)

        setattr(owner, name, repaired)

    return replace


@_around(data_utils, "batch_by_size")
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


@_around(FairseqTask, "get_batch_iterator")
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


@_around(Trainer, "load_checkpoint")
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
        checkpoints.check_resume(path, trainer.cfg.model, keeps_optimizer=not reset_optimizer)
    return original(trainer, filename, reset_optimizer, *args, **kwargs)


@_around(Trainer, "__init__")
def add_auxiliary_loss(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> None:
    """fairseq gives a model no way to add a loss of its own to any criterion's."""
    original(trainer, *args, **kwargs)
    auxiliary = getattr(trainer.get_model(), "_auxiliary_loss", None)
    if isinstance(auxiliary, training.AuxiliaryLoss):
        auxiliary.join(trainer.get_criterion())


@_around(checkpoint_utils, "load_checkpoint_to_cpu")
def name_unreadable_checkpoints(original: Any, path: str, *args: Any, **kwargs: Any) -> Any:
    """A kill can truncate a checkpoint, and torch's error for it names neither file nor cause."""
    with checkpoints.explain_failure(path):
        return original(path, *args, **kwargs)


@_around(options, "parse_args_and_arch")
def default_validation_task(original: Any, parser: Any, *args: Any, **kwargs: Any) -> Any:
    """Let `fairseq-validate` run without `--task`, where it would stop with a `KeyError`."""
    if parser.get_default("valid_subset") and str(parser.get_default("task")) == "None":
        parser.set_defaults(task="translation")
    return original(parser, *args, **kwargs)


@_around(distributed_utils, "call_main")
def pass_on_usage_errors(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Keep our errors to one line on several GPUs, where torch hands on only a traceback's text."""
    try:
        return original(*args, **kwargs)
    except ProcessRaisedException as error:
        if ours := re.search(r"^fairseq_caps\.[\w.]+Error: (.*)\s*\Z", str(error), re.MULTILINE):
            raise UsageError(ours[1]) from None
        raise


@_around(sys, "excepthook")
def end_with_one_line(original: Any, kind: type, error: BaseException, traceback: Any) -> None:
    """fairseq's commands catch nothing, so bad input would end them with a traceback."""
    if isinstance(error, UsageError) and "fairseq_cli" in sys.modules:
        print(f"error: {error}", file=sys.stderr)
    else:
        original(kind, error, traceback)


def allow_checkpoint_classes() -> None:
    """Let checkpoints load with torch's safe loading, the default since torch 2.6, left on.

    They hold an `argparse.Namespace`, numpy values after `--eval-bleu`, and fairseq's meters if
    they are from before 2020. When several ranks resume, rank 0 also sends the others omegaconf
    nodes and tensor placeholders. All of these are containers for data.
    """
    numbers = (np.bool_, np.int32, np.int64, np.float32, np.float64)
    rebuilders: list[Any] = [np.zeros(1).__reduce__()[0], np.float64(0).__reduce__()[0]]
    allowed: list[Any] = [argparse.Namespace, np.ndarray, np.dtype]
    allowed += [type(np.dtype(number)) for number in numbers]
    # numpy 1 and numpy 2 pickle the same functions under different names.
    for core in ("core", "_core"):
        allowed += [(fn, f"numpy.{core}.multiarray.{fn.__name__}") for fn in rebuilders]
    allowed += [omegaconf.DictConfig, omegaconf.ListConfig, omegaconf.nodes.AnyNode]
    allowed += [omegaconf.base.ContainerMetadata, omegaconf.base.Metadata]
    allowed += [distributed_utils._TensorPlaceholder]
    allowed += [collections.defaultdict, dict, list, int, (Any, "typing.Any")]
    for meter in (meters.AverageMeter, meters.StopwatchMeter, meters.TimeMeter):
        allowed += [meter, (meter, f"fairseq.meters.{meter.__name__}")]
    torch.serialization.add_safe_globals(allowed)


allow_checkpoint_classes()

"""Every change that this package makes to fairseq's behaviour, each with its reason.

They hold for stock architectures too, so that a baseline is run on the same terms.
Imports are local because `import fairseq_caps` loads this module and must stay cheap.
"""

import functools
import importlib
import os
import sys
from collections.abc import Callable
from typing import Any

from fairseq_caps.errors import UsageError


class UserDirPath(list[str]):
    """The package's `__path__`, which makes `--user-dir` work after `import fairseq_caps`.

    For a package that is already imported, fairseq only asks `user_dir in __path__`. On a yes it
    skips `models/`, so neither the architectures nor these repairs would load. And it compares
    strings, so a symbolic link, or its own `fairseq/../fairseq_caps`, is "not globally unique".
    """

    def __contains__(self, folder: object) -> bool:
        if not isinstance(folder, str):
            return False
        found = any(os.path.realpath(folder) == os.path.realpath(own) for own in self)
        if found and "fairseq" in sys.modules:
            importlib.import_module("fairseq_caps.models")
        return found


def import_fairseq_quietly() -> None:
    """Keep fairseq's import from setting the whole program's logging to DEBUG.

    It calls `logging.basicConfig`, which does nothing while the root logger has a handler.
    """
    import logging

    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        importlib.import_module("fairseq")
    finally:
        logging.root.removeHandler(handler)


def keep_last_batch() -> None:
    """Batch every sentence.

    Since December 2022, fairseq's `batch_by_size` drops the last batch, which holds the longest
    sentences, unless its size is a multiple of `--required-batch-size-multiple` (8). It says
    nothing, in training, validation or generation. Builds without the fault pass unchanged.
    """
    import numpy as np
    from fairseq.data import data_utils

    original = data_utils.batch_by_size

    @functools.wraps(original)
    def batch_by_size(indices: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(indices, np.ndarray):
            indices = np.fromiter(indices, dtype=np.int64)
        if len(indices) == 0:
            return []  # the faulty code would index the last of no batches
        batches = original(indices, *args, **kwargs)
        # The batches are consecutive slices of `indices`, so whatever is missing is the tail.
        dropped = indices[sum(len(batch) for batch in batches) :]
        return [*batches, dropped] if len(dropped) else batches

    data_utils.batch_by_size = batch_by_size


def keep_batches_on_resume() -> None:
    """Give a resumed training the batches that it had.

    The pip build forms its batches once, with a seed that counts the epoch in which the process
    started. A resumed run thus gets other batches, and skips into them: the rest of that epoch
    repeats some sentences and misses others.
    """
    from fairseq.tasks import FairseqTask

    original = FairseqTask.get_batch_iterator

    @functools.wraps(original)
    def get_batch_iterator(task: Any, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        epoch = kwargs.get("epoch", 1)
        renewed = kwargs.get("disable_iterator_cache") or kwargs.get("update_epoch_batch_itr")
        formed_once = not renewed and task.can_reuse_epoch_itr(dataset)
        if epoch == 1 or not formed_once or dataset in task.dataset_to_epoch_iter:
            return original(task, dataset, *args, **kwargs)
        iterator = original(task, dataset, *args, **{**kwargs, "epoch": 1})
        iterator.epoch = epoch
        return iterator

    FairseqTask.get_batch_iterator = get_batch_iterator


def allow_checkpoint_classes() -> None:
    """Let checkpoints load with torch's safe loading, the default since torch 2.6, left on.

    They hold an `argparse.Namespace`, numpy values after `--eval-bleu`, and fairseq's meters if
    they are from before 2020. When several ranks resume, rank 0 also sends the others omegaconf
    nodes and tensor placeholders. All of these are containers for data.
    """
    import argparse
    import collections

    import numpy as np
    import omegaconf
    import torch
    from fairseq.distributed.utils import _TensorPlaceholder
    from fairseq.logging import meters

    numbers = (np.bool_, np.int32, np.int64, np.float32, np.float64)
    rebuilders: list[Any] = [np.zeros(1).__reduce__()[0], np.float64(0).__reduce__()[0]]
    allowed: list[Any] = [argparse.Namespace, np.ndarray, np.dtype]
    allowed += [type(np.dtype(number)) for number in numbers]
    # numpy 1 and numpy 2 pickle the same functions under different names.
    for core in ("core", "_core"):
        allowed += [(fn, f"numpy.{core}.multiarray.{fn.__name__}") for fn in rebuilders]
    allowed += [omegaconf.DictConfig, omegaconf.ListConfig, omegaconf.nodes.AnyNode]
    allowed += [omegaconf.base.ContainerMetadata, omegaconf.base.Metadata, _TensorPlaceholder]
    allowed += [collections.defaultdict, dict, list, int, (Any, "typing.Any")]
    for meter in (meters.AverageMeter, meters.StopwatchMeter, meters.TimeMeter):
        allowed += [meter, (meter, f"fairseq.meters.{meter.__name__}")]
    torch.serialization.add_safe_globals(allowed)


def check_before_resuming(check: Callable[[str, Any, bool], None]) -> None:
    """Call `check(path, model_args, keeps_optimizer)` before training starts from a checkpoint.

    On resuming and fine-tuning, fairseq ignores the stored model settings. Another routing,
    iteration count or temperature would load without a word, because the shapes agree.
    """
    from fairseq.file_io import PathManager
    from fairseq.trainer import Trainer

    original = Trainer.load_checkpoint

    @functools.wraps(original)
    def load_checkpoint(
        self: Any, filename: str, reset_optimizer: bool = False, *args: Any, **kwargs: Any
    ) -> Any:
        if PathManager.isfile(filename):
            check(PathManager.get_local_path(filename), self.cfg.model, not reset_optimizer)
        return original(self, filename, reset_optimizer, *args, **kwargs)

    Trainer.load_checkpoint = load_checkpoint


def name_unreadable_checkpoints(explain: Callable[[str], Any]) -> None:
    """Load checkpoints inside the context `explain(path)`.

    A kill can truncate `checkpoint_last.pt`, and torch's error for it names neither file nor cause.
    """
    from fairseq import checkpoint_utils

    original = checkpoint_utils.load_checkpoint_to_cpu

    @functools.wraps(original)
    def load_checkpoint_to_cpu(path: str, *args: Any, **kwargs: Any) -> Any:
        with explain(path):
            return original(path, *args, **kwargs)

    checkpoint_utils.load_checkpoint_to_cpu = load_checkpoint_to_cpu


def default_validation_task() -> None:
    """Let `fairseq-validate` run without `--task`, where it would stop with a `KeyError`."""
    from fairseq import options

    original = options.parse_args_and_arch

    @functools.wraps(original)
    def parse_args_and_arch(parser: Any, *args: Any, **kwargs: Any) -> Any:
        if parser.get_default("valid_subset") and str(parser.get_default("task")) == "None":
            parser.set_defaults(task="translation")
        return original(parser, *args, **kwargs)

    options.parse_args_and_arch = parse_args_and_arch


def pass_on_usage_errors() -> None:
    """Keep our errors to one line on several GPUs, where torch wraps a worker's in tracebacks."""
    from fairseq.distributed import utils
    from torch.multiprocessing import ProcessRaisedException

    original = utils.call_main

    @functools.wraps(original)
    def call_main(*args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except ProcessRaisedException as error:
            _, ours, message = str(error).rpartition(f"{UsageError.__module__}.UsageError: ")
            if ours:
                raise UsageError(message.strip()) from None
            raise

    utils.call_main = call_main

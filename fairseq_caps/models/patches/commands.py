"""What fairseq's commands lack: a default task, a model's own loss, and errors of one line."""

import functools
import re
import sys
from typing import Any

from fairseq import options
from fairseq.distributed import utils as distributed_utils
from fairseq.trainer import Trainer
from torch.multiprocessing import ProcessRaisedException

from fairseq_caps.errors import UsageError
from fairseq_caps.models import training
from fairseq_caps.models.patches.patching import around


@around(options, "parse_args_and_arch")
def default_validation_task(original: Any, parser: Any, *args: Any, **kwargs: Any) -> Any:
    """Let `fairseq-validate` run without `--task`, where it would stop with a `KeyError`."""
    if parser.get_default("valid_subset") and str(parser.get_default("task")) == "None":
        parser.set_defaults(task="translation")
    return original(parser, *args, **kwargs)


@around(Trainer, "__init__")
def add_auxiliary_loss(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> None:
    """Add the model's auxiliary loss to the criterion's, for which fairseq has no hook."""
    original(trainer, *args, **kwargs)
    auxiliary = getattr(trainer.get_model(), "_auxiliary_loss", None)
    if isinstance(auxiliary, training.AuxiliaryLoss):
        auxiliary.add_to(trainer.get_criterion())


@around(distributed_utils, "call_main")
def start_ranks(original: Any, cfg: Any, main: Any, **kwargs: Any) -> Any:
    """Load the plugin in each rank, and recover our one-line errors from a rank's traceback."""
    try:
        return original(cfg, functools.partial(_with_plugin, main), **kwargs)
    except ProcessRaisedException as error:
        if match := re.search(r"^fairseq_caps\.[\w.]+Error: (.*)\s*\Z", str(error), re.MULTILINE):
            raise UsageError(match[1]) from None
        raise


def _with_plugin(main: Any, *args: Any, **kwargs: Any) -> Any:
    """Call `main`. To unpickle this function, a new process must import the plugin."""
    return main(*args, **kwargs)


@around(sys, "excepthook")
def end_with_one_line(original: Any, kind: type, error: BaseException, traceback: Any) -> None:
    """Print bad input as one line. fairseq's commands catch nothing, and show a traceback."""
    if isinstance(error, UsageError) and "fairseq_cli" in sys.modules:
        print(f"error: {error}", file=sys.stderr)
    else:
        original(kind, error, traceback)

"""Find a wrong flag now, and not when its system's turn comes in two days."""

import contextlib
import io
from argparse import ArgumentParser, Namespace

import fairseq_caps.models  # noqa: F401 (before fairseq, whose import it quietens)

# isort: split
import torch
from fairseq import options

from fairseq_caps.errors import UsageError
from fairseq_caps.experiment import commands
from fairseq_caps.experiment.plan import Plan
from fairseq_caps.scoring.protocols import Protocol


def check(plan: Plan) -> None:
    setup, slot = plan.setup, plan.slots[0]
    for training in {one.system: one for one in plan.trainings}.values():
        if "--arch" not in setup.flags_of(training.system):
            raise UsageError("[train] flags needs --arch, such as caps_transformer_base")
        argv = commands.train(setup, training, slot, "127.0.0.1:1").argv
        parse(options.get_training_parser(), argv[1:], f"the flags of {training.system}")
    argv = commands.generate(setup, plan.trainings[0], "test", slot).argv
    parse(options.get_generation_parser(), argv[1:], "[decode] flags")
    recipe = setup.recipe
    try:
        Protocol(recipe.protocol, recipe.lowercase, recipe.tokenize, None, recipe.ref_length)
    except UsageError as error:
        raise UsageError(f"[score] {str(error).removeprefix('--')}") from None


def check_cuda(plan: Plan) -> None:
    """torch counts GPUs even where it cannot use them."""
    if plan.slots[0].gpus and not torch.cuda.is_available():
        raise UsageError(
            "torch sees GPUs but cannot start CUDA, as when the driver is too old for it; "
            "mend that, or use --gpus 0"
        )


def parse(parser: ArgumentParser, argv: list[str], where: str) -> Namespace:
    """Parse as fairseq does, but with an error of one line in place of its usage page."""
    printed = io.StringIO()
    try:
        with contextlib.redirect_stderr(printed), contextlib.redirect_stdout(printed):
            return options.parse_args_and_arch(parser, argv)
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from None
    except SystemExit:
        cause = printed.getvalue().rpartition("error: ")[2].strip().partition("\n")[0]
        raise UsageError(f"{where}: {cause[:300]}") from None
    except Exception as error:  # fairseq evaluates some values as Python
        value = getattr(error, "text", None) or error
        raise UsageError(f"{where}: fairseq cannot read {str(value).strip()}") from None

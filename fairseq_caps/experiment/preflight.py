"""Find a wrong flag now, and not when its system's turn comes in two days."""

from argparse import Namespace

import fairseq_caps.models  # noqa: F401 (before fairseq, whose import it quietens)

# isort: split
import torch
from fairseq import options

from fairseq_caps.errors import UsageError
from fairseq_caps.experiment import commands, flags
from fairseq_caps.experiment.folder import Setup, Training
from fairseq_caps.experiment.plan import Plan
from fairseq_caps.models.flags import read_layout
from fairseq_caps.models.parsing import parse
from fairseq_caps.scoring.protocols import Protocol

# With some of these changed, the baseline's weights would still load, and compute something else.
_SHAPE = [
    *("activation_fn", "no_scale_embedding", "no_token_positional_embeddings"),
    *("share_all_embeddings", "share_decoder_input_output_embed", "cross_self_attention"),
    *(
        f"{stack}_{name}"
        for stack in ("encoder", "decoder")
        for name in ("layers", "embed_dim", "ffn_embed_dim", "attention_heads", "normalize_before")
    ),
]


def check(plan: Plan) -> None:
    setup, slot = plan.setup, plan.slots[0]
    for training in {(t.system, t.is_start): t for t in (*plan.starts, *plan.trainings)}.values():
        if "--arch" not in setup.flags_of(training.system):
            raise UsageError("[train] flags needs --arch, such as caps_transformer_base")
        argv = commands.train(setup, training, slot, "127.0.0.1:1").argv
        args = parse(options.get_training_parser(), argv[1:], f"the flags of {training.system}")
        if setup.recipe.graft_flags is not None:
            _check_graft(setup, training, args)
    argv = commands.generate(setup, plan.trainings[0], "test", slot).argv
    parse(options.get_generation_parser(), argv[1:], "[decode] flags")
    recipe = setup.recipe
    try:
        Protocol(recipe.protocol, recipe.lowercase, recipe.tokenize, None, recipe.ref_length)
    except UsageError as error:
        raise UsageError(f"[score] {str(error).removeprefix('--')}") from None


def _check_graft(setup: Setup, training: Training, args: Namespace) -> None:
    has_blocks = hasattr(args, "caps_format_version") and bool(read_layout(args))
    if training.system == setup.recipe.baseline and has_blocks:
        raise UsageError(
            f"[graft] needs a stock baseline; give {training.system} --caps-positions none"
        )
    if training.system != setup.recipe.baseline and not has_blocks:
        raise UsageError(f"[graft]: {training.system} has no capsule block to graft")
    if training.is_start:
        return
    start = setup.flags_of(setup.recipe.baseline, start=True)
    before = parse(options.get_training_parser(), ["data", *flags.words(start)], "[train] flags")
    for name in _SHAPE:
        if getattr(before, name, None) != getattr(args, name, None):
            raise UsageError(
                f"[graft]: {training.system} would change --{name.replace('_', '-')}, which the "
                "trained baseline has fixed"
            )
    given = {**(setup.recipe.graft_flags or {}), **setup.recipe.systems[training.system]}
    if "--finetune-from-model" in given or args.continue_once:
        raise UsageError(f"[graft]: {training.system} cannot start from another checkpoint")


def check_cuda(plan: Plan) -> None:
    """torch counts GPUs even where it cannot use them."""
    if plan.slots[0].gpus and not torch.cuda.is_available():
        raise UsageError(
            "torch sees GPUs but cannot start CUDA, as when the driver is too old for it; "
            "mend that, or use --gpus 0"
        )

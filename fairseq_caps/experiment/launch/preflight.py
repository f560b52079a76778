"""Find a wrong flag now, and not when its system's turn comes in two days."""

import sys
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

import fairseq_caps.models  # noqa: F401 (before fairseq, whose import it quietens)

# isort: split
import torch
from fairseq import options

from fairseq_caps.display.progress import say
from fairseq_caps.errors import OptionError, UsageError
from fairseq_caps.experiment.launch import commands
from fairseq_caps.experiment.launch.hardware import Slot
from fairseq_caps.experiment.spec import flags, mergers
from fairseq_caps.experiment.spec.recipe import Graft
from fairseq_caps.experiment.store.plugins import option_flags
from fairseq_caps.experiment.store.run import Run
from fairseq_caps.experiment.store.training import Training
from fairseq_caps.models.flags import read_layout, unused_flags
from fairseq_caps.models.parsing import parse
from fairseq_caps.models.plugins import import_plugins
from fairseq_caps.routing.registry import built_in_mergers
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


def check(run: Run, slot: Slot, plugins: Iterable[Path]) -> None:
    """It imports the plugins, which grafting and averaging need too."""
    for plugin in plugins:
        _import_alone(plugin)
    for training in {(t.system, t.is_start): t for t in run.starts_and_trainings}.values():
        if "--arch" not in training.flags:
            raise UsageError("[train] flags needs --arch, such as caps_transformer_base")
        argv = commands.train(training, slot).argv
        args = parse(options.get_training_parser(), argv[1:], f"the flags of {training.system}")
        if hasattr(args, "caps_routing") and not training.is_start:
            _check_flags_are_used(training, args)
        if run.recipe.graft:
            _check_graft(training, run.recipe.graft, args)
    argv = commands.generate(run.trainings[0], "test", slot, run.recipe.decode.flags).argv
    parse(options.get_generation_parser(), argv[1:], "[decode] flags")
    score = run.recipe.score
    try:
        Protocol(score.protocol, score.lowercase, score.tokenize, None, score.ref_length)
    except OptionError as error:
        key = error.option.removeprefix("--").replace("-", "_")
        raise error.renamed(f"[score] {key}") from None


def _import_alone(plugin: Path) -> None:
    """A file beside it would be neither copied nor held to a checksum."""
    before = set(sys.modules)
    import_plugins([plugin])
    for name in sorted(sys.modules.keys() - before):
        if str(plugin.parent / f"{name}.py") == getattr(sys.modules[name], "__file__", None):
            raise UsageError(
                f"the plugin {plugin} imports {name}.py, which a run would not keep; put both in "
                "one folder with an __init__.py, and name that"
            )


def _check_flags_are_used(training: Training, args: Namespace) -> None:
    """A plugin's option without its --caps-routing would train the default under its name."""
    own = training.setup.recipe.systems[training.system].flags
    for flag in filter(own.__contains__, unused_flags(args)):
        message = f"{training.system}: {flag} has no effect with --caps-routing {args.caps_routing}"
        if flag not in option_flags(built_in_mergers().values()):
            raise UsageError(message)
        say(f"warning: {message}")


def _check_graft(training: Training, graft: Graft, args: Namespace) -> None:
    recipe, system = training.setup.recipe, training.system
    layout = read_layout(args)
    if system == recipe.baseline and layout:
        stock = flags.text(mergers.STOCK)
        raise UsageError(f"[graft] needs a stock baseline; give {system} {stock}")
    if system != recipe.baseline and not layout:
        raise UsageError(f"[graft]: {system} has no capsule block to graft")
    if not all(spec.kind.starts_as_stock for spec in layout.values()):
        raise UsageError(f"[graft]: {args.caps_routing} does not start as the stock model")
    if not training.start:
        return
    start = flags.words(training.start.flags)
    before = parse(options.get_training_parser(), ["data", *start], "[train] flags")
    for name in _SHAPE:
        if getattr(before, name, None) != getattr(args, name, None):
            raise UsageError(
                f"[graft]: {system} would change --{name.replace('_', '-')}, which the "
                "trained baseline has fixed"
            )
    given = {**graft.flags, **recipe.systems[system].flags}
    if "--finetune-from-model" in given or args.continue_once:
        raise UsageError(f"[graft]: {system} cannot start from another checkpoint")


def check_cuda(slot: Slot) -> None:
    """torch counts GPUs even where it cannot use them."""
    if slot.gpus and not torch.cuda.is_available():
        raise UsageError(
            "torch sees GPUs but cannot start CUDA, as when the driver is too old for it; "
            "repair that, or use --gpus 0"
        )

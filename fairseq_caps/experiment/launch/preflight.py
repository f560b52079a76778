"""Find a wrong flag now, and not when its system's turn comes in two days."""

import functools
import sys
from argparse import Namespace
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

import fairseq_caps.models  # noqa: F401 (before fairseq, whose import it quietens)

# isort: split
import torch
from fairseq import optim, options
from fairseq.data import Dictionary
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.optim import lr_scheduler
from fairseq.tasks.translation import TranslationTask

from fairseq_caps.display.progress import say
from fairseq_caps.errors import OptionError, UsageError
from fairseq_caps.experiment.launch import commands
from fairseq_caps.experiment.launch.hardware import Slot
from fairseq_caps.experiment.spec import flags, mergers, weights
from fairseq_caps.experiment.spec.recipe import Graft, Score
from fairseq_caps.experiment.store.plugins import option_flags
from fairseq_caps.experiment.store.run import RECORD, Run
from fairseq_caps.experiment.store.training import Training
from fairseq_caps.models.flags import read_layout, unused_flags
from fairseq_caps.models.parsing import check_search, parse, quietly, read_overrides
from fairseq_caps.models.plugins import import_plugins
from fairseq_caps.routing.registry import built_in_mergers
from fairseq_caps.scoring import metrics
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


def check(run: Run, slot: Slot, plugins: Iterable[Path], others: Iterable[Run] = ()) -> None:
    """It imports the plugins, which grafting and averaging need too. `others` are for --reuse."""
    for plugin in plugins:
        _import_alone(plugin)
    for training in {(t.system, t.is_start): t for t in run.starts_and_trainings}.values():
        if "--arch" not in training.flags:
            raise UsageError("[train] flags needs --arch, such as caps_transformer_base")
        argv = commands.train(training, slot).argv
        args = parse(options.get_training_parser(), argv[1:], f"the flags of {training.system}")
        # Systems that differ only in their mergers are tried once.
        given = {k: v for k, v in commands.training_flags(training).items() if "--caps-" not in k}
        if not training.started and (fault := _fault_of_optimisation((*flags.words(given),))):
            raise UsageError(f"the flags of {training.system} {fault}")
        if hasattr(args, "caps_routing") and not training.is_start:
            _check_flags_are_used(training, args)
        if run.recipe.graft:
            _check_graft(training, run.recipe.graft, args)
        if args.tensorboard_logdir and not any(map(find_spec, ("tensorboard", "tensorboardX"))):
            raise UsageError(
                "--tensorboard-logdir would write nothing here; pip install tensorboardX"
            )
    _check_weights(run, others)
    check_decoding(run.trainings[0], slot, "[decode] flags")
    _check_score(run.recipe.score)


@functools.cache
@quietly()
def _fault_of_optimisation(words: tuple[str, ...]) -> str | None:
    """Make one update of one weight, since fairseq's parser takes what that would refuse."""
    args = parse(options.get_training_parser(), ["data", *words], "[train] flags")
    if not args.optimizer:
        return "need --optimizer, such as adam or muon"
    if not args.optimizer.startswith(("ada", "muon", "nag", "sgd")):  # others need a real model
        return None
    args.use_old_adam = True  # apex's would want a GPU
    cfg, weight = convert_namespace_to_omegaconf(args), torch.nn.Parameter(torch.ones(1))
    weight.grad = torch.ones(1)
    try:
        optimizer = optim.build_optimizer(cfg.optimizer, [weight])
        lr_scheduler.build_lr_scheduler(cfg.lr_scheduler, optimizer).step_update(0)
        optimizer.step()
    except (ArithmeticError, AssertionError, SyntaxError, TypeError, ValueError) as error:
        return f"do not suit its optimiser and schedule: {' '.join(str(error).split())}"
    return None


def _check_weights(run: Run, others: Iterable[Run]) -> None:
    """What is trained already with such flags cannot be rid of them, and is not left stranded."""
    stored = [*others, *([Run.open(run.root)] if (run.root / RECORD).is_file() else [])]
    old = {fault for one in stored if one.started() for fault in weights.faults(one.config)}
    for fault in weights.faults(run.config):
        if fault not in old:
            raise UsageError(fault)
    for fault in old:
        say(f"warning: {fault.partition(';')[0].replace('would have', 'has')}")
    lengths = {(t.system, flags.count(t.flags, "--max-update")) for t in run.trainings}
    for caveat in {one for s, n in lengths if n for one in weights.caveats(run.config, s, n)}:
        say(f"warning: {caveat}")


def check_decoding(training: Training, slot: Slot, where: str, *, is_trusted: bool = True) -> None:
    """As far as can be told with no model."""
    argv = commands.generate(training, "test", slot, training.config.recipe.decode.flags).argv
    args = parse(options.get_generation_parser(), argv[1:], where)
    check_search(args, where)
    if args.beam < 1 or args.nbest < 1 or (args.sampling and args.nbest != args.beam):
        raise UsageError(f"{where}: --beam and --nbest are 1 or more, and equal with --sampling")
    try:
        task = TranslationTask(args, Dictionary(), Dictionary())
        task.build_generator([], args, seq_gen_cls=lambda *_, **__: None)
    except (AssertionError, ValueError) as error:
        raise UsageError(f"{where}: {error}") from None
    if not is_trusted:
        read_overrides(args.model_overrides)


def _check_score(score: Score) -> None:
    ours = metrics.names()
    if not score.command and score.metric not in ours:
        raise UsageError(
            f"[score] metric {score.metric} needs a command that computes it; only "
            f"{', '.join(ours)} need none"
        )
    if score.command and score.metric.lower() in ours:
        raise UsageError(
            f"[score] metric: {score.metric} is built in; give the command's another name"
        )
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
    own = training.config.recipe.systems[training.system].flags
    for flag in filter(own.__contains__, unused_flags(args)):
        message = f"{training.system}: {flag} has no effect with --caps-routing {args.caps_routing}"
        if flag not in option_flags(built_in_mergers().values()):
            raise UsageError(message)
        say(f"warning: {message}")


def _check_graft(training: Training, graft: Graft, args: Namespace) -> None:
    recipe, system = training.config.recipe, training.system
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

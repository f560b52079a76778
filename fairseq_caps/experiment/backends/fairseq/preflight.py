"""Finding a wrong flag before any work starts, and not when its system's turn comes."""

import functools
from argparse import Namespace
from collections.abc import Sequence
from importlib.util import find_spec

import torch
from fairseq import optim, options, tasks
from fairseq.data import Dictionary
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.optim import lr_scheduler
from fairseq.tasks.translation import TranslationTask

from fairseq_caps.corpora import Prepared
from fairseq_caps.display.progress import say
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.backends.fairseq import commands, lengths, origin
from fairseq_caps.experiment.launch.hardware import Slot
from fairseq_caps.experiment.launch.jobs import Job
from fairseq_caps.experiment.spec import flags, mergers, weights
from fairseq_caps.experiment.spec.flags import Flags
from fairseq_caps.experiment.spec.recipe import Graft
from fairseq_caps.experiment.store.plugins import option_flags
from fairseq_caps.experiment.store.run import Run
from fairseq_caps.experiment.store.training import Training
from fairseq_caps.models.flags import read_layout, unused_flags
from fairseq_caps.models.parsing import check_search, parse, quietly, read_overrides
from fairseq_caps.routing.registry import built_in_mergers

# With some of these changed, the baseline's weights would still load, and compute something else.
_SHAPE = [
    *("activation_fn", "no_scale_embedding", "no_token_positional_embeddings"),
    *("share_all_embeddings", "share_decoder_input_output_embed", "cross_self_attention"),
    *("layernorm_embedding", "no_cross_attention", "no_decoder_final_norm", "merge_src_tgt_embed"),
    *("adaptive_input", "adaptive_softmax_cutoff", "adaptive_softmax_factor"),
    *("tie_adaptive_weights", "tie_adaptive_proj", "decoder_input_dim", "decoder_output_dim"),
    *(
        f"{stack}_{name}"
        for stack in origin.SIDES
        for name in ("layers", "embed_dim", "ffn_embed_dim", "attention_heads", "normalize_before")
    ),
    *(f"{stack}_learned_pos" for stack in origin.SIDES),
]
_PLAIN_INFERENCE = TranslationTask.build_dataset_for_inference


def check(run: Run, slot: Slot, earlier: Sequence[Run]) -> None:
    for training in {(t.system, t.is_start): t for t in run.all_trainings}.values():
        if "--arch" not in training.flags:
            raise UsageError("[train] flags needs --arch, such as caps_transformer_base")
        if run.config.architecture.get("--arch") not in (None, training.flags["--arch"]):
            raise UsageError("[graft] from: the checkpoint sets the architecture; leave out --arch")
        argv = commands.train(training, Job(slot)).argv
        args = parse(options.get_training_parser(), argv[1:], f"the flags of {training.system}")
        if not training.started:
            # Without the mergers' flags, so that systems that differ only in those are tried once.
            shared = {
                k: v for k, v in commands.training_flags(training).items() if "--caps-" not in k
            }
            if fault := _fault_of_optimisation(tuple(flags.words(shared))):
                raise UsageError(f"the flags of {training.system} {fault}")
        if hasattr(args, "caps_routing") and not training.is_start:
            _check_flags_are_used(training, args)
        if run.recipe.graft:
            _check_graft(training, run.recipe.graft, args)
        if args.tensorboard_logdir and not any(map(find_spec, ("tensorboard", "tensorboardX"))):
            raise UsageError(
                "--tensorboard-logdir would write nothing here; pip install tensorboardX"
            )
    _check_weights(run, earlier)


def check_data(run: Run, data: Prepared) -> None:
    lengths.check_data(run, data)
    origin.check_data(run, data)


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


def _check_weights(run: Run, earlier: Sequence[Run]) -> None:
    """Refuse flags that do not suit [train] weights; only warn if trainings have them already."""
    known_faults = {fault for other in earlier for fault in weights.faults(other.config)}
    for fault in weights.faults(run.config):
        if fault not in known_faults:
            raise UsageError(fault)
    for fault in known_faults:
        say(f"warning: {fault.partition(';')[0].replace('would have', 'has')}")
    caveats: set[str] = set()
    for training in run.trainings:
        if updates := flags.count(training.flags, "--max-update"):
            caveats.update(weights.caveats(run.config, training.system, updates))
    for caveat in caveats:
        say(f"warning: {caveat}")


def check_decoding(search: Flags, where: str) -> None:
    args = parse(options.get_generation_parser(), ["data", *flags.words(search)], where)
    check_search(args, where)
    if args.beam < 1 or args.nbest < 1 or (args.sampling and args.nbest != args.beam):
        raise UsageError(f"{where}: --beam and --nbest are 1 or more, and equal with --sampling")
    try:
        task = TranslationTask(args, Dictionary(), Dictionary())
        task.build_generator([], args, seq_gen_cls=lambda *_, **__: None)
    except (AssertionError, ValueError) as error:
        raise UsageError(f"{where}: {error}") from None
    read_overrides(args.model_overrides)
    kind = tasks.get_task(args.task)
    reads_differently = kind.load_dataset is not TranslationTask.load_dataset
    if reads_differently and kind.build_dataset_for_inference is _PLAIN_INFERENCE:
        raise UsageError(
            f"{where}: --task {args.task} has its own load_dataset, which a run does not call; "
            "give it a build_dataset_for_inference that treats a source in the same way"
        )


def _check_flags_are_used(training: Training, args: Namespace) -> None:
    """Refuse a plugin's option without its --caps-routing, which would train the default merger."""
    own_flags = training.config.recipe.systems[training.system].flags
    for flag in filter(own_flags.__contains__, unused_flags(args)):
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
    if training.is_start:
        return
    start = training.start.flags if training.start else training.config.architecture | mergers.STOCK
    before = parse(options.get_training_parser(), ["data", *flags.words(start)], "[train] flags")
    fixed = [*_SHAPE]
    for stack, side in origin.SIDES.items():
        fixed += [f"max_{side}_positions"] if getattr(args, f"{stack}_learned_pos") else []
        fixed += [] if training.start else [f"{stack}_layers_to_keep"]
    for name in fixed:
        if getattr(before, name, None) != getattr(args, name, None):
            raise UsageError(
                f"[graft]: {system} would change --{name.replace('_', '-')}, which the "
                "trained baseline has fixed"
            )
    # Under [train], it is where a trained start itself begins.
    own_flags = (
        {**graft.flags, **recipe.systems[system].flags} if training.start else training.flags
    )
    if "--finetune-from-model" in own_flags or args.continue_once:
        raise UsageError(f"[graft]: {system} cannot start from another checkpoint")

"""Add mergers to a trained Transformer; it translates as before until it is trained on."""

import functools
import logging
import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

import fairseq_caps
from fairseq_caps.cli.arguments import at_least
from fairseq_caps.errors import OptionError, UsageError

# Each is the flag of that name after --caps-, which checks its value.
_BLOCK = {
    "positions": ("LIST", "where the blocks go, such as ED6,Dec6 (default: EDtop,Dectop)"),
    "routing": ("NAME", "the merger; it must be able to start as the stock model (default: em)"),
    "num-output": ("N", "output capsules (default: the number of heads)"),
    "iterations": ("N", "rounds of routing (default: 3)"),
    "ffn-dim": ("N", "inner width of a block's feed-forward net (default: the model width)"),
    "em-temperature": ("T", "divides the log-likelihood in the E step (default: √capsule size)"),
}


def configure(parser: ArgumentParser) -> None:
    parser.epilog = "It prints the fairseq-train command that fine-tunes the result."
    add = parser.add_argument
    add("stock", type=Path, metavar="STOCK.pt", help="a checkpoint of fairseq's Transformer")
    add("out", type=Path, metavar="OUT.pt", help="the checkpoint to write")
    for name, (metavar, text) in _BLOCK.items():
        add(f"--{name}", dest=name, metavar=metavar, help=text)
    add(
        "--option",
        action="append",
        default=[],
        metavar="NAME[=VALUE]",
        help="another option of the merger, as after --caps-; may be repeated",
    )
    add("--seed", type=at_least(0), default=1, help="for the blocks' first weights (default: 1)")
    add("--overwrite", action="store_true", help="replace OUT.pt if it exists")
    parser.set_defaults(run=run)


def _check_arguments(args: Namespace) -> None:
    out: Path = args.out
    if out.is_dir() or not out.parent.is_dir():
        raise UsageError(f"{out} must name a file in a folder that exists")
    if out.exists() and args.stock.exists() and out.samefile(args.stock):
        raise UsageError(f"{out} is the checkpoint to graft onto; write to another file")
    if out.exists() and not args.overwrite:
        raise UsageError(f"{out} exists; name another file, or add --overwrite")
    if args.seed >= 2**63:
        raise UsageError(f"--seed {args.seed} is too large")


def run(args: Namespace) -> None:
    _check_arguments(args)

    import torch

    from fairseq_caps.experiment.launch.process import Command
    from fairseq_caps.models import finetuning, graft
    from fairseq_caps.models.stock import Stock
    from fairseq_caps.routing import registry
    from fairseq_caps.routing.options import flag_name

    logging.basicConfig(format="warning: %(message)s", level=logging.WARNING)
    stock, out = Stock.load(args.stock), args.out
    settings = {"positions": registry.DEFAULT_POSITIONS, "routing": registry.DEFAULT_MERGER}
    settings |= {name: value for name in _BLOCK if (value := getattr(args, name)) is not None}
    block_flags = [f"--caps-{name}={value}" for name, value in settings.items()]
    for name, equals, value in (option.partition("=") for option in args.option):
        block_flags += [flag_name(name) + equals + value]
    try:
        flags = graft.graft(stock, out, block_flags, seed=args.seed)
    except UsageError as error:  # name an option as this command does, without --caps-
        cause = error if isinstance(error, OptionError) else error.__cause__
        if isinstance(cause, OptionError) and cause.option.removeprefix("--caps-") in _BLOCK:
            raise cause.renamed(cause.option.replace("--caps-", "--")) from None
        raise

    note = functools.partial(print, file=sys.stderr)
    note(f"{out} has blocks at {settings['positions']}, and translates as {args.stock} does.")
    data = str(stock.settings("task").get("data") or "")
    if not data or not all(Path(part).is_dir() for part in data.split(":")):
        data = "DATA"
        note("For DATA below, give the data-bin folder that it was trained on.")
    # Not `checkpoints`: where fairseq finds a last checkpoint, it ignores --finetune-from-model.
    folder = out.absolute().with_name(f"{out.stem}-finetuned")
    if (folder / "checkpoint_last.pt").exists():
        note(f"warning: fairseq would resume the training in {folder}; change --save-dir.")
    note("Add --caps-freeze-base to train the blocks alone. The rate and length are suggestions:")

    line = ["fairseq-train", data, "--user-dir", fairseq_caps.__path__[0]]
    line += ["--finetune-from-model", str(out.absolute()), "--save-dir", str(folder)]
    for word in flags:
        line += word.split("=", 1) if word.startswith("--caps-") else [word]
    line += finetuning.training_flags(stock, max(1, torch.cuda.device_count()))
    plugins = os.pathsep.join(str(path.absolute()) for path in registry.plugin_paths())
    print(Command(line, {registry.PLUGINS_VARIABLE: plugins} if plugins else {}))

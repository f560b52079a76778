"""Add mergers to a trained Transformer; it translates as before until it is trained on."""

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


def run(args: Namespace) -> None:
    out: Path = args.out
    if out.is_dir() or not out.parent.is_dir():
        raise UsageError(f"{out} must name a file in a folder that exists")
    if out.exists() and args.stock.exists() and out.samefile(args.stock):
        raise UsageError(f"{out} is the checkpoint to graft onto; write to another file")
    if out.exists() and not args.overwrite:
        raise UsageError(f"{out} exists; name another file, or add --overwrite")
    if args.seed >= 2**63:
        raise UsageError(f"--seed {args.seed} is too large")

    import torch

    from fairseq_caps.experiment.launch.process import Command
    from fairseq_caps.models import finetuning, graft
    from fairseq_caps.models.parsing import FlagsError
    from fairseq_caps.models.stock import Stock
    from fairseq_caps.routing.options import flag_name
    from fairseq_caps.routing.registry import DEFAULT_MERGER, PLUGINS_VARIABLE, plugin_paths

    logging.basicConfig(format="warning: %(message)s", level=logging.WARNING)
    stock = Stock.load(args.stock)
    given = {"positions": "EDtop,Dectop", "routing": DEFAULT_MERGER}
    given |= {name: value for name in _BLOCK if (value := getattr(args, name)) is not None}
    block_flags = [f"--caps-{name}={value}" for name, value in given.items()]
    for name, equals, value in (option.partition("=") for option in args.option):
        block_flags += [flag_name(name) + equals + value]
    try:
        flags = graft.graft(stock, out, block_flags, seed=args.seed)
    except (FlagsError, OptionError) as error:
        cause = error.cause if isinstance(error, FlagsError) else error
        if (
            isinstance(cause, OptionError)
            and (name := cause.option.removeprefix("--caps-")) in _BLOCK
        ):
            raise cause.renamed(f"--{name}") from None
        raise

    task = stock.state["cfg"]["task"]
    data = task.get("data") if isinstance(task, dict) else None
    found = bool(data) and all(Path(part).is_dir() for part in str(data).split(":"))
    line = ["fairseq-train", str(data) if found else "DATA", "--user-dir", fairseq_caps.__path__[0]]
    # Not `checkpoints`: where fairseq finds a last checkpoint, it ignores --finetune-from-model.
    folder = out.absolute().with_name(f"{out.stem}-finetuned")
    line += ["--finetune-from-model", str(out.absolute()), "--save-dir", str(folder)]
    line += [part for word in flags for part in word.split("=", word.startswith("--caps-"))]
    notes = [f"{out} has blocks at {given['positions']}, and translates as {args.stock} does."]
    notes += ["For DATA below, give the data-bin folder that it was trained on."] * (not found)
    if (folder / "checkpoint_last.pt").exists():
        notes += [f"warning: fairseq would resume the training in {folder}; change --save-dir."]
    notes += [
        "Add --caps-freeze-base to train the blocks alone. The rate and length are suggestions:"
    ]
    print("\n".join(notes), file=sys.stderr)
    line += finetuning.training_flags(stock, max(1, torch.cuda.device_count()))
    plugins = os.pathsep.join(str(path.absolute()) for path in plugin_paths())
    print(Command(line, {PLUGINS_VARIABLE: plugins} if plugins else {}))

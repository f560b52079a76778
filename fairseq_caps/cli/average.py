"""Average the weights of checkpoints of one model."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from fairseq_caps.cli.arguments import at_least
from fairseq_caps.errors import UsageError


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="PATH", help="checkpoints, or their folder")
    add("--last", type=at_least(1), metavar="N", help="with a folder: how many of its latest")
    add("--out", type=Path, required=True, metavar="FILE", help="the checkpoint to write")
    add("--ema", action="store_true", help="take the weights that --store-ema stored")
    add("--overwrite", action="store_true", help="replace that file if it exists")
    parser.set_defaults(run=run)


def run(args: Namespace) -> None:
    is_folder = len(args.inputs) == 1 and args.inputs[0].is_dir()
    if is_folder and not args.last:
        raise UsageError(f"{args.inputs[0]} is a folder; say how many checkpoints with --last N")
    if args.last and not is_folder:
        raise UsageError(f"--last takes one folder of checkpoints, which {args.inputs[-1]} is not")
    if args.out.exists() and not args.overwrite:
        raise UsageError(f"{args.out} exists; name another file, or add --overwrite")

    from fairseq_caps.experiment.backends.fairseq import averaging, checkpoints

    paths = checkpoints.latest(args.inputs[0], args.last) if is_folder else args.inputs
    if not paths:
        raise UsageError(f"{args.inputs[0]} holds none of fairseq's checkpoints")
    updates = averaging.average(paths, args.out, ema=args.ema, of_one_training=is_folder)
    if is_folder and len(paths) < args.last:
        print(f"warning: --last {args.last}, but there are only {len(paths)}", file=sys.stderr)
    for path, update in zip(paths, updates, strict=True):
        print(f"{path} (update {update:,})")
    print(f"the mean of these {len(paths)} is in {args.out}")

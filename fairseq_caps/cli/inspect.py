"""Look inside the routing of a run's models, or of one checkpoint: figures, JSON and a table."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from fairseq_caps.cli.arguments import TRUST, at_least
from fairseq_caps.errors import UsageError


def configure(parser: ArgumentParser) -> None:
    parser.epilog = "It measures on the validation set. A run's report then includes the results."
    add = parser.add_argument
    add("path", type=Path, metavar="RUN_DIR|CHECKPOINT", help="a run folder, or a checkpoint")
    add(
        "--sentence",
        metavar="TEXT",
        help="a source sentence to follow token by token; in subwords for a plain data-bin",
    )
    add("--cpu", action="store_true", help="leave the GPU alone")
    add = parser.add_argument_group("for a run folder").add_argument
    add("--system", metavar="NAME", help="only this system (default: all that have blocks)")
    add("--seed", type=at_least(0), help="only this seed")
    add("--trust-plugins", action="store_true", default=None, help=TRUST)
    add = parser.add_argument_group("for a checkpoint").add_argument
    add("--data", type=Path, metavar="DIR", help="its folder from prepare, or its data-bin")
    add("--out", type=Path, metavar="DIR", help="where to write (default: CHECKPOINT-inspection)")
    parser.set_defaults(run=run)


def run(args: Namespace) -> None:
    path: Path = args.path
    if not path.exists():
        raise UsageError(f"{path} does not exist")
    foreign = ("data", "out") if path.is_dir() else ("system", "seed", "trust-plugins")
    for name in foreign:
        if getattr(args, name.replace("-", "_")) is not None:
            kind = "a checkpoint" if path.is_dir() else "a run folder"
            raise UsageError(f"--{name} goes with {kind}, which {path} is not")
    if not path.is_dir() and not args.data:
        raise UsageError(f"{path} needs --data, the folder of the data that it was trained on")
    if args.sentence is not None and not args.sentence.strip():
        raise UsageError("--sentence is empty")
    if any("\ud800" <= character <= "\udfff" for character in args.sentence or ""):
        raise UsageError("--sentence is not valid text in this terminal's encoding")

    from fairseq_caps.experiment import inspecting
    from fairseq_caps.experiment.store.run import Run

    if path.is_dir():
        opened = Run.open(path)
        chosen = opened.find_trained(args.system, args.seed)
        print(inspecting.of_run(opened, chosen, args.sentence, args.cpu, bool(args.trust_plugins)))
    else:
        out = args.out or path.with_name(f"{path.stem}-inspection")
        print(inspecting.of_checkpoint(path, args.data, out, args.sentence, cpu=args.cpu))

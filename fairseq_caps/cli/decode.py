"""Decode with a run's models again, with other flags or on a new test set. The verdict stays."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from fairseq_caps.cli.arguments import at_least
from fairseq_caps.cli.signals import stopped_like_ctrl_c


def configure(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s DIR [options] [-- FLAGS FOR fairseq-generate]"
    parser.epilog = "example: %(prog)s runs/demo --test news=corpus/news2023 -- --beam 8"
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="the run folder")
    add(
        "--test",
        nargs="+",
        action="extend",
        default=[],
        metavar="[NAME=]PREFIX",
        help="test sets as prepare takes them, or the names of the run's (default: the endpoint's)",
    )
    add("--name", help="of this decoding, under afterwards/ (default: from its sets and flags)")
    add("--columns", metavar="N,N", help="in a table, the source's column, then the references'")
    add("--encoding", metavar="FILE=NAME", help="for a file or language not in UTF-8: zh=gb18030")
    add("--gpus", type=at_least(0), metavar="N", help="0 for the CPU (default: all visible)")
    add("--jobs", type=at_least(1), metavar="N", help="models side by side (default: one a GPU)")
    add(
        "--trust-plugins",
        action="store_true",
        help="run the folder's plugins and [score] command, which can do all that a program can",
    )
    parser.set_defaults(run=run)


def run(args: Namespace) -> None:
    from fairseq_caps.experiment import redecoding
    from fairseq_caps.experiment.store.run import Run

    opened, reading = Run.open(args.folder), {"columns": args.columns, "encoding": args.encoding}
    with stopped_like_ctrl_c():
        extra, sets = redecoding.plan(opened, args.name, args.after_dashes, args.test, reading)
        trusted = args.trust_plugins
        print(redecoding.execute(opened, extra, sets, args.gpus, args.jobs, trusted=trusted))

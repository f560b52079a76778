"""Write one model of a run as a small folder to share, with a model card and without the corpus."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from fairseq_caps.cli.arguments import at_least


def configure(parser: ArgumentParser) -> None:
    parser.epilog = "Among the models that match, the one with the lowest validation loss is taken."
    add = parser.add_argument
    add("folder", type=Path, metavar="RUN", help="the run folder")
    add("--out", type=Path, required=True, metavar="DIR", help="a new or empty folder")
    add("--system", metavar="NAME", help="a system of the run")
    add("--seed", type=at_least(0), help="a seed of the run")
    parser.set_defaults(run=run)


def run(args: Namespace) -> None:
    from fairseq_caps.experiment.exporting import export
    from fairseq_caps.experiment.store.run import Run

    print(export(Run.open(args.folder), args.out, args.system, args.seed))

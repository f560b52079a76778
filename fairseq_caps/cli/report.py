"""Write a run's report again, from whatever has finished so far."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="the run folder")
    parser.set_defaults(run=run)


def run(args: Namespace) -> None:
    from fairseq_caps.experiment import report
    from fairseq_caps.experiment.store.run import Run

    print(report.write(Run.open(args.folder), reopen=True))

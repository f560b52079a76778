"""Print the folder to give to fairseq's --user-dir."""

from argparse import ArgumentParser, Namespace

import fairseq_caps


def configure(parser: ArgumentParser) -> None:
    parser.set_defaults(run=run)


def run(args: Namespace) -> None:
    print(fairseq_caps.__path__[0])

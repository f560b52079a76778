"""The `fairseq-caps` command. Commands import torch or fairseq only once they need them."""

import argparse
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from fairseq_caps import __version__
from fairseq_caps.cli import bench, path


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message} (see {self.prog} --help)\n")


def main(argv: Sequence[str] | None = None) -> None:
    parser = _Parser(
        prog="fairseq-caps",
        description="Capsule routing over attention heads, as a fairseq plugin. "
        "To train: fairseq-train DATA --user-dir fairseq_caps --arch caps_transformer_base",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in {"path": path, "bench": bench}.items():
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.configure(command)
    args = parser.parse_args(argv)
    try:
        args.run(args)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)

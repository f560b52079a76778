"""The `fairseq-caps` command. Commands import torch or fairseq only once they need them."""

import argparse
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from fairseq_caps import __version__
from fairseq_caps.errors import UsageError

# Each is a module here, with a docstring for --help and a `configure(parser)` that sets `run`.
COMMANDS = (
    *("init", "run", "recipes", "report", "decode", "translate", "export", "inspect"),
    *("prepare", "compare", "average", "graft", "vision", "check", "bench", "path"),
)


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
    for name in COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.configure(command)
    words = list(sys.argv[1:] if argv is None else argv)
    # argparse would mix what follows `--` with the command's own positional arguments.
    passes_flags_on = words[:1] in (["run"], ["decode"]) and "--" in words
    cut = words.index("--") if passes_flags_on else len(words)
    args = parser.parse_args(words[:cut])
    args.after_dashes = words[cut + 1 :]
    try:
        args.run(args)
    except UsageError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except OSError as error:  # a full disk, a folder that cannot be written
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(f"error: {place}{error.strerror or error}")

"""Reading a command line with fairseq's own parser."""

import ast
import contextlib
import io
import math
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import Any

from fairseq import options

from fairseq_caps.errors import OptionError, UsageError


def parse(parser: ArgumentParser, argv: list[str], where: str) -> Namespace:
    """Parse as fairseq does, but fail with one line that starts with `where`, and no usage page."""
    printed = io.StringIO()
    try:
        with contextlib.redirect_stderr(printed), contextlib.redirect_stdout(printed):
            return options.parse_args_and_arch(parser, argv)
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from error
    except SystemExit:
        cause = printed.getvalue().rpartition("error: ")[2].strip().partition("\n")[0]
        raise UsageError(f"{where}: {cause[:300]}") from None
    except Exception as error:  # fairseq evaluates some values as Python
        value = getattr(error, "text", None) or error
        raise UsageError(f"{where}: fairseq cannot read {str(value).strip()}") from None


def check_search(args: Namespace, where: str) -> None:
    """Refuse the search flags whose fault fairseq finds only in its first batch, or never."""
    if args.diverse_beam_groups > 0 and args.beam % args.diverse_beam_groups:
        cause = f"--diverse-beam-groups {args.diverse_beam_groups} does not divide the beam"
        raise UsageError(f"{where}: {cause}, {args.beam}")
    for name in ("lenpen", "unkpen"):
        if math.isnan(getattr(args, name)):
            raise UsageError(f"{where}: --{name} is not a number")


def read_overrides(text: str) -> dict[str, Any]:
    """Read `--model-overrides` as plain values, since a stored folder must not run code."""
    try:
        return dict(ast.literal_eval(text))
    except (SyntaxError, TypeError, ValueError):
        raise OptionError("--model-overrides", text, "must hold plain values only") from None


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Hide the warnings that Hydra and torch have for fairseq's authors."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"(?s).*(\b[Hh]ydra\b|version_base)")
        warnings.filterwarnings("ignore", module=r"(hydra|omegaconf|fairseq)(\.|$)")
        warnings.filterwarnings("ignore", "Support for mismatched key_padding_mask")
        yield

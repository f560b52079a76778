"""Translate raw text on standard input with a run's or an exported model, a line for each line."""

import inspect
import sys
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path

from fairseq_caps.cli.arguments import TRUST, at_least

_BUFFER = 1000
_BUFFER_CHARACTERS = 10_000_000


def configure(parser: ArgumentParser) -> None:
    parser.epilog = "Among the models that match, the one with the lowest validation loss is used."
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="the run folder, or one from export")
    add("--system", metavar="NAME", help="a system of the run")
    add("--seed", type=at_least(0), help="a seed of the run")
    add("--beam", type=at_least(1), metavar="N", help="its width (default: the recipe's)")
    add("--lenpen", type=float, metavar="X", help="the length penalty (default: the run's)")
    add(
        "--nbest",
        type=at_least(1),
        default=1,
        metavar="N",
        help="print N lines for each line, best first; at most the beam's width",
    )
    add("--cpu", action="store_true", help="leave the GPU alone")
    add("--trust-plugins", action="store_true", help=TRUST)
    add("--encoding", metavar="NAME", help="of the input (default: UTF-8; the output always is)")
    add(
        "--buffer-size",
        type=at_least(1),
        metavar="N",
        help=f"lines to read before translating (default: 1 at a terminal, else {_BUFFER})",
    )
    parser.set_defaults(run=run)


def _batches(lines: Iterable[str], size: int) -> Iterator[list[str]]:
    batch, characters = [], 0
    for line in lines:
        batch.append(line)
        characters += len(line)
        if len(batch) == size or characters >= _BUFFER_CHARACTERS:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch


def run(args: Namespace) -> None:
    from fairseq_caps.experiment import Translator
    from fairseq_caps.text.lines import MAX_LINE_BYTES, iter_stream

    lines = iter_stream(
        sys.stdin.buffer, "standard input", encoding=args.encoding, max_bytes=MAX_LINE_BYTES
    )
    # Each of the class's keywords is a flag of the same name.
    keywords = inspect.getfullargspec(Translator).kwonlyargs
    translator = Translator(args.folder, **{name: getattr(args, name) for name in keywords})
    translator.nbest([], args.nbest)  # refused now, and not once the input has come
    print(f"translating with {translator.system} seed {translator.seed}", file=sys.stderr)
    size = args.buffer_size or (1 if sys.stdin.isatty() else _BUFFER)
    for batch in _batches(lines, size):
        with warnings.catch_warnings(record=True) as caught:
            warnings.filterwarnings("always", module=__name__)
            translations = [line for best in translator.nbest(batch, args.nbest) for line in best]
        for warning in caught:
            if warning.filename == __file__:  # not torch's or fairseq's
                print(f"warning: {warning.message}", file=sys.stderr)
        sys.stdout.buffer.write("".join(f"{line}\n" for line in translations).encode())
        sys.stdout.buffer.flush()

"""Print a recipe that is sized to your corpus, and compares stock with dynamic and EM routing."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

_OPTIONS = ("train", "source_lang", "target_lang", "valid", "test", "columns", "encoding")


def configure(parser: ArgumentParser) -> None:
    parser.epilog = "example: fairseq-caps init corpus --source-lang en --target-lang fr > my.toml"
    add = parser.add_argument
    add("train", nargs="+", metavar="CORPUS", help="whatever `prepare custom --train` takes")
    add("--source-lang", required=True, metavar="LANG", help="such as en")
    add("--target-lang", required=True, metavar="LANG", help="such as fr")
    add("--valid", metavar="[NAME=]PREFIX", help="the validation set (default: hold one out)")
    add(
        "--test",
        nargs="+",
        action="extend",
        metavar="[NAME=]PREFIX",
        help="test sets (default: hold one out)",
    )
    add("--columns", metavar="N,N", help="in a table, the source's column, then the references'")
    add("--encoding", metavar="LANG=NAME", help="for languages or files that are not in UTF-8")
    add(
        "--split-dir",
        type=Path,
        metavar="DIR",
        help="the folder for held-out sets and the remaining training text (default: CORPUS-split, "
        "in the current folder)",
    )
    parser.set_defaults(run=run)


def run(args: Namespace) -> None:
    from fairseq_caps.experiment.starter.writing import write_recipe

    text = write_recipe(args.split_dir, **{name: getattr(args, name) for name in _OPTIONS})
    sys.stdout.buffer.write(text.encode())  # TOML is UTF-8, whatever the locale
    sys.stdout.buffer.flush()

"""Importing users' plugins: single files, and folders in the form of fairseq's `--user-dir`."""

from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

from fairseq import utils

from fairseq_caps.errors import UsageError
from fairseq_caps.routing.registry import describe_fault, import_plugin


def import_plugins(paths: Iterable[Path]) -> None:
    for path in paths:
        if not path.is_dir():
            import_plugin(path)
            continue
        try:
            utils.import_user_module(Namespace(user_dir=str(path)))
        except Exception as error:
            raise UsageError(describe_fault(error, str(path.resolve()))) from error

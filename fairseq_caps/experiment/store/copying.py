"""Bringing a finished file into a run folder, whole or not at all."""

import os
import shutil
from pathlib import Path

from fairseq_caps import files


def copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with files.atomic(target) as partial:
        shutil.copyfile(source, partial)


def link_or_copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)  # takes no room, and nothing ever writes into a finished file
    except OSError:
        copy(source, target)

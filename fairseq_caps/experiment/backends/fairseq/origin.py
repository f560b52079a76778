"""A user's checkpoint, from which `[graft] from` starts every system."""

import shutil
from pathlib import Path

from fairseq_caps import files
from fairseq_caps.experiment.spec.flags import Flags
from fairseq_caps.experiment.store.origin import Source


def identify(source: Source) -> str:
    return f"SHA-256 {files.checksum(Path(source))}"


def architecture_of(checkpoint: Path) -> Flags:
    raise NotImplementedError


def copy_origin(source: Source, target: Path) -> None:
    shutil.copyfile(source, target)

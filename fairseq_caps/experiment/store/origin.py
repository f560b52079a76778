"""The model that a recipe starts from: a user's checkpoint, or a pretrained model.

A run keeps its own copy under start/, so that it depends on neither the original nor a network.
"""

import os
from collections.abc import Callable
from pathlib import Path

from pydantic import Field

from fairseq_caps import files
from fairseq_caps.corpora.ceiling import Ceiling
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.spec.recipe import Recipe
from fairseq_caps.experiment.store import plugins
from fairseq_caps.experiment.store.run import Run
from fairseq_caps.experiment.store.training import origin_in
from fairseq_caps.records import Versioned, read_versioned

FORMAT_VERSION = 1

Source = Path | str  # a file or folder, or else a name on the Hugging Face hub


class OriginRecord(Versioned):
    """start/origin.json, which marks the copy as complete."""

    identity: str  # of the original
    checksum: str  # of the copy
    ceilings: list[Ceiling] = Field(default=[])  # under a pretrained model's own tokeniser


def locate(recipe: Recipe, base: Path) -> Source | None:
    """Find the recipe's model. A path starts at `base`."""
    if (name := recipe.origin) is None:
        return None
    path = base / os.path.expanduser(name)
    looks_like_path = name.startswith((".", "/", "~")) or name.count("/") > 1
    return path if path.exists() or looks_like_path or not recipe.model else name


def copy_into(run: Run, copy: Callable[[Path], None]) -> None:
    """Have `copy` write the run's model to a path, unless the run has it already."""
    target, identity = origin_in(run.root, run.recipe), run.config.origin
    assert target
    assert identity
    stored = read(run)
    is_same = stored is not None and stored.identity == identity
    if stored and is_same and target.exists() and plugins.checksum(target) == stored.checksum:
        return
    target.parent.mkdir(exist_ok=True)
    with files.atomic(target) as partial:
        copy(partial)
        _record_of(run).unlink(missing_ok=True)
        files.remove(target)
    checksum = plugins.checksum(target)
    record = OriginRecord(format_version=FORMAT_VERSION, identity=identity, checksum=checksum)
    record.write(_record_of(run))


def require(source: Source) -> None:
    if isinstance(source, Path) and not source.exists():
        raise UsageError(f"the model that the recipe starts from, {source}, does not exist")


def read(run: Run) -> OriginRecord | None:
    path = _record_of(run)
    return read_versioned(path, OriginRecord, FORMAT_VERSION) if path.exists() else None


def store_ceilings(run: Run, ceilings: list[Ceiling]) -> None:
    record = read_versioned(_record_of(run), OriginRecord, FORMAT_VERSION)
    record.model_copy(update={"ceilings": ceilings}).write(_record_of(run))


def _record_of(run: Run) -> Path:
    return run.root / "start" / "origin.json"

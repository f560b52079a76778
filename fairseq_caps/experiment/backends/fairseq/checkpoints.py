"""A training's checkpoints: which are intact, where to resume, and which are the latest."""

import itertools
import math
import re
import zipfile
from argparse import Namespace
from pathlib import Path
from typing import Any

import torch

from fairseq_caps import files
from fairseq_caps.display.progress import say
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.spec import privacy
from fairseq_caps.experiment.store.training import BEST, LAST, list_checkpoints, remove_checkpoints
from fairseq_caps.models.checkpoints import explain_failure, has_damaged_bytes, save, verify


def is_intact(path: Path) -> bool:
    """Tell whether a checkpoint was written to its end, and has no damaged byte.

    torch writes a zip file, whose index comes last. After a failed write fairseq tries again
    without rewinding, so the start is checked too.
    """
    with open(path, "rb") as file:
        # zipfile would call a failing disk a bad file, and a good checkpoint would be deleted.
        file.seek(max(0, path.stat().st_size - (1 << 17)))
        file.read()
        try:
            with zipfile.ZipFile(file) as archive:
                start = min(member.header_offset for member in archive.infolist())
                if start != 0 or has_damaged_bytes(archive):
                    return False
        except (NotImplementedError, ValueError, zipfile.BadZipFile):
            return False
    try:  # torch reads parts of the index that no checksum covers
        with explain_failure(str(path)):
            torch.load(path, map_location="meta", weights_only=True)
    except RuntimeError as error:
        if re.search("PytorchStreamReader|inline_container", str(error)):
            return False
        # Such as a lack of memory. The file may be sound, and must not be deleted for it.
        raise UsageError(f"{path} could not be loaded: {' '.join(str(error).split())}") from error
    return True


def updates_of(path: Path) -> int:
    return updates_in(load(path, "meta"))


def restore_last(folder: Path, *, needs_best: bool = False, needs_all: bool = False) -> int:
    """Make the last intact checkpoint the one that fairseq resumes from, and give its updates.

    fairseq writes `checkpoint_last.pt` as a plain copy, which a kill or a full disk cuts short.
    With `needs_all`, for a mean, it goes back far enough to make a damaged regular one again.
    """
    regular, intact = _regular(folder), {}
    for path in list_checkpoints(folder, "*"):
        if path.suffix != ".pt":
            path.unlink()
        elif is_intact(path):
            intact[path] = load(path, "meta")
    before_damage = list(itertools.takewhile(intact.__contains__, regular))
    goes_back = needs_all and 0 < len(before_damage) < len(regular)
    for path in sorted(list_checkpoints(folder), key=lambda path: path not in intact):
        if path not in intact:
            say(f"warning: {path} is damaged or cut short, so it is not used")
            path.unlink()
        elif goes_back and updates_in(intact[path]) > updates_in(intact[before_damage[-1]]):
            del intact[path]
            path.unlink()
    resumable = [path for path, state in intact.items() if "last_optimizer_state" in state]
    if intact and not resumable:
        raise UsageError(
            f"{next(iter(intact))} has no optimiser to resume with; move it out of that folder"
        )
    if not resumable:
        remove_checkpoints(folder)
        return 0
    newest = max(resumable, key=lambda path: (updates_in(intact[path]), path.name == LAST))
    if needs_best:
        _restore_best(folder, intact, intact[newest]["extra_state"].get("best"))
    if newest.name != LAST:
        files.copy(newest, folder / LAST)
    return updates_in(intact[newest])


def _restore_best(folder: Path, intact: dict[Path, dict[str, Any]], best: float | None) -> None:
    """Restore checkpoint_best.pt, which a kill can leave stale."""
    if best is None or math.isnan(best):
        return
    equal = [path for path, state in intact.items() if state["extra_state"].get("val_loss") == best]
    if not equal:
        raise UsageError(
            f"{folder / BEST} is lost, and no other checkpoint has its weights; put it back, or "
            f"delete {folder} to train again"
        )
    newest = max(equal, key=lambda path: (updates_in(intact[path]), path.name == BEST))
    if newest.name != BEST:
        files.copy(newest, folder / BEST)


def _regular(folder: Path) -> list[Path]:
    """List those saved by update or, if there are none, by epoch. The oldest is first."""
    for pattern in (r"checkpoint_\d+_(\d+)\.pt", r"checkpoint(\d+)\.pt"):
        matches = (re.fullmatch(pattern, path.name) for path in folder.iterdir())
        if order := {int(match[1]): folder / match[0] for match in matches if match}:
            return [order[number] for number in sorted(order)]
    return []


def latest(folder: Path, count: int) -> list[Path]:
    """List up to `count` checkpoints, oldest first: the regular ones, and the last of all."""
    numbered = _regular(folder)
    last = folder / LAST
    if last.exists() and (not numbered or updates_of(last) > updates_of(numbered[-1])):
        numbered.append(last)
    return numbered[-count:]


def to_extend_from(folder: Path, count: int) -> Path:
    """Choose the earliest checkpoint that a longer training's mean of `count` could hold.

    Resuming from it makes the later ones again, so no other need be kept.
    """
    averaged = latest(folder, count)
    regular = [path for path in averaged if path.name != LAST]
    return regular[1 - count :][0] if count > 1 and regular else averaged[-1]


def load(path: Path, device: str) -> dict[str, Any]:
    if device != "meta":
        verify(str(path))
    with explain_failure(str(path)):
        state = torch.load(path, map_location=device, weights_only=True)
    if not isinstance(state, dict) or not {"model", "optimizer_history"} <= state.keys():
        raise UsageError(f"{path} is not a fairseq checkpoint")
    return state


def export_weights(weights: Path, out: Path) -> None:
    state = load(weights, "cpu")
    state["extra_state"] = {"train_iterator": {"epoch": 1, "iterations_in_epoch": 0}}
    for key in ("cfg", "args"):
        _clear_paths(state.get(key))
    save(state, out)


def _clear_paths(settings: Any) -> None:
    values = vars(settings) if isinstance(settings, Namespace) else settings
    for name, value in values.items() if isinstance(values, dict) else ():
        if isinstance(value, str) and privacy.is_private(name, value):
            values[name] = None if name == "user_dir" else ""  # some may not be None
        _clear_paths(value)


def updates_in(state: dict[str, Any]) -> int:
    return int(state["optimizer_history"][-1].get("num_updates", 0))


def epoch_in(state: dict[str, Any]) -> int:
    """Give the epoch in which training would resume, counted from 1."""
    return int(state["extra_state"]["train_iterator"]["epoch"])

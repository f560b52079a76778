"""A training's checkpoints: which are whole, where to resume, and which are the latest."""

import contextlib
import itertools
import re
import zipfile
from pathlib import Path
from typing import Any

import torch

from fairseq_caps.display.progress import say
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.store.copying import copy
from fairseq_caps.experiment.store.training import BEST, LAST, own_checkpoints
from fairseq_caps.models.checkpoints import explain_failure, has_damaged_bytes, verify


def is_whole(path: Path) -> bool:
    """torch writes a zip file, whose index comes last.

    After a failed write fairseq tries again without rewinding, so the start is checked too.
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
    """Make the last whole checkpoint the one that fairseq resumes from. Returns its updates.

    fairseq writes `checkpoint_last.pt` as a plain copy, which a kill or a full disk cuts short.
    With `needs_all`, for a mean, it goes back far enough to make a damaged regular one again.
    """
    regular, whole = _regular(folder), {}
    for path in own_checkpoints(folder, "*"):
        if path.suffix != ".pt":
            path.unlink()
        elif is_whole(path):
            whole[path] = load(path, "meta")
    sound = list(itertools.takewhile(whole.__contains__, regular))
    goes_back = needs_all and 0 < len(sound) < len(regular)
    for path in sorted(own_checkpoints(folder), key=lambda path: path not in whole):
        if path not in whole:
            say(f"warning: {path} is damaged or cut short, so it is not used")
            path.unlink()
        elif goes_back and updates_in(whole[path]) > updates_in(whole[sound[-1]]):
            del whole[path]
            path.unlink()
    resumable = [path for path, state in whole.items() if "last_optimizer_state" in state]
    if whole and not resumable:
        raise UsageError(
            f"{next(iter(whole))} has no optimiser to resume with; move it out of that folder"
        )
    if not resumable:
        remove(folder)
        return 0
    newest = max(resumable, key=lambda path: (updates_in(whole[path]), path.name == LAST))
    if needs_best:
        _restore_best(folder, whole, whole[newest]["extra_state"].get("best"))
    if newest.name != LAST:
        copy(newest, folder / LAST)
    return updates_in(whole[newest])


def _restore_best(folder: Path, whole: dict[Path, dict[str, Any]], best: float | None) -> None:
    """It is a copy too, and a kill may leave the one before it in its place."""
    if best is None or best != best:
        return
    equal = [path for path, state in whole.items() if state["extra_state"].get("val_loss") == best]
    if not equal:
        raise UsageError(
            f"{folder / BEST} is lost, and no other checkpoint has its weights; put it back, or "
            f"delete {folder} to train again"
        )
    found = max(equal, key=lambda path: (updates_in(whole[path]), path.name == BEST))
    if found.name != BEST:
        copy(found, folder / BEST)


def remove(folder: Path) -> None:
    """What fairseq and the run wrote. A file of the user's stays."""
    for path in [*own_checkpoints(folder, "*"), folder / "crash.pt"]:
        path.unlink(missing_ok=True)


def remove_with_folder(folder: Path) -> None:
    remove(folder)
    with contextlib.suppress(OSError):
        folder.rmdir()


def _regular(folder: Path) -> list[Path]:
    """Oldest first. Those by update are preferred to those by epoch, so the steps are even."""
    for pattern in (r"checkpoint_\d+_(\d+)\.pt", r"checkpoint(\d+)\.pt"):
        matches = (re.fullmatch(pattern, path.name) for path in folder.iterdir())
        if order := {int(match[1]): folder / match[0] for match in matches if match}:
            return [order[number] for number in sorted(order)]
    return []


def latest(folder: Path, count: int) -> list[Path]:
    """Up to `count` checkpoints, oldest first: the regular ones, and the last of all."""
    numbered = _regular(folder)
    last = folder / LAST
    if last.exists() and (not numbered or updates_of(last) > updates_of(numbered[-1])):
        numbered.append(last)
    return numbered[-count:]


def to_extend_from(folder: Path, count: int) -> Path:
    """The earliest that the mean of the last `count` could hold if training went on at all.

    Going on from it makes the later ones again, so no other need be kept.
    """
    found = latest(folder, count)
    regular = [path for path in found if path.name != LAST]
    return regular[1 - count :][0] if count > 1 and regular else found[-1]


def load(path: Path, device: str) -> dict[str, Any]:
    if device != "meta":
        verify(str(path))
    with explain_failure(str(path)):
        state = torch.load(path, map_location=device, weights_only=True)
    if not isinstance(state, dict) or not {"model", "optimizer_history"} <= state.keys():
        raise UsageError(f"{path} is not a fairseq checkpoint")
    return state


def updates_in(state: dict[str, Any]) -> int:
    return int(state["optimizer_history"][-1].get("num_updates", 0))


def epoch_in(state: dict[str, Any]) -> int:
    """In which training would go on, from 1."""
    return int(state["extra_state"]["train_iterator"]["epoch"])

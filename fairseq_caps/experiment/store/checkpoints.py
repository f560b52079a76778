"""A training's checkpoints: which are whole, where to resume, and which are the latest."""

import re
import zipfile
from pathlib import Path
from typing import Any

import torch

from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.store.copying import copy
from fairseq_caps.models.checkpoints import explain_failure

LAST = "checkpoint_last.pt"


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
                return min(member.header_offset for member in archive.infolist()) == 0
        except (ValueError, zipfile.BadZipFile):
            return False


def updates_of(path: Path) -> int:
    return updates_in(load(path, "meta"))


def restore_last(folder: Path) -> int:
    """Make the last whole checkpoint the one that fairseq resumes from. Returns its updates.

    fairseq writes `checkpoint_last.pt` as a plain copy, which a kill or a full disk cuts short.
    """
    for path in folder.glob("checkpoint*.pt*"):
        if path.suffix != ".pt" or not is_whole(path):
            path.unlink()
    whole = {path: updates_of(path) for path in folder.glob("checkpoint*.pt")}
    if not whole:
        return 0
    newest = max(whole, key=lambda path: (whole[path], path.name == LAST))
    if newest.name != LAST:
        copy(newest, folder / LAST)
    return whole[newest]


def latest(folder: Path, count: int) -> list[Path]:
    """Up to `count` checkpoints, oldest first: the regular ones, and the one where training ended.

    Those saved by update are preferred to those saved by epoch, so the steps between are even.
    """
    numbered: list[Path] = []
    for pattern in (r"checkpoint_\d+_(\d+)\.pt", r"checkpoint(\d+)\.pt"):
        matches = (re.fullmatch(pattern, path.name) for path in folder.iterdir())
        order = {int(match[1]): folder / match[0] for match in matches if match}
        numbered = numbered or [order[number] for number in sorted(order)]
    last = folder / LAST
    if last.exists() and (not numbered or updates_of(last) > updates_of(numbered[-1])):
        numbered.append(last)
    return numbered[-count:]


def load(path: Path, device: str) -> dict[str, Any]:
    with explain_failure(str(path)):
        state = torch.load(path, map_location=device, weights_only=True)
    if not isinstance(state, dict) or not {"model", "optimizer_history"} <= state.keys():
        raise UsageError(f"{path} is not a fairseq checkpoint")
    return state


def updates_in(state: dict[str, Any]) -> int:
    return int(state["optimizer_history"][-1].get("num_updates", 0))

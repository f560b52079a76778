"""A training's checkpoints: which are whole, where to resume, and their average."""

import re
import shutil
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from fairseq_caps import files
from fairseq_caps.display.progress import say
from fairseq_caps.errors import UsageError
from fairseq_caps.models.checkpoints import check_format, explain_failure, save
from fairseq_caps.models.flags import read_layout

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
    return _updates(_load(path, "meta"))


def mend(folder: Path) -> int:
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
        with files.atomic(folder / LAST) as partial:
            shutil.copyfile(newest, partial)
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


def average(paths: Sequence[Path], out: Path) -> list[int]:
    """Write the mean of the weights, without the optimiser. Returns each input's updates."""
    for index, path in enumerate(paths):
        if not path.is_file():
            raise UsageError(f"{path} is not a file")
        if out.exists() and out.samefile(path):
            raise UsageError(f"{out} is one of the checkpoints to average; write to another file")
        if any(path.samefile(other) for other in paths[:index]):
            raise UsageError(f"{path} is given twice")
    sums: dict[str, torch.Tensor] = {}
    updates, seeds = [], set()
    identity = None
    for path in paths:
        state = _load(path, "cpu")
        state.pop("last_optimizer_state", None)
        own = _identity(state, path)
        identity = identity or own
        if differing := [key for key in {**identity, **own} if identity.get(key) != own.get(key)]:
            raise UsageError(
                f"{path} is not a checkpoint of the same model as {paths[0]}: "
                f"they differ in {differing[0]}"
            )
        for name, weight in state["model"].items():
            if weight.is_floating_point():
                # fp16 would overflow, and fp32 would not give a copy's weights back exactly.
                sums[name] = sums.get(name, 0) + weight.double()
        updates.append(_updates(state))
        seeds.add((state.get("cfg") or {}).get("common", {}).get("seed"))
    if len(seeds) > 1:
        say("warning: these have different seeds; the mean of unrelated trainings is of no use")
    means: dict[tuple[int, torch.Size], torch.Tensor] = {}
    for name, total in sums.items():
        weight = state["model"][name]
        key = (weight.data_ptr(), weight.shape)  # shared embeddings stay one tensor in the file
        state["model"][name] = means.setdefault(key, (total / len(paths)).to(weight.dtype))
    save(state, out)
    return updates


def _load(path: Path, device: str) -> dict[str, Any]:
    with explain_failure(str(path)):
        state = torch.load(path, map_location=device, weights_only=True)
    if not isinstance(state, dict) or not {"model", "optimizer_history"} <= state.keys():
        raise UsageError(f"{path} is not a fairseq checkpoint")
    return state


def _updates(state: dict[str, Any]) -> int:
    return int(state["optimizer_history"][-1].get("num_updates", 0))


def _identity(state: dict[str, Any], path: Path) -> dict[str, Any]:
    """What must agree for a mean to make sense. Shapes alone would miss another routing."""
    identity: dict[str, Any] = {}
    args: Any = state.get("args") or (state.get("cfg") or {}).get("model")
    if hasattr(args, "caps_format_version"):
        check_format(args, str(path))
        identity = {f"the block at {at}": block for at, block in read_layout(args).items()}
    for stack in ("encoder", "decoder"):
        for setting in ("attention_heads", "normalize_before"):
            name = f"{stack}_{setting}"
            identity[f"--{name.replace('_', '-')}"] = getattr(args, name, None)
    return identity | {name: weight.shape for name, weight in state["model"].items()}

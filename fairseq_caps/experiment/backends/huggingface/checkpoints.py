"""Trainer's checkpoints, made atomic and checked for damage. They hold only trainable weights."""

from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from fairseq_caps import files
from fairseq_caps.display.progress import say
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.store import plugins
from fairseq_caps.experiment.store.training import list_trainer_checkpoints

STAGING = ".writing"  # the folder into which Trainer saves
_WEIGHTS = "model.safetensors"  # where Trainer looks for them
_CHECKSUM = ".sha256"  # hidden, and so not a part of what it sums


def _trainable(network: Any) -> dict[str, Tensor]:
    return {name: weight for name, weight in network.named_parameters() if weight.requires_grad}


def save_weights(network: Any, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    weights = {name: weight.detach().cpu() for name, weight in _trainable(network).items()}
    safetensors.torch.save_file(weights, folder / _WEIGHTS)


@torch.no_grad()
def load_mean(network: Any, folders: list[Path]) -> None:
    """Give the network the mean of these checkpoints' weights."""
    weights = _trainable(network)
    for count, folder in enumerate(folders, 1):
        stored = safetensors.torch.load_file(folder / _WEIGHTS)
        if stored.keys() != weights.keys():  # which Trainer would pass over in silence
            raise UsageError(f"{folder} names its weights otherwise; restore the same transformers")
        for name, weight in weights.items():
            other = stored[name].to(weight.device)
            weight.copy_(other if count == 1 else weight.lerp(other, 1 / count))


def publish(folder: Path, updates: int, keep: set[int]) -> None:
    """Move a finished checkpoint into place, and delete the earlier ones but for `keep`."""
    written = folder / STAGING / f"checkpoint-{updates}"
    files.write_text(written / _CHECKSUM, plugins.checksum(written))
    with files.atomic(folder / written.name) as partial:
        written.replace(partial)
    files.remove(folder / STAGING)
    for earlier, path in list_trainer_checkpoints(folder).items():
        if earlier not in {*keep, updates}:
            files.remove(path)


def discard_damaged(folder: Path) -> int:
    """Delete the first damaged checkpoint and all later ones. Give the updates of the last left.

    The later ones go too, since the damaged one may have to be averaged, and so made again.
    """
    files.remove(folder / STAGING)
    done, is_spoilt = 0, False
    for updates, path in list_trainer_checkpoints(folder).items():
        if not _is_intact(path):
            say(f"warning: {path} is damaged, so its updates are made again")
            is_spoilt = True
        if is_spoilt:
            files.remove(path)
        else:
            done = updates
    return done


def _is_intact(path: Path) -> bool:
    stored = path / _CHECKSUM
    return stored.is_file() and stored.read_bytes() == plugins.checksum(path).encode()

"""The mean of several checkpoints of one model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.backends.fairseq import checkpoints
from fairseq_caps.experiment.store.training import LAST
from fairseq_caps.models import dictionaries
from fairseq_caps.models.checkpoints import save, stored_layout


def average(
    paths: Sequence[Path], out: Path, *, ema: bool = False, of_one_training: bool = False
) -> list[int]:
    """Write the mean of the weights, without the optimiser, and give each input's updates.

    With `ema`, the weights are the moving average that fairseq stored beside the model's own.
    With `of_one_training`, their starts are not compared, since moving a run renames its start.
    """
    for index, path in enumerate(paths):
        if not path.is_file():
            raise UsageError(f"{path} is not a file")
        if out.exists() and out.samefile(path):
            raise UsageError(f"{out} is one of the checkpoints to average; write to another file")
        if any(path.samefile(other) for other in paths[:index]):
            raise UsageError(f"{path} is given twice")
    sums: dict[str, torch.Tensor] = {}
    updates, starts = [], set()
    identity = symbols = None
    for path in paths:
        state = checkpoints.load(path, "cpu")
        state.pop("last_optimizer_state", None)
        extra = state.get("extra_state") or {}
        extra.pop("ema_fp32_params", None)
        if (ema_weights := extra.pop("ema", None)) and ema:
            if lost := sorted(state["model"].keys() - ema_weights.keys()):
                raise UsageError(
                    f"the EMA in {path} lacks {lost[0]}, which fairseq drops from a pre-norm model "
                    "unless this release's plugin is loaded; train it again, or use its own weights"
                )
            state["model"] = ema_weights
        elif ema:
            raise UsageError(f"{path} holds no EMA weights; it was trained without --store-ema")
        described = _identity(state, path)
        identity = identity or described
        differing = [key for key in identity | described if identity.get(key) != described.get(key)]
        if differing:
            raise UsageError(
                f"{path} is not a checkpoint of the same model as {paths[0]}: "
                f"they differ in {differing[0]}"
            )
        if stored := dictionaries.of_checkpoint(state, path):
            if symbols not in (None, stored[0]):
                raise UsageError(f"{path} was trained with other dictionaries than those before it")
            symbols = stored[0]
        for name, weight in state["model"].items():
            if weight.is_floating_point():
                # fp16 would overflow, and fp32 would not give a copy's weights back exactly.
                sums[name] = sums.get(name, 0) + weight.double()
        updates.append(checkpoints.updates_in(state))
        starts.add(_start(state.get("cfg") or {}))
    if len(starts - {None}) > 1 and not of_one_training:
        raise UsageError(
            "these checkpoints began from different seeds or models, and the mean of unrelated "
            "weights does not translate; to combine them, give fairseq-generate --path A:B"
        )
    means: dict[tuple[int, torch.Size], torch.Tensor] = {}
    for name, total in sums.items():
        weight = state["model"][name]
        key = (weight.data_ptr(), weight.shape)  # shared embeddings stay one tensor in the file
        state["model"][name] = means.setdefault(key, (total / len(paths)).to(weight.dtype))
    save({**state, dictionaries.KEY: symbols}, out)
    return updates


def _start(cfg: dict[str, Any]) -> object:
    """Name the seed or model that a training started from; None if it was restored elsewhere."""
    options = cfg.get("checkpoint") or {}
    if options.get("restore_file", LAST) != LAST:
        return None
    return options.get("finetune_from_model") or cfg.get("common", {}).get("seed")


def _identity(state: dict[str, Any], path: Path) -> dict[str, Any]:
    """List what must agree for a mean to make sense. Shapes alone would miss another routing."""
    args: Any = state.get("args") or (state.get("cfg") or {}).get("model")
    layout = stored_layout(args, str(path))
    identity: dict[str, Any] = {f"the block at {at}": block for at, block in layout.items()}
    for stack in ("encoder", "decoder"):
        for setting in ("attention_heads", "normalize_before"):
            name = f"{stack}_{setting}"
            identity[f"--{name.replace('_', '-')}"] = getattr(args, name, None)
    return identity | {name: weight.shape for name, weight in state["model"].items()}

"""The checkpoint format: its version, writing it, and checking it against a training's flags.

A checkpoint is fairseq's own. Our settings, and `caps_format_version`, are among the model's
arguments in it, so its weights are nothing but tensors and can be averaged.
"""

import logging
import os
import re
import zipfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from fairseq_caps import files
from fairseq_caps.errors import UsageError
from fairseq_caps.models.flags import Layout, flag_name, read_layout

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1

_SHAPE_SETTINGS = ("num_output", "ffn_dim", "keep_out_proj")


def check_format(args: Namespace, source: str = "the checkpoint") -> None:
    """Refuse model arguments from a later release, whose meaning this one cannot know."""
    if args.caps_format_version > FORMAT_VERSION:
        raise UsageError(
            f"{source} has format version {args.caps_format_version}, and this fairseq-caps reads "
            f"up to {FORMAT_VERSION}; upgrade fairseq-caps"
        )


def check_resume(path: str, args: Any, keeps_optimizer: bool = False) -> None:
    """Stop a training whose routing differs from that of the checkpoint it starts from."""
    stored_args = stored_model_args(path)
    was, now = (getattr(one, "caps_freeze_base", False) for one in (stored_args, args))
    if keeps_optimizer and was != now:
        raise UsageError(
            f"{path} was trained with --caps-freeze-base {_show(was)}, not {_show(now)}, so its "
            "optimiser does not fit; start from it with --finetune-from-model and a new --save-dir"
        )
    stored: Layout = {}
    if hasattr(stored_args, "caps_format_version"):
        check_format(stored_args, path)
        stored = read_layout(stored_args)
    wanted = read_layout(args) if hasattr(args, "caps_format_version") else {}

    changes, same_weights = _compare(stored, wanted)
    if not changes:
        return
    message = f"{path} was trained with {'; '.join(changes)}"
    if not same_weights:
        advice = "give its own settings" if stored else "add blocks with fairseq-caps graft"
        raise UsageError(f"{message}. Its weights do not fit this model; {advice}")
    if not args.caps_allow_change:
        raise UsageError(f"{message}. Give its own settings, or add --caps-allow-change")
    logger.warning("%s. Going on, because of --caps-allow-change", message)


def save(state: dict[str, Any], out: Path) -> None:
    with files.atomic(out) as partial, open(partial, "wb") as file:
        try:
            torch.save(state, file)
        except RuntimeError as error:  # torch buries the system's error under its own
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None


@contextmanager
def explain_failure(path: str) -> Iterator[None]:
    """Tell the two usual failures to load a checkpoint in one line; let others pass as they are."""
    try:
        yield
    except Exception as error:  # what torch raises depends on where the file is damaged
        if refused := re.search(r"Unsupported global: GLOBAL (\S+)", str(error)):
            raise UsageError(
                f"{path} holds a {refused[1]}, which torch's safe loading refuses"
            ) from error
        if os.access(path, os.R_OK) and not zipfile.is_zipfile(path):
            raise UsageError(f"{path} is cut short or is not a checkpoint") from error
        raise


def stored_model_args(path: str) -> Any:
    with explain_failure(path):
        state = torch.load(path, map_location="meta")  # "meta" leaves the weights on the disk
    with suppress(AttributeError, KeyError, TypeError):
        # fairseq too prefers the older `args`.
        if args := state.get("args") or state["cfg"]["model"]:
            return args
    raise UsageError(f"{path} is not a fairseq checkpoint: it holds no model settings")


def _compare(stored: Layout, wanted: Layout) -> tuple[list[str], bool]:
    """The differences, in words, and whether the stored weights fit in spite of them."""
    if stored.keys() != wanted.keys():
        old, new = (",".join(map(str, layout)) or "none" for layout in (stored, wanted))
        return [f"--caps-positions {old}, not {new}"], False
    changes: dict[str, str] = {}
    same_weights = True
    for position, before in stored.items():
        after = wanted[position]
        # Under another routing, iterations and temperature differ as a matter of course.
        same_routing = before.routing == after.routing
        names = ("iterations", "em_temperature") if same_routing else ("routing",)
        for name in (*names, *_SHAPE_SETTINGS):
            old, new = (_show(getattr(settings, name)) for settings in (before, after))
            if old != new:
                changes.setdefault(name, f"{flag_name(name)} {old}, not {new}")
                if name in _SHAPE_SETTINGS or "em" in (old, new):  # only EM has betas
                    same_weights = False
    return list(changes.values()), same_weights


def _show(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return str(value)

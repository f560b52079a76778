"""The checkpoint format's version, and the check of a checkpoint against a training's flags.

A checkpoint is fairseq's own. Our settings, and `caps_format_version`, are among the model's
arguments in it, so its weights are nothing but tensors and can be averaged.
"""

import logging
import os
import re
import zipfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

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


def check_resume(path: str, args: Any) -> None:
    """Stop a training whose routing differs from that of the checkpoint it starts from."""
    stored_args = _stored_model_args(path)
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
        raise UsageError(f"{message}. Its weights do not fit this model; give its own settings")
    if not args.caps_allow_change:
        raise UsageError(f"{message}. Give its own settings, or add --caps-allow-change")
    logger.warning("%s. Going on, because of --caps-allow-change", message)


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


def _stored_model_args(path: str) -> Any:
    with explain_failure(path):
        state = torch.load(path, map_location="meta")  # "meta" leaves the weights on the disk
    if not isinstance(state, dict) or not (state.get("args") or state.get("cfg")):
        raise UsageError(f"{path} is not a fairseq checkpoint: it holds no model settings")
    return state.get("args") or state["cfg"]["model"]  # fairseq too prefers the older `args`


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

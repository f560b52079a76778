"""The checkpoint format: its version, writing it, and checking it against a training's flags.

A checkpoint is fairseq's own. Our settings, and `caps_format_version`, are among the model's
arguments in it, so its weights are nothing but tensors and can be averaged.
"""

import logging
import os
import re
import zipfile
import zlib
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from fairseq_caps import files
from fairseq_caps.errors import UsageError, check_format_version
from fairseq_caps.models import pruning
from fairseq_caps.models.flags import Layout, read_disagreement, read_layout, read_positions
from fairseq_caps.routing.attach import MergerSpec
from fairseq_caps.routing.options import flag_name
from fairseq_caps.routing.positions import format_positions
from fairseq_caps.routing.registry import (
    PLUGINS_VARIABLE,
    RESERVED,
    built_in_mergers,
    registered_mergers,
)

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2
_FOLDER = 0x10  # among the attributes of a zip file's member


def stored_layout(args: Namespace, source: str) -> Layout:
    """Read the mergers of stored model arguments. Refuse a newer format, or an unknown merger."""
    if hasattr(args, "caps_format_version"):
        check_format_version(source, args.caps_format_version, FORMAT_VERSION)
        if read_positions(args):
            _check_merger(args, source)
    return read_layout(args)


def _check_merger(args: Namespace, source: str) -> None:
    """Check that the stored name still means the merger that it meant.

    A plugin's merger and a built-in one may have the same name, and even the same weights.
    """
    name = args.caps_routing
    is_known = name in registered_mergers()
    was_built_in = name in RESERVED or getattr(args, "merger_is_built_in", False)
    is_built_in = name in built_in_mergers()
    if not is_known or (is_built_in and not was_built_in):
        raise UsageError(
            f"{source} needs the merger {name}, which no plugin has registered; name the file that "
            f"defines it in {PLUGINS_VARIABLE}, or give fairseq the --user-dir that does"
        )
    if was_built_in and not is_built_in:
        raise UsageError(f"{source} has the built-in merger {name}, which a plugin has replaced")


def check_resume(path: str, stored_args: Any, args: Any, keeps_optimizer: bool = False) -> None:
    """Stop a training whose merger differs from that of the checkpoint it starts from."""
    if keeps_optimizer and (changes := _changes(_freezing(stored_args), _freezing(args))):
        raise UsageError(
            f"{path} was trained with {changes[0]}, so its optimiser does not fit; start from it "
            "with --finetune-from-model and a new --save-dir"
        )
    stored, wanted = stored_layout(stored_args, path), read_layout(args)
    if stored and not pruning.is_requested(stored_args):
        stored = {new: stored[old] for old, new in pruning.new_positions(stored, args).items()}
    changes = _layout_changes(stored, wanted)
    if keeps_optimizer:
        changes += _changes(_loss_weights(stored_args, wanted), _loss_weights(args, wanted))
    if not changes:
        return
    message = f"{path} was trained with {'; '.join(changes)}"
    if _shapes(stored) != _shapes(wanted):
        advice = "give its own settings" if stored else "add blocks with fairseq-caps graft"
        raise UsageError(f"{message}. Its weights do not fit this model; {advice}")
    if not args.caps_allow_change:
        raise UsageError(f"{message}. Give its own settings, or add --caps-allow-change")
    logger.warning("%s. Continuing, because of --caps-allow-change", message)


def save(state: dict[str, Any], out: Path) -> None:
    with files.atomic(out) as partial, open(partial, "wb") as file:
        try:
            torch.save(state, file)
        except RuntimeError as error:  # torch buries the system's error under its own
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def has_damaged_bytes(archive: zipfile.ZipFile) -> bool:
    """Check the CRC that torch stores of each tensor, unless told not to, and never checks."""
    try:
        for member in archive.infolist():
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                return True
            if member.external_attr & _FOLDER and member.file_size:  # torch would read nothing
                return True
            with archive.open(member) as content:
                while member.CRC and content.read(1 << 22):
                    pass
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError):
        return True
    return False


def verify(path: str) -> None:
    """Refuse a zip file with damaged bytes. Any other file may be of torch's older format."""
    try:
        archive = zipfile.ZipFile(path)
    except (OSError, NotImplementedError, ValueError, zipfile.BadZipFile):
        return
    with archive:
        if has_damaged_bytes(archive):
            raise UsageError(f"{path} is damaged: its bytes do not match their checksums")


@contextmanager
def explain_failure(path: str) -> Iterator[None]:
    """Turn the usual failures to load a checkpoint into one line, and let others pass."""
    try:
        yield
    except Exception as error:  # what torch raises depends on where the file is damaged
        if refused := re.search(r"Unsupported global: GLOBAL (\S+)", str(error)):
            raise UsageError(
                f"{path} holds a {refused[1]}, which torch's safe loading refuses"
            ) from error
        if os.access(path, os.R_OK) and not zipfile.is_zipfile(path):
            raise UsageError(f"{path} is cut short or is not a checkpoint") from error
        verify(path)
        raise


def without_weights(path: str) -> Any:
    with explain_failure(path):
        return torch.load(path, map_location="meta")


def stored_model_args(path: str) -> Any:
    return model_args(without_weights(path), path)


def model_args(state: Any, path: str) -> Any:
    with suppress(AttributeError, KeyError, TypeError):
        # fairseq too prefers the older `args`.
        if args := state.get("args") or state["cfg"]["model"]:
            return args
    raise UsageError(f"{path} is not a fairseq checkpoint: it holds no model settings")


def _changes(stored: dict[str, object], wanted: dict[str, object]) -> list[str]:
    """Describe each setting that both have, and that differs."""
    return [
        f"{flag_name(name)} {_show(stored[name])}, not {_show(wanted[name])}"
        for name in stored
        if name in wanted and stored[name] != wanted[name]
    ]


def _layout_changes(stored: Layout, wanted: Layout) -> list[str]:
    if stored.keys() != wanted.keys():
        return [f"--caps-positions {format_positions(stored)}, not {format_positions(wanted)}"]
    changes = []
    for position in stored:
        changes += _changes(_settings(stored[position]), _settings(wanted[position]))
    return list(dict.fromkeys(changes))


def _freezing(args: Any) -> dict[str, object]:
    return {"freeze_base": getattr(args, "caps_freeze_base", False)}


def _loss_weights(args: Any, layout: Layout) -> dict[str, object]:
    weights: dict[str, object] = {"loss_weight": 1.0, "disagreement_weight": 0}
    if any(spec.kind.offers("auxiliary_loss") for spec in layout.values()):
        weights["loss_weight"] = getattr(args, "caps_loss_weight", 1.0)
    if positions := read_disagreement(args):
        places = format_positions(positions)
        weights["disagreement_weight"] = f"{args.caps_disagreement_weight} at {places}"
    return weights


def _settings(spec: MergerSpec) -> dict[str, object]:
    return {"routing": spec.kind.name, **dict(spec.options), "keep_out_proj": spec.keep_out_proj}


def _shapes(layout: Layout) -> dict[object, torch.Size]:
    with torch.random.fork_rng(devices=[]):
        return {
            (position, name): weight.shape
            for position, spec in layout.items()
            for name, weight in spec.build().state_dict().items()
        }


def _show(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return str(value)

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
from fairseq_caps.routing.registry import (
    PLUGINS_VARIABLE,
    RESERVED,
    built_in_mergers,
    registered_mergers,
)

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2
_FOLDER = 0x10  # among the attributes of a zip file's member


class MissingMergerError(UsageError):
    """A checkpoint holds its merger's name, and never its code."""

    def __init__(self, source: str, merger: str) -> None:
        super().__init__(source, merger)
        self.source, self.merger = source, merger

    def __str__(self) -> str:
        return (
            f"{self.source} needs the merger {self.merger}, which no plugin has registered; name "
            f"the file that defines it in {PLUGINS_VARIABLE}, or give fairseq the --user-dir that "
            "does"
        )


def stored_layout(args: Namespace, source: str) -> Layout:
    """The mergers of stored model arguments, if this release and its plugins can know them."""
    if hasattr(args, "caps_format_version"):
        check_format_version(source, args.caps_format_version, FORMAT_VERSION)
        if read_positions(args):
            _check_merger(args, source)
    return read_layout(args)


def _check_merger(args: Namespace, source: str) -> None:
    """A plugin's merger and one of ours may have the same name, and even the same weights."""
    name = args.caps_routing
    is_known = name in registered_mergers()
    was_ours = name in RESERVED or getattr(args, "merger_is_built_in", False)
    is_ours = name in built_in_mergers()
    if not is_known or (is_ours and not was_ours):
        raise MissingMergerError(source, name)
    if was_ours and not is_ours:
        raise UsageError(f"{source} has the built-in merger {name}, which a plugin has replaced")


def check_resume(path: str, args: Any, keeps_optimizer: bool = False) -> None:
    """Stop a training whose merger differs from that of the checkpoint it starts from."""
    stored_args = stored_model_args(path)
    was, now = (getattr(one, "caps_freeze_base", False) for one in (stored_args, args))
    if keeps_optimizer and was != now:
        raise UsageError(
            f"{path} was trained with --caps-freeze-base {_show(was)}, not {_show(now)}, so its "
            "optimiser does not fit; start from it with --finetune-from-model and a new --save-dir"
        )
    stored, wanted = stored_layout(stored_args, path), read_layout(args)
    if stored and not pruning.is_asked(stored_args):
        stored = {new: stored[old] for old, new in pruning.moved(stored, args).items()}
    changes = _changes(stored, wanted)
    was, now = (getattr(one, "caps_loss_weight", 1.0) for one in (stored_args, args))
    has_loss = any(spec.kind.offers("auxiliary_loss") for spec in wanted.values())
    if keeps_optimizer and has_loss and was != now:
        changes.append(f"--caps-loss-weight {was}, not {now}")
    was, now = map(_disagreement, (stored_args, args))
    if keeps_optimizer and was != now:
        changes.append(f"--caps-disagreement-weight {was}, not {now}")
    if not changes:
        return
    message = f"{path} was trained with {'; '.join(changes)}"
    if _shapes(stored) != _shapes(wanted):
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


def has_damaged_bytes(archive: zipfile.ZipFile) -> bool:
    """torch stores a CRC of each tensor, unless it is told not to, and never checks one."""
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
    """What is no zip file is left for loading to judge: it may be of torch's older format."""
    try:
        archive = zipfile.ZipFile(path)
    except (OSError, NotImplementedError, ValueError, zipfile.BadZipFile):
        return
    with archive:
        if has_damaged_bytes(archive):
            raise UsageError(f"{path} is damaged: its bytes do not match their checksums")


@contextmanager
def explain_failure(path: str) -> Iterator[None]:
    """Tell the usual failures to load a checkpoint in one line; let others pass as they are."""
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
    state = without_weights(path)
    with suppress(AttributeError, KeyError, TypeError):
        # fairseq too prefers the older `args`.
        if args := state.get("args") or state["cfg"]["model"]:
            return args
    raise UsageError(f"{path} is not a fairseq checkpoint: it holds no model settings")


def _disagreement(args: Any) -> str:
    positions = ",".join(map(str, read_disagreement(args)))
    return f"{args.caps_disagreement_weight} at {positions}" if positions else "0"


def _changes(stored: Layout, wanted: Layout) -> list[str]:
    if stored.keys() != wanted.keys():
        old, new = (",".join(map(str, layout)) or "none" for layout in (stored, wanted))
        return [f"--caps-positions {old}, not {new}"]
    changes: dict[str, str] = {}
    for position in stored:
        before, after = _settings(stored[position]), _settings(wanted[position])
        for name in (name for name in before if name in after and before[name] != after[name]):
            change = f"{flag_name(name)} {_show(before[name])}, not {_show(after[name])}"
            changes.setdefault(name, change)
    return list(changes.values())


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

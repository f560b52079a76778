"""A checkpoint's own dictionaries: storing them, and holding its weights to them.

A row of an embedding stands for one symbol. With another dictionary of the same size, the weights
would load without a word and mean something else.
"""

import logging
import re
from argparse import Namespace
from collections.abc import Mapping, MutableMapping
from pathlib import Path
from typing import Any

import torch
from fairseq.data import Dictionary
from fairseq.tasks.translation import TranslationTask
from torch import Tensor

from fairseq_caps.errors import UsageError

logger = logging.getLogger(__name__)

KEY = "caps_dictionaries"  # in a checkpoint
_STACKS = {"encoder": "source", "decoder": "target"}
_BY_SYMBOL = re.compile(r"(encoder|decoder)\.(embed_tokens\.weight|output_projection\.\w+)")
# Where a run folder and an export keep the dictionaries, from a model of theirs.
_FOLDERS = {
    "run.json": ("data/data-bin", r"(systems/[^/]+|start)/seed\d+/.*"),
    "export.json": ("data-bin", "model.pt"),
}

Symbols = dict[str, str]  # for the encoder and the decoder, one symbol a line
Orders = dict[str, Tensor]  # for each that differs, the stored row of each wanted symbol


def of_task(task: Any) -> Symbols | None:
    if not isinstance(task, TranslationTask):
        return None
    found = {stack: getattr(task, f"{side}_dictionary") for stack, side in _STACKS.items()}
    return {stack: "\n".join(one.symbols) for stack, one in found.items()}


def of_checkpoint(state: Mapping[str, Any], path: Path) -> tuple[Symbols, str] | None:
    """Its symbols, and where they are from. One that holds none may still have its data."""
    if state.get(KEY):
        return state[KEY], "its own"
    settings = state.get("args") or (state.get("cfg") or {}).get("task") or {}
    task = vars(settings) if isinstance(settings, Namespace) else settings
    folder = _folder_beside(path.resolve())
    is_sure = folder is not None
    folder = folder or Path(str(task.get("data") or "").split(":")[0])
    langs = [task.get(f"{side}_lang") for side in _STACKS.values()]
    if not all(langs):  # as fairseq infers them
        pairs = (re.match(r"[^.]+\.([^.-]+)-([^.-]+)\.", one.name) for one in folder.glob("*.idx"))
        langs = next((list(pair.groups()) for pair in pairs if pair), langs)
    found = {}
    for stack, lang in zip(_STACKS, langs, strict=True):
        file, rows = folder / f"dict.{lang}.txt", state["model"].get(f"{stack}.embed_tokens.weight")
        # A file that is younger than the checkpoint has been made again since.
        if not file.is_file() or not (is_sure or file.stat().st_mtime <= path.stat().st_mtime):
            return None
        symbols = Dictionary.load(str(file)).symbols
        if rows is None or len(rows) != len(symbols):
            return None
        found[stack] = "\n".join(symbols)
    return found, f"that in {folder}, where it was trained"


def _folder_beside(path: Path) -> Path | None:
    for parent in path.parents:
        for record, (folder, place) in _FOLDERS.items():
            if (
                re.fullmatch(place, path.relative_to(parent).as_posix())
                and (parent / record).exists()
            ):
                return parent / folder
    return None


def orders_for(state: Mapping[str, Any], path: str, task: Any) -> Orders:
    """How to rearrange a checkpoint's rows for the task. Refuses dictionaries of other symbols."""
    if not (wanted := of_task(task)) or not (own := of_checkpoint(state, Path(path))):
        return {}
    orders = {}
    for stack in (stack for stack in _STACKS if own[0][stack] != wanted[stack]):
        stored, given = (symbols[stack].split("\n") for symbols in (own[0], wanted))
        start = f"{path} does not go with this {_STACKS[stack]} dictionary"
        if sorted(stored) != sorted(given):
            raise UsageError(
                f"{start}: {own[1]} has {len(stored):,} symbols and this has {len(given):,}, of "
                f"which {len({*stored} & {*given}):,} are the same; binarise the data with the "
                "checkpoint's dictionaries"
            )
        weights = state["model"]
        if "decoder.output_projection.weight" not in weights or any(
            "adaptive" in k for k in weights
        ):
            raise UsageError(f"{start}, which has its symbols in another order than {own[1]}")
        rows = {symbol: row for row, symbol in enumerate(stored)}
        orders[stack] = torch.tensor([rows[symbol] for symbol in given])
        logger.warning("the %s rows of %s are put in this dictionary's order", _STACKS[stack], path)
    return orders


def rearrange(weights: MutableMapping[str, Tensor], orders: Orders) -> None:
    for name in weights:
        if (found := _BY_SYMBOL.fullmatch(name)) and found[1] in orders:
            weights[name] = weights[name][orders[found[1]]]

"""A checkpoint's own dictionaries: storing them, and holding its weights to them.

A row of an embedding stands for one symbol. With another dictionary of the same size, the weights
would load silently, and mean something else.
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
    "run.json": ("data/data-bin", r"(systems/[^/]+|start)/seed\d+/.*|start/model\.pt"),
    "export.json": ("data-bin", "model.pt"),
}

Symbols = dict[str, str]  # for the encoder and the decoder, one symbol a line
Orders = dict[str, Tensor]  # for each that differs, the stored row of each wanted symbol


def placeholder(size: int) -> Dictionary:
    """Make a dictionary of this size, for a model that is built without data."""
    dictionary = Dictionary()
    while len(dictionary) < size:
        dictionary.add_symbol(str(len(dictionary)))
    return dictionary


def of_task(task: Any) -> Symbols | None:
    if not isinstance(task, TranslationTask):
        return None
    source, target = task.source_dictionary.symbols, task.target_dictionary.symbols
    return {"encoder": "\n".join(source), "decoder": "\n".join(target)}


def of_checkpoint(
    state: Mapping[str, Any], path: Path, *, is_foreign: bool = False
) -> tuple[Symbols, str] | None:
    """Return a checkpoint's symbols, from itself or else its data, and words for their source.

    With `is_foreign`, the data of a run folder that holds it is not taken for its own.
    """
    if state.get(KEY):
        return state[KEY], "its own"
    settings = state.get("args") or (state.get("cfg") or {}).get("task") or {}
    task = vars(settings) if isinstance(settings, Namespace) else settings
    folder = None if is_foreign else _stored_data_bin(path.resolve())
    is_sure = folder is not None
    folder = folder or Path(str(task.get("data") or "").split(":")[0])
    langs = [task.get(f"{side}_lang") for side in _STACKS.values()]
    if not all(langs):  # as fairseq infers them
        pairs = (re.match(r"[^.]+\.([^.-]+)-([^.-]+)\.", idx.name) for idx in folder.glob("*.idx"))
        langs = next((list(pair.groups()) for pair in pairs if pair), langs)
    by_stack = {}
    for stack, lang in zip(_STACKS, langs, strict=True):
        file, rows = folder / f"dict.{lang}.txt", state["model"].get(f"{stack}.embed_tokens.weight")
        # A file that is younger than the checkpoint has been made again since.
        if not file.is_file() or not (is_sure or file.stat().st_mtime <= path.stat().st_mtime):
            return None
        symbols = Dictionary.load(str(file)).symbols
        if rows is None or len(rows) != len(symbols):
            return None
        by_stack[stack] = "\n".join(symbols)
    return by_stack, f"that in {folder}, where it was trained"


def _stored_data_bin(checkpoint: Path) -> Path | None:
    """Find the data-bin of the run folder or export that holds this checkpoint, if one does."""
    for parent in checkpoint.parents:
        relative = checkpoint.relative_to(parent).as_posix()
        for record, (folder, pattern) in _FOLDERS.items():
            if re.fullmatch(pattern, relative) and (parent / record).exists():
                return parent / folder
    return None


def row_orders(state: Mapping[str, Any], path: str, task: Any) -> Orders:
    """Work out how to reorder a checkpoint's rows for the task. Refuse any other symbols."""
    if not (task_symbols := of_task(task)) or not (trained := of_checkpoint(state, Path(path))):
        return {}
    (stored_symbols, origin), orders = trained, {}
    for stack, side in _STACKS.items():
        stored, wanted = stored_symbols[stack].split("\n"), task_symbols[stack].split("\n")
        if stored == wanted:
            continue
        mismatch = f"{path} does not go with this {side} dictionary"
        if sorted(stored) != sorted(wanted):
            raise UsageError(
                f"{mismatch}: {origin} has {len(stored):,} symbols and this has {len(wanted):,}, "
                f"of which {len({*stored} & {*wanted}):,} are the same; binarise the data with the "
                "checkpoint's dictionaries"
            )
        is_adaptive = any("adaptive" in name for name in state["model"])
        if is_adaptive or "decoder.output_projection.weight" not in state["model"]:
            raise UsageError(f"{mismatch}, which has its symbols in another order than {origin}")
        rows = {symbol: row for row, symbol in enumerate(stored)}
        orders[stack] = torch.tensor([rows[symbol] for symbol in wanted])
        logger.warning("the %s rows of %s are put in this dictionary's order", side, path)
    return orders


def reorder(weights: MutableMapping[str, Tensor], orders: Orders) -> None:
    for name in weights:
        if (match := _BY_SYMBOL.fullmatch(name)) and match[1] in orders:
            weights[name] = weights[name][orders[match[1]]]

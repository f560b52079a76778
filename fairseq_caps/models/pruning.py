"""fairseq's pruning of layers, as after LayerDrop: a merger stays or goes with its layer."""

from collections.abc import Collection, Iterable
from typing import Any

from fairseq_caps.errors import OptionError
from fairseq_caps.models.flags import read_disagreement, read_positions
from fairseq_caps.routing.positions import Position, format_positions

_KEPT = {stack: f"{stack}_layers_to_keep" for stack in ("encoder", "decoder")}


def is_requested(args: Any) -> bool:
    return any(getattr(args, name, None) for name in _KEPT.values())


def new_positions(positions: Iterable[Position], args: Any) -> dict[Position, Position]:
    """Map each position whose layer is kept to its place in the pruned model."""
    moved = {}
    for position in positions:
        if not (kept := _layers(getattr(args, _KEPT[position.stack], None))):
            moved[position] = position
        elif position.layer - 1 in kept:
            moved[position] = position._replace(layer=kept.index(position.layer - 1) + 1)
    return moved


def update_args(args: Any, stored: Any, overridden: Collection[str]) -> None:
    """Renumber the positions in `args`, which are the `stored` arguments with some overridden."""
    for stack, name in _KEPT.items():
        depth, text = getattr(stored, f"{stack}_layers"), getattr(args, name, None)
        kept = _layers(text) if text else range(depth)
        if not kept or len(set(kept)) < len(kept) or kept[-1] >= depth:
            reason = f"give different layers from 0 to {depth - 1}, as text such as '0,{depth - 1}'"
            raise OptionError(name, repr(text), reason)
        # For both, since fairseq drops every layer of a stack that has no list.
        setattr(args, name, ",".join(map(str, kept)))
    if not hasattr(stored, "caps_format_version"):
        return
    if "caps_positions" not in overridden:
        left = new_positions(read_positions(stored), args).values()
        args.caps_positions = format_positions(left)
        args.caps_freeze_base = bool(left) and getattr(args, "caps_freeze_base", False)
    if disagreeing := read_disagreement(stored):
        if left := new_positions(disagreeing, args).values():
            args.caps_disagreement_positions = format_positions(left)
        else:
            args.caps_disagreement_positions, args.caps_disagreement_weight = "all", 0.0


def _layers(text: object) -> list[int]:
    """Parse a list such as "0,2,5" into sorted numbers. Anything else gives an empty list."""
    parts = [part.strip() for part in text.split(",")] if isinstance(text, str) else [""]
    return sorted(map(int, parts)) if all(part.isdecimal() for part in parts) else []

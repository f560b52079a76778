"""fairseq's pruning of layers, as after LayerDrop: a merger stays or goes with its layer."""

from collections.abc import Collection, Iterable
from typing import Any

from fairseq_caps.errors import OptionError
from fairseq_caps.models.flags import read_disagreement, read_positions
from fairseq_caps.routing.positions import Position

_KEPT = {stack: f"{stack}_layers_to_keep" for stack in ("encoder", "decoder")}


def is_asked(args: Any) -> bool:
    return any(getattr(args, name, None) for name in _KEPT.values())


def moved(positions: Iterable[Position], args: Any) -> dict[Position, Position]:
    """Where each one is once the layers of `args` are pruned, if it is left."""
    found = {}
    for position in positions:
        if not (kept := _layers(getattr(args, _KEPT[position.stack], None))):
            found[position] = position
        elif position.layer - 1 in kept:
            found[position] = position._replace(layer=kept.index(position.layer - 1) + 1)
    return found


def follow(args: Any, stored: Any, given: Collection[str]) -> None:
    """Complete a model's `args`, in which the settings named in `given` replaced `stored` ones."""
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
    if "caps_positions" not in given:
        left = moved(read_positions(stored), args).values()
        args.caps_positions = ",".join(map(str, left)) or "none"
        args.caps_freeze_base = bool(left) and getattr(args, "caps_freeze_base", False)
    if disagreeing := read_disagreement(stored):
        left = moved(disagreeing, args).values()
        args.caps_disagreement_positions = ",".join(map(str, left)) or "all"
        args.caps_disagreement_weight *= bool(left)


def _layers(text: object) -> list[int]:
    """From 0 and in order, as fairseq takes them; none if the text is no such list."""
    parts = [part.strip() for part in text.split(",")] if isinstance(text, str) else [""]
    return sorted(map(int, parts)) if all(part.isdecimal() for part in parts) else []

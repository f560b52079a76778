"""A model's mergers by position, and the tokens that go into them."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor, nn

from fairseq_caps.routing import Merger
from fairseq_caps.routing.attach import Inputs, watching
from fairseq_caps.routing.positions import Position


def layer_at(model: Any, position: Position) -> Any:
    return getattr(model, position.stack).layers[position.layer - 1]


def attention_at(model: Any, position: Position) -> Any:
    return getattr(layer_at(model, position), attention_name(position))


def attention_name(position: Position) -> str:
    return "encoder_attn" if position.kind == "ED" else "self_attn"


def mergers_of(model: Any, offering: str | None = None) -> dict[Position, Merger]:
    """Find the mergers, or those with the method `offering`, in the order that they run."""
    mergers = {}
    for stack, kinds in (("encoder", ("Enc",)), ("decoder", ("Dec", "ED"))):
        # By children, since under LayerDrop a loop over the list itself draws random numbers.
        for number, layer in enumerate(getattr(model, stack).layers.children(), 1):
            for position in (Position(kind, number) for kind in kinds):
                merger = getattr(getattr(layer, attention_name(position), None), "out_proj", None)
                if isinstance(merger, Merger) and (not offering or merger.offers(offering)):
                    mergers[position] = merger
    return mergers


@contextlib.contextmanager
def record_tokens(
    model: Any, mergers: Mapping[Position, nn.Module], source: Tensor, previous: Tensor
) -> Iterator[dict[Position, Inputs]]:
    """Record each merger's inputs in a forward pass. The table is complete after the block.

    They are `(n, d)`, sentence by sentence, with the padding left out. A plain output projection
    may stand for a merger.
    """
    inputs: dict[Position, Inputs] = {}
    with watching(mergers, inputs.__setitem__):
        yield inputs
    for position, (heads, query) in inputs.items():
        tokens = source if position.kind == "Enc" else previous
        real = tokens.ne(getattr(model, position.stack).padding_idx)
        parts = (heads,) if query is None else (heads, query)
        inputs[position] = Inputs(*(part.transpose(0, 1)[real] for part in parts))  # from (t, b, d)

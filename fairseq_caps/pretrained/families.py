"""Where a model's attentions and their output projections are."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import nn

from fairseq_caps.errors import OptionError, UsageError
from fairseq_caps.routing.positions import KINDS, Position

# As in PEFT: a list of dotted endings, or a regular expression for the whole name.
Names = str | Sequence[str]
Targets = Names | Mapping[str, Names]

_T5 = {
    "Enc": r"(.*\.)?encoder\..*\.SelfAttention\.o",
    "Dec": r"(.*\.)?decoder\..*\.SelfAttention\.o",
    "ED": ["EncDecAttention.o"],
}
_BART = {
    "Enc": r"(.*\.)?encoder\..*\.self_attn\.out_proj",
    "Dec": r"(.*\.)?decoder\..*\.self_attn\.out_proj",
    "ED": ["encoder_attn.out_proj"],
}
_BERT = ["attention.output.dense"]
_VIT = ["attention.o_proj", "attention.output.dense"]  # it depends on the release

# By `config.model_type`.
FAMILIES: dict[str, Targets] = {
    "t5": _T5,
    "bart": _BART,
    "marian": _BART,
    "bert": _BERT,
    "roberta": _BERT,
    "vit": _VIT,
    "dinov2": _VIT,
    "gpt2": ["attn.c_proj"],
    "llama": ["self_attn.o_proj"],
}
_HEAD_COUNTS = ("num_heads", "n_heads", "num_attention_heads", "n_head")


class Place(NamedTuple):
    name: str  # of the projection, in the model
    attention: nn.Module
    path: str  # of the projection, in the attention

    @property
    def projection(self) -> Any:
        return self.attention.get_submodule(self.path)

    def widths(self) -> tuple[int, int]:
        """Of the heads side by side, and of the model."""
        linear = self.projection
        if hasattr(linear, "in_features"):
            return linear.in_features, linear.out_features
        if hasattr(linear, "nx"):  # GPT-2's Conv1D
            return linear.nx, linear.nf
        raise UsageError(f"{self.name} is a {type(linear).__name__}, and no linear projection")

    def heads(self) -> int:
        for holder in (*self.attention.modules(), getattr(self.attention, "config", None)):
            for name in _HEAD_COUNTS:
                if isinstance(count := getattr(holder, name, None), int):
                    return count
        raise UsageError(f"the attention of {self.name} does not tell its heads; set its num_heads")


def find_places(model: nn.Module, targets: Targets | None) -> dict[Position, Place]:
    """Every position that the model has."""
    config = getattr(model, "config", None)
    family = getattr(config, "model_type", type(model).__name__)
    wanted = FAMILIES.get(family) if targets is None else targets
    if wanted is None:
        raise UsageError(
            f"{family} is none of {', '.join(FAMILIES)}; name its attentions' output projections, "
            'as in target_modules=["self_attn.o_proj"]'
        )
    if isinstance(wanted, Mapping):
        if not wanted or wanted.keys() - set(KINDS):
            raise OptionError("target_modules", wanted, f"its keys must be of {', '.join(KINDS)}")
        found = {kind: _matches(model, names) for kind, names in wanted.items()}
    elif getattr(config, "is_encoder_decoder", False):
        raise OptionError(
            "target_modules", wanted, "an encoder-decoder needs a dict of them, by Enc, Dec and ED"
        )
    else:
        matches = _matches(model, wanted)
        parts = (part for place in matches for part in place.attention.modules())
        found = {"Dec" if any(getattr(p, "is_causal", False) for p in parts) else "Enc": matches}
    # A known family may lack a part, as T5EncoderModel does.
    if not (any if targets is None else all)(found.values()):
        raise OptionError("target_modules", wanted, f"no module of this {family} is so named")
    places = {
        Position(kind, layer): place
        for kind, matches in found.items()
        for layer, place in enumerate(matches, 1)
    }
    if len({place.attention for place in places.values()}) < len(places):
        raise OptionError("target_modules", wanted, "it names an attention more than once")
    return places


def is_named(name: str, names: Names) -> bool:
    if not isinstance(names, str):
        return any(f".{name}".endswith(f".{ending}") for ending in names)
    try:
        return bool(re.fullmatch(names, name))
    except re.error as error:
        raise UsageError(f"{names!r} is no regular expression: {error}") from None


def _matches(model: nn.Module, names: Names) -> list[Place]:
    """One for each layer, from the bottom."""
    matched = [name for name, _ in model.named_modules() if is_named(name, names)]
    forms = sorted({re.sub(r"\b\d+\b", "N", name) for name in matched})
    if len(forms) > 1:
        reason = f"it names both {forms[0]} and {forms[1]}; give more of the name"
        raise OptionError("target_modules", names, reason)
    return [_place(model, name) for name in matched]


def _place(model: nn.Module, name: str) -> Place:
    parts = name.split(".")
    for depth in reversed(range(len(parts))):
        around = model.get_submodule(".".join(parts[:depth]))
        if isinstance(around, nn.MultiheadAttention):
            raise UsageError(
                f"{name}: torch's MultiheadAttention never calls its projection, so it would skip "
                "the merger"
            )
        if re.search("attention|attn", type(around).__name__, re.IGNORECASE):
            return Place(name, around, ".".join(parts[depth:]))
    raise UsageError(f"{name} is in no module whose class has Attention in its name")

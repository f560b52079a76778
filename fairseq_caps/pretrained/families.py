"""Where a model's attentions and their output projections are."""

import functools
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
_LLAMA = ["self_attn.o_proj"]
_BERT = ["attention.output.dense"]
_VIT = ["attention.o_proj", "attention.output.dense"]  # it depends on the release

# By `config.model_type`.
FAMILIES: dict[str, Targets] = {
    **dict.fromkeys(("t5", "mt5"), _T5),
    **dict.fromkeys(("bart", "mbart", "marian", "m2m_100"), _BART),  # NLLB is an m2m_100
    "bert": _BERT,
    "roberta": _BERT,
    "vit": _VIT,
    "dinov2": _VIT,
    "gpt2": ["attn.c_proj"],
    **dict.fromkeys(("llama", "mistral", "qwen2", "qwen3"), _LLAMA),
    **dict.fromkeys(("gemma", "gemma2", "gemma3_text"), _LLAMA),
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
        """Return the width of the heads side by side, and that of the model."""
        linear = self.projection
        if hasattr(linear, "in_features"):
            return linear.in_features, linear.out_features
        if hasattr(linear, "nx"):  # GPT-2's Conv1D
            return linear.nx, linear.nf
        raise UsageError(f"{self.name} is a {type(linear).__name__}, not a linear projection")

    def heads(self) -> int:
        for holder in (*self.attention.modules(), getattr(self.attention, "config", None)):
            for name in _HEAD_COUNTS:
                if isinstance(count := getattr(holder, name, None), int):
                    return count
        raise UsageError(f"cannot count the heads at {self.name}; set num_heads on its attention")


def find_places(model: nn.Module, target_modules: Targets | None) -> dict[Position, Place]:
    """Find the attention and its output projection at every position that the model has."""
    config = getattr(model, "config", None)
    family = getattr(config, "model_type", type(model).__name__)
    targets = FAMILIES.get(family) if target_modules is None else target_modules
    if targets is None:
        raise UsageError(
            f"{family} is none of {', '.join(FAMILIES)}; name its attentions' output projections, "
            'as in target_modules=["self_attn.o_proj"]'
        )
    refusal = functools.partial(OptionError, "target_modules", targets)
    if isinstance(targets, Mapping):
        if not targets or targets.keys() - set(KINDS):
            raise refusal(f"its keys must be among {', '.join(KINDS)}")
        by_kind = {kind: _matching_places(model, names) for kind, names in targets.items()}
    elif getattr(config, "is_encoder_decoder", False):
        raise refusal("an encoder-decoder needs a dict of them, with the keys Enc, Dec or ED")
    else:
        matches = _matching_places(model, targets)
        modules = (module for place in matches for module in place.attention.modules())
        is_causal = any(getattr(module, "is_causal", False) for module in modules)
        by_kind = {"Dec" if is_causal else "Enc": matches}
    # A known family may lack a stack, as T5EncoderModel does.
    if not any(by_kind.values()) or (target_modules is not None and not all(by_kind.values())):
        raise refusal(f"no module of this {family} has that name")
    places = {
        Position(kind, layer): place
        for kind, matches in by_kind.items()
        for layer, place in enumerate(matches, 1)
    }
    if len({place.attention for place in places.values()}) < len(places):
        raise refusal("it names an attention more than once")
    return places


def is_named(name: str, names: Names) -> bool:
    if not isinstance(names, str):
        return any(f".{name}".endswith(f".{ending}") for ending in names)
    try:
        return bool(re.fullmatch(names, name))
    except re.error as error:
        raise UsageError(f"{names!r} is not a regular expression: {error}") from None


def _matching_places(model: nn.Module, names: Names) -> list[Place]:
    """Find the projections of these names, one for each layer, from the bottom."""
    matched = [name for name, _ in model.named_modules() if is_named(name, names)]
    forms = sorted({re.sub(r"\b\d+\b", "N", name) for name in matched})
    if len(forms) > 1:
        reason = f"it names both {forms[0]} and {forms[1]}; give more of the name"
        raise OptionError("target_modules", names, reason)
    return [_place_of(model, name) for name in matched]


def _place_of(model: nn.Module, name: str) -> Place:
    parts = name.split(".")
    for depth in reversed(range(len(parts))):
        parent = model.get_submodule(".".join(parts[:depth]))
        if isinstance(parent, nn.MultiheadAttention):
            raise UsageError(
                f"{name}: torch's MultiheadAttention never calls its projection, so it would skip "
                "the merger"
            )
        if re.search("attention|attn", type(parent).__name__, re.IGNORECASE):
            return Place(name, parent, ".".join(parts[depth:]))
    raise UsageError(f"{name} is in no module whose class has Attention in its name")

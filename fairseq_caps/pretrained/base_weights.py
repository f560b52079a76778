"""Which weights of a base model a fresh copy would not have, and whether a copy has the others.

No second copy of the model is kept. Each weight is known by a sketch of a few numbers.
"""

import contextlib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from fairseq_caps.pretrained.hooks import MERGER

Sketch = list[float]

_SUMS = 8
_ROUNDING = 0.02  # of a weight's norm; 16 bits lose a tenth of that, and a new start far more
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def named(base: Any) -> dict[str, Tensor]:
    """Its own weights and statistics, each once, by the names that they have without PEFT."""
    foreign = {MERGER, *getattr(base, "peft_config", ())}
    found: dict[int, tuple[str, Tensor]] = {}
    for name, weight in base.state_dict(keep_vars=True).items():
        is_plain = type(weight) in (Tensor, nn.Parameter) and weight.dtype in _FLOATS
        if is_plain and foreign.isdisjoint(name.split(".")):
            own = name.replace(".base_layer.", ".").replace(".original_module.", ".")
            found.setdefault(id(weight), (own, weight))
    return dict(found.values())


def sketch(weight: Tensor) -> Sketch:
    """Its size, its norm, and sums that a change moves by about the norm of that change."""
    values = weight.detach().flatten().cpu()
    sums = torch.stack([values[start::_SUMS].sum(dtype=torch.float64) for start in range(_SUMS)])
    norm = torch.linalg.vector_norm(values, dtype=torch.float64)
    # Without their mean, in which the rounding of many equal values would add up.
    return [len(values), norm.item(), *(sums - sums.mean()).tolist()]


def is_near(one: Sketch, other: Sketch, tolerance: float = _ROUNDING) -> bool:
    return one[0] == other[0] and math.dist(one[1:], other[1:]) <= tolerance * one[1]


@dataclass(frozen=True)
class Start:
    """The base model as it was when it got its mergers."""

    sketches: dict[str, tuple[torch.dtype, Sketch]]
    random: frozenset[str] | None  # not from its checkpoint; None if it had none

    @classmethod
    def of(cls, base: nn.Module) -> "Start":
        weights = {name: one for name, one in named(base).items() if not one.is_meta}
        sketches = {name: (one.dtype, sketch(one)) for name, one in weights.items()}
        # transformers marks what it has loaded.
        unmarked = {
            name
            for name, one in weights.items()
            if isinstance(one, nn.Parameter) and not getattr(one, "_is_hf_initialized", False)
        }
        parameters = sum(isinstance(one, nn.Parameter) for one in weights.values())
        if len(unmarked) > parameters / 2:
            return cls(sketches, None)
        return cls(sketches, frozenset({*unmarked, *_resized(base, weights)}))

    def divide(self, base: nn.Module) -> tuple[dict[str, Tensor], dict[str, Sketch]]:
        """The weights that must be saved, and the sketches of those that a fresh copy has."""
        own, others = {}, {}
        for name, weight in named(base).items():
            if weight.is_meta:
                continue
            now = sketch(weight)
            if self._is_own(name, weight, now):
                own[name] = weight
            else:
                others[name] = now
        return own, others

    def _is_own(self, name: str, weight: Tensor, now: Sketch) -> bool:
        if name not in self.sketches:
            return True
        if weight.requires_grad if self.random is None else name in self.random:
            return True
        dtype, before = self.sketches[name]
        if dtype == weight.dtype:
            return not is_near(before, now, tolerance=1e-12)
        return weight.requires_grad or not is_near(before, now)


def _resized(base: Any, weights: Mapping[str, Tensor]) -> Iterable[str]:
    """The weights with a row for each token, if the vocabulary is not that of the checkpoint."""
    with contextlib.suppress(AttributeError, OSError, ValueError):
        stored = type(base.config).from_pretrained(base.name_or_path, local_files_only=True)
        if (size := base.config.vocab_size) != stored.vocab_size:
            return [name for name, weight in weights.items() if size in weight.shape]
    return ()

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

_LOADED_MARK = "_is_hf_initialized"
_SUMS = 8
_ROUNDING = 0.02  # of a weight's norm; 16 bits lose a tenth of that, and a new start far more
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def named_weights(base: Any) -> dict[str, Tensor]:
    """List the base model's weights and buffers, each once, under their names without PEFT."""
    adapters = {MERGER, *getattr(base, "peft_config", ())}
    by_identity: dict[int, tuple[str, Tensor]] = {}
    for name, weight in base.state_dict(keep_vars=True).items():
        is_plain = type(weight) in (Tensor, nn.Parameter) and weight.dtype in _FLOATS
        if is_plain and adapters.isdisjoint(name.split(".")):
            plain_name = name.replace(".base_layer.", ".").replace(".original_module.", ".")
            by_identity.setdefault(id(weight), (plain_name, weight))
    return dict(by_identity.values())


def sketch(weight: Tensor) -> Sketch:
    """Reduce a weight to its size, its norm, and sums that move about as far as the weight does."""
    values = weight.detach().flatten().cpu()
    sums = torch.stack([values[start::_SUMS].sum(dtype=torch.float64) for start in range(_SUMS)])
    norm = torch.linalg.vector_norm(values, dtype=torch.float64)
    # Without their mean, in which the rounding of many equal values would add up.
    return [len(values), norm.item(), *(sums - sums.mean()).tolist()]


def is_near(before: Sketch, after: Sketch, tolerance: float = _ROUNDING) -> bool:
    size, norm = before[:2]
    return size == after[0] and math.dist(before[1:], after[1:]) <= tolerance * norm


@dataclass(frozen=True)
class Snapshot:
    """The base model as it was when it got its mergers."""

    sketches: dict[str, tuple[torch.dtype, Sketch]]
    new_weights: frozenset[str] | None  # those not from its checkpoint; None if it had none

    @classmethod
    def of(cls, base: nn.Module) -> "Snapshot":
        weights = weights_in_memory(base)
        sketches = {name: (weight.dtype, sketch(weight)) for name, weight in weights.items()}
        parameters = [name for name in weights if isinstance(weights[name], nn.Parameter)]
        # transformers marks what it has loaded.
        new = [name for name in parameters if not getattr(weights[name], _LOADED_MARK, False)]
        if len(new) > len(parameters) / 2:
            return cls(sketches, None)
        return cls(sketches, frozenset({*new, *_resized_embeddings(base, weights)}))

    def split_by_saving(self, base: nn.Module) -> tuple[dict[str, Tensor], dict[str, Sketch]]:
        """Return the weights that must be saved, and sketches of those that a fresh copy has."""
        to_save, unchanged = {}, {}
        for name, weight in weights_in_memory(base).items():
            now = sketch(weight)
            if self._must_be_saved(name, weight, now):
                to_save[name] = weight
            else:
                unchanged[name] = now
        return to_save, unchanged

    def _must_be_saved(self, name: str, weight: Tensor, now: Sketch) -> bool:
        is_new = weight.requires_grad if self.new_weights is None else name in self.new_weights
        if is_new or name not in self.sketches:
            return True
        dtype, before = self.sketches[name]
        if dtype == weight.dtype:
            return not is_near(before, now, tolerance=1e-12)
        return weight.requires_grad or not is_near(before, now)


def weights_in_memory(base: nn.Module) -> dict[str, Tensor]:
    return {name: weight for name, weight in named_weights(base).items() if not weight.is_meta}


def _resized_embeddings(base: Any, weights: Mapping[str, Tensor]) -> Iterable[str]:
    """Name the weights with a row for each token, if the vocabulary is not the checkpoint's."""
    with contextlib.suppress(AttributeError, OSError, ValueError):
        stored = type(base.config).from_pretrained(base.name_or_path, local_files_only=True)
        if (size := base.config.vocab_size) != stored.vocab_size:
            return [name for name, weight in weights.items() if size in weight.shape]
    return ()

"""What a block's routing does to its input. The block keeps nothing, so this routes again."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_caps.routing import reference
from fairseq_caps.routing.block import CapsuleBlock


class Trace(NamedTuple):
    heads: Tensor  # (n, h, k)
    couplings: Tensor  # (iterations, n, h, l); the first are uniform, the last make the capsules
    capsules: Tensor  # (n, l, D)


@torch.no_grad()
def trace(block: CapsuleBlock, heads: Tensor) -> Trace:
    """Route the concatenated heads `(n, d)` by the reference equations."""
    settings, weight = block.settings, reference.widen(block.vote_weight)
    split = heads.to(weight.dtype).unflatten(1, weight.shape[:2])  # (n, d) -> (n, h, k)
    with torch.autocast(heads.device.type, enabled=False):
        votes = torch.einsum("nhk,hkld->nhld", split, weight)
        if settings.routing == "em":
            capsules, used = reference.em_steps(
                votes, block.beta_a, block.beta_u, settings.iterations, settings.em_temperature
            )
        else:
            capsules, used = reference.dynamic_steps(votes, settings.iterations)
    return Trace(split, torch.stack(used).squeeze(-1), capsules)


def entropy_share(couplings: Tensor) -> Tensor:
    """Each head's entropy, `(..., l) -> (...)`, from 0 (one capsule) to 1 (uniform)."""
    outputs = couplings.shape[-1]
    if outputs == 1:
        return torch.ones_like(couplings[..., 0])
    return torch.special.entr(couplings).sum(-1) / math.log(outputs)

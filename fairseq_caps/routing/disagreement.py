"""The disagreement loss on the heads' outputs (Li et al. 2018)."""

import torch.nn.functional as F
from torch import Tensor

from fairseq_caps.routing.numerics import widen


def mean_cosine(heads: Tensor, num_heads: int) -> Tensor:
    """Over all `h²` pairs of heads, each with itself too: `(..., d) -> (...)`, from 0 to 1."""
    directions = F.normalize(widen(heads).unflatten(-1, (num_heads, -1)), dim=-1, eps=1e-6)
    # The pairs' products add up to the square of the sum.
    return directions.mean(-2).square().sum(-1)

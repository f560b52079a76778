"""EM routing to `d` capsules of one number each (Li et al. 2019), as in the authors' last code."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairseq_caps.routing.merger import IteratedMerger, Trace
from fairseq_caps.routing.numerics import widen
from fairseq_caps.routing.options import check_iterations
from fairseq_caps.routing.registry import register_merger

_EPS = 1e-9  # zero in fp16, so the routing is done in fp32


@dataclass(frozen=True)
class _NormOptions:
    scalar_norm: Literal["heads", "result", "none"] | None = field(
        default=None,
        metadata={"help": "what is normalised; by default heads if pre-norm, and else result"},
    )


@dataclass(frozen=True)
class _RoutingOptions(_NormOptions):
    iterations: int = field(default=3, metadata={"help": "rounds of routing"})

    def __post_init__(self) -> None:
        check_iterations(self.iterations)


@register_merger("scalar")
class ScalarRouting(IteratedMerger):
    """A feed-forward net makes `h` votes for each of the `d` outputs, and EM weighs them."""

    Options: ClassVar[Any] = _RoutingOptions
    keeps_projection = False
    reads_query = False
    control: ClassVar[str | None] = "scalar-control"

    @classmethod
    def defaults_in_layer(cls, *, pre_norm: bool) -> dict[str, Any]:
        return {"scalar_norm": "heads" if pre_norm else "result"}

    def build(self) -> None:
        self.fc1 = nn.Linear(self.embed_dim, self.embed_dim)
        self.fc2 = nn.Linear(self.embed_dim, self.num_heads * self.embed_dim)
        for layer in (self.fc1, self.fc2):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)

    def forward(self, heads: Tensor, query: Tensor | None = None) -> Tensor:
        votes = self._votes(heads)
        result = scalar_steps(votes, self.iterations)[0].to(votes.dtype)
        return self.projection(self._normalised(result, "result"))

    def couplings(self, heads: Tensor, query: Tensor | None = None) -> Tensor:
        return scalar_steps(self._votes(heads), self.iterations)[1][-1]

    @torch.no_grad()
    def trace(self, heads: Tensor, query: Tensor | None = None) -> Trace:
        by_round = scalar_steps(self._votes(heads), self.iterations)[1]
        return Trace(heads.unflatten(1, (self.num_heads, -1)), torch.stack(by_round))

    def _votes(self, heads: Tensor) -> Tensor:
        votes: Tensor = self.fc2(self.fc1(self._normalised(heads, "heads")).relu())
        return votes.unflatten(-1, (self.num_heads, -1))  # (..., h·d) -> (..., h, d)

    def _normalised(self, tensor: Tensor, place: str) -> Tensor:
        norm_place = self.options.scalar_norm or "result"  # as in the post-norm base model
        return F.layer_norm(tensor, (self.embed_dim,)) if place == norm_place else tensor


@register_merger("scalar-control")
class ScalarControl(ScalarRouting):
    """One iteration, whose result is the votes' mean: a feed-forward net, with no agreement."""

    Options = _NormOptions
    control = None


def scalar_steps(votes: Tensor, iterations: int) -> tuple[Tensor, list[Tensor]]:
    """Route votes `(..., h, d)`. Return the means, and each round's couplings `(..., h, d)`."""
    votes = widen(votes)
    by_round = [torch.full_like(votes, 1 / votes.shape[-1])]
    for step in range(1, iterations + 1):
        weights = by_round[-1] / (by_round[-1].sum(-2, keepdim=True) + _EPS)
        mean = (weights * votes).sum(-2, keepdim=True)  # (..., 1, d)
        if step < iterations:
            squares = (votes - mean).square()
            variance = (weights * squares).sum(-2, keepdim=True) + _EPS
            by_round.append((-0.5 * (squares / variance + variance.log())).softmax(-1) + _EPS)
    return mean.squeeze(-2), by_round

"""The mergers that the search tried and that the package does not ship; see docs/results.md."""

from dataclasses import dataclass, field
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairseq_caps.routing import Merger, register_merger, squash


def _zeros(width: int) -> nn.Linear:
    layer = nn.Linear(width, width, bias=False)
    nn.init.zeros_(layer.weight)
    return layer


def _centred(gradient: Tensor) -> Tensor:
    """Less its mean over the tokens. Padding has no gradient, and gets none."""
    real = gradient.any(-1, keepdim=True)
    return gradient - real * gradient.flatten(0, -2).sum(0) / real.sum().clamp(min=1)


@register_merger("variant")
class Variant(Merger):
    """The projection, with any of: a norm, a gate, and a feed-forward net beside it."""

    @dataclass(frozen=True)
    class Options:
        norm: Literal["none", "each", "all", "result", "squash"] = field(
            default="none",
            metadata={"help": "RMS norm of each head, all, or the result; or squash"},
        )
        gating: Literal["none", "sigmoid", "linear", "result", "shared", "product"] = field(
            default="none",
            metadata={"help": "sigmoid or 1 + Wx on heads, or sigmoid on the result"},
        )
        scale: float = field(default=1.0, metadata={"help": "multiplies the result"})
        learned_scale: bool = field(default=False, metadata={"help": "one for each dimension"})
        gate_scale: float = field(default=1.0, metadata={"help": "multiplies the gate's Wx"})
        start: float = field(default=1.0, metadata={"help": "multiplies the first projection"})
        drop_heads: float = field(default=0.0, metadata={"help": "the rate, token by token"})
        centred: bool = field(default=False, metadata={"help": "take the gradient's mean out"})
        exclusive: bool = field(default=False, metadata={"help": "take the query's direction out"})
        beside: int = field(default=0, metadata={"help": "width of a net on heads and query"})

    def build(self) -> None:
        width, options = self.embed_dim, self.options
        for parameter in self.projection.parameters():
            parameter.data *= options.start
        if options.learned_scale:
            self.scale = nn.Parameter(torch.full((width,), options.scale))
        if options.norm in ("each", "all", "result"):
            self.gain = nn.Parameter(torch.ones(width))
        if options.gating != "none":
            self.from_query = _zeros(width)
        if options.gating == "product":
            nn.init.xavier_uniform_(self.from_query.weight)
        if options.beside:
            self.fc1 = nn.Linear(2 * width, options.beside)
            self.fc2 = nn.Linear(options.beside, width, bias=False)
            nn.init.zeros_(self.fc2.weight)

    def forward(self, heads: Tensor, query: Tensor) -> Tensor:
        options = self.options
        if options.drop_heads:
            split = heads.unflatten(-1, (self.num_heads, -1))
            kept = F.dropout(torch.ones_like(split[..., :1]), options.drop_heads, self.training)
            heads = (split * kept).flatten(-2)
        if options.norm in ("each", "all"):
            heads = self._normalised(heads, self.num_heads if options.norm == "each" else 1)
        if options.norm == "squash":
            heads = squash(heads.unflatten(-1, (self.num_heads, -1))).flatten(-2)
        passed, query_scaled = heads, query * options.gate_scale
        if options.gating == "sigmoid":
            passed = heads * 2 * self.from_query(query_scaled).sigmoid()
        if options.gating == "shared":  # the openings have a mean of 1, so it cannot shut
            opening = self.from_query(query_scaled).sigmoid()
            passed = heads * opening / (opening.mean(-1, keepdim=True) + 1e-6)
        if options.gating == "product":
            passed = heads * self.from_query(query_scaled)
        if options.gating == "linear":
            passed = heads * (1 + self.from_query(query_scaled))
        result: Tensor = self.projection(passed)
        if options.centred and result.requires_grad:
            result = result.clone()
            result.register_hook(_centred)
        if options.norm == "result":
            result = self._normalised(result, 1)
        if options.gating == "result":
            result = result * 2 * self.from_query(query_scaled).sigmoid()
        if options.exclusive:
            direction = F.normalize(query, dim=-1)
            result = result - (result * direction).sum(-1, keepdim=True) * direction
        if options.beside:
            result = result + self.fc2(self.fc1(torch.cat([heads, query], -1)).relu())
        return result * (self.scale if options.learned_scale else options.scale)

    def _normalised(self, tensor: Tensor, groups: int) -> Tensor:
        split = tensor.unflatten(-1, (groups, -1))
        return F.rms_norm(split, split.shape[-1:], eps=1e-5).flatten(-2) * self.gain

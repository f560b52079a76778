"""The mergers that the search tried and that the package does not ship; see study/search.md."""

from dataclasses import dataclass, field
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairseq_caps.routing import Merger, register_merger, squash


def _zero_linear(width: int) -> nn.Linear:
    layer = nn.Linear(width, width, bias=False)
    nn.init.zeros_(layer.weight)
    return layer


def _centred(gradient: Tensor) -> Tensor:
    """Subtract the gradient's mean over the tokens. Padding has no gradient, and gets none."""
    real = gradient.any(-1, keepdim=True)
    return gradient - real * gradient.flatten(0, -2).sum(0) / real.sum().clamp(min=1)


@register_merger("variant")
class Variant(Merger):
    """The projection, with any mixture of the changes that its options name."""

    @dataclass(frozen=True)
    class Options:
        norm: Literal["none", "each", "result", "squash"] = field(
            default="none", metadata={"help": "RMS norm of each head or of the result; or squash"}
        )
        gating: Literal["none", "linear", "product"] = field(
            default="none", metadata={"help": "multiply the heads by 1 + Wx, or by Wx"}
        )
        scale: float = field(default=1.0, metadata={"help": "multiplies the result"})
        gate_scale: float = field(default=1.0, metadata={"help": "multiplies the gate's Wx"})
        start: float = field(default=1.0, metadata={"help": "multiplies the first projection"})
        centred: bool = field(default=False, metadata={"help": "take the gradient's mean out"})
        exclusive: bool = field(default=False, metadata={"help": "take the query's direction out"})
        beside: int = field(default=0, metadata={"help": "width of a net on heads and query"})

    def build(self) -> None:
        width, options = self.embed_dim, self.options
        for parameter in self.projection.parameters():
            parameter.data *= options.start
        if options.norm in ("each", "result"):
            self.gain = nn.Parameter(torch.ones(width))
        if options.gating != "none":
            self.from_query = _zero_linear(width)
        if options.gating == "product":
            nn.init.xavier_uniform_(self.from_query.weight)
        if options.beside:
            self.fc1 = nn.Linear(2 * width, options.beside)
            self.fc2 = nn.Linear(options.beside, width, bias=False)
            nn.init.zeros_(self.fc2.weight)

    def forward(self, heads: Tensor, query: Tensor) -> Tensor:
        options = self.options
        if options.norm == "each":
            heads = self._normalised(heads, self.num_heads)
        if options.norm == "squash":
            heads = squash(heads.unflatten(-1, (self.num_heads, -1))).flatten(-2)
        passed = heads
        if options.gating != "none":
            logits = self.from_query(query * options.gate_scale)
            passed = heads * (1 + logits if options.gating == "linear" else logits)
        result: Tensor = self.projection(passed)
        if options.centred and result.requires_grad:
            result = result.clone()
            result.register_hook(_centred)
        if options.norm == "result":
            result = self._normalised(result, 1)
        if options.exclusive:
            direction = F.normalize(query, dim=-1)
            result = result - (result * direction).sum(-1, keepdim=True) * direction
        if options.beside:
            result = result + self.fc2(self.fc1(torch.cat([heads, query], -1)).relu())
        return result * options.scale

    def _normalised(self, tensor: Tensor, groups: int) -> Tensor:
        split = tensor.unflatten(-1, (groups, -1))
        return F.rms_norm(split, split.shape[-1:], eps=1e-5).flatten(-2) * self.gain

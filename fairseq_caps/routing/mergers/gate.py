"""Gated attention (Qiu et al. 2025): the query opens or shuts each dimension of each head."""

import contextlib
from collections.abc import Iterator
from typing import ClassVar

import torch
from torch import Tensor, nn

from fairseq_caps.routing.merger import Merger, Trace
from fairseq_caps.routing.numerics import widen
from fairseq_caps.routing.registry import register_merger


def zero_matrix(width: int) -> nn.Linear:
    layer = nn.Linear(width, width, bias=False)
    nn.init.zeros_(layer.weight)
    return layer


@register_merger("gate")
class Gate(Merger):
    """`W_O (u ⊙ 2σ(W_g x))`. The paper has no factor 2, which makes it start as stock."""

    starts_as_stock = True
    control: ClassVar[str | None] = "gate-control"
    output_names = ("passed", "stopped")
    _is_uniform = False

    def build(self) -> None:
        self.from_query = zero_matrix(self.embed_dim)

    def logits(self, heads: Tensor, query: Tensor) -> list[Tensor]:
        """Return the gate's logits, `(..., d)`, for each round."""
        return [self.from_query(query)]

    def gated(self, heads: Tensor, logits: Tensor) -> Tensor:
        return self.projection(heads * (2 * logits.sigmoid()))

    def forward(self, heads: Tensor, query: Tensor) -> Tensor:
        if self._is_uniform:
            return self.projection(heads)
        return self.gated(heads, self.logits(heads, query)[-1])

    def couplings(self, heads: Tensor, query: Tensor) -> Tensor:
        return self._by_head(self._shares(self.logits(heads, query)[-1]))

    @torch.no_grad()
    def trace(self, heads: Tensor, query: Tensor) -> Trace:
        shares = self._shares(widen(torch.stack(self.logits(heads, query))))
        split = heads.unflatten(1, (self.num_heads, -1))  # (n, d) -> (n, h, k)
        return Trace(split, self._by_head(shares), by_dimension=shares)

    @contextlib.contextmanager
    def uniform_couplings(self) -> Iterator[None]:
        """Hold every dimension half open, which is the same as having no gate."""
        self._is_uniform = True
        try:
            yield
        finally:
            self._is_uniform = False

    def _shares(self, logits: Tensor) -> Tensor:
        """Return how much of each dimension passes, and how much does not: `(..., d, 2)`."""
        passed = torch.full_like(logits, 0.5) if self._is_uniform else logits.sigmoid()
        return torch.stack([passed, 1 - passed], -1)

    def _by_head(self, shares: Tensor) -> Tensor:
        return shares.unflatten(-2, (self.num_heads, -1)).mean(-2)  # (..., d, 2) -> (..., h, 2)


@register_merger("gate-control")
class GateControl(Merger):
    """`W_O (u + W_g x)`: the same weights read the query, and weigh no head."""

    starts_as_stock = True

    def build(self) -> None:
        self.from_query = zero_matrix(self.embed_dim)

    def forward(self, heads: Tensor, query: Tensor) -> Tensor:
        return self.projection(heads + self.from_query(query))

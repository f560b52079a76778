"""The capsule block of Gu and Feng (2019). Its subclasses under `mergers/` supply the routing."""

import math
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from fairseq_caps.errors import OptionError
from fairseq_caps.routing.kernels import Kernel, chunked
from fairseq_caps.routing.kernels.derivatives import is_traced
from fairseq_caps.routing.merger import IteratedMerger, Trace
from fairseq_caps.routing.numerics import widen
from fairseq_caps.routing.options import (
    check_choice,
    check_count,
    check_divisor,
    check_iterations,
    declared,
)
from fairseq_caps.routing.randomness import side_stream
from fairseq_caps.routing.registry import DEFAULT_MERGER, registered_mergers


@dataclass(frozen=True)
class BlockOptions:
    num_output: int | None = field(
        default=None, metadata={"help": "output capsules; by default as many as heads"}
    )
    ffn_dim: int | None = field(
        default=None,
        metadata={"help": "the feed-forward net's inner width; by default the model's"},
    )
    reconstruction_weight: float = field(
        default=0.0, metadata={"help": "of the loss for rebuilding the heads from the capsules"}
    )

    def completed(self, embed_dim: int, num_heads: int) -> Any:
        num_output = num_heads if self.num_output is None else self.num_output
        ffn_dim = embed_dim if self.ffn_dim is None else self.ffn_dim
        check_divisor("num_output", num_output, embed_dim)
        check_count("ffn_dim", ffn_dim)
        if self.reconstruction_weight < 0:
            raise OptionError(
                "reconstruction_weight", self.reconstruction_weight, "must be 0 or more"
            )
        return replace(self, num_output=num_output, ffn_dim=ffn_dim)


@dataclass(frozen=True)
class IteratedOptions(BlockOptions):
    iterations: int = field(default=3, metadata={"help": "rounds of routing"})

    def __post_init__(self) -> None:
        check_iterations(self.iterations)


class CapsuleBlock(IteratedMerger):
    """Map the concatenated heads `u`, of shape `(..., embed_dim)`, to `u + FFN(route(u))`.

    Each token is routed on its own. The options are those of the `--caps-*` flags.

    Args:
        embed_dim: the model's width.
        num_heads: how many heads `u` holds, side by side.
        routing: `em`, `dynamic`, or `uniform` (the control, with no agreement).
        num_output: how many output capsules; by default `num_heads`.
        iterations: rounds of routing; `uniform` always makes one.
        ffn_dim: the FFN's inner width; by default `embed_dim`.
        keep_out_proj: pass the result through a linear `projection`, and start the FFN's last
            layer at zero, so that the block starts as that projection alone.
        em_temperature: divides the log-likelihood in the E step; by default the square root of
            the capsule size.
        reconstruction_weight: above 0, the block has a decoder from its capsules to the heads.
        backend: `tuned`, `reference`, `eager`, `compiled` or `triton`. `FAIRSEQ_CAPS_BACKEND`
            overrides it.
    """

    Options: ClassVar[Any] = BlockOptions
    keeps_projection = False
    starts_as_stock = True
    reads_query = False
    costs: ClassVar[tuple[str, ...]] = ()  # the routing's own parameters, one number a capsule

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        *,
        routing: str = DEFAULT_MERGER,
        num_output: int | None = None,
        iterations: int = 3,
        ffn_dim: int | None = None,
        keep_out_proj: bool = False,
        em_temperature: float | None = None,
        backend: str = "tuned",
        projection: nn.Module | None = None,
        **options: Any,
    ) -> None:
        if type(self).route is CapsuleBlock.route:  # it has no routing, and takes the named one's
            blocks = {n: m for n, m in registered_mergers().items() if issubclass(m, CapsuleBlock)}
            check_choice("routing", routing, blocks)
            self._named = named = blocks[routing]
            vars(self).update(name=self.name or routing, Options=named.Options, costs=named.costs)
        usual = {
            "num_output": num_output,
            "ffn_dim": ffn_dim,
            "iterations": iterations,
            "em_temperature": em_temperature,
        }
        options |= {name: v for name, v in usual.items() if name in declared(self.Options)}
        super().__init__(embed_dim, num_heads, backend=backend, **options)
        if keep_out_proj:
            # Last, and drawn even if one is given: stored optimisers go by the parameters' order,
            # and a seed's weights by that of the random numbers.
            del self.projection
            drawn = nn.Linear(embed_dim, embed_dim)
            self.projection, self.keep_out_proj = drawn if projection is None else projection, True
            nn.init.zeros_(self.fc2.weight)
        self.reconstruction_weight: float = getattr(self.options, "reconstruction_weight", 0.0)
        if self.reconstruction_weight:
            with side_stream(self.vote_weight.device):  # a seed's other weights stay the same
                first, second = (nn.Linear(embed_dim, embed_dim) for _ in range(2))
            self.reconstruction = nn.Sequential(first, nn.ReLU(), second)

    def build(self) -> None:
        width, outputs = self.embed_dim, self.options.num_output
        head_dim, size = width // self.num_heads, width // outputs
        # (h, k, l, D): one k by D matrix for each head and capsule, each Xavier-initialised.
        self.vote_weight = nn.Parameter(torch.empty(self.num_heads, head_dim, outputs, size))
        bound = math.sqrt(6 / (head_dim + size))
        nn.init.uniform_(self.vote_weight, -bound, bound)
        self.fc1 = nn.Linear(width, self.options.ffn_dim)
        self.fc2 = nn.Linear(self.options.ffn_dim, width)
        for layer in (self.fc1, self.fc2):  # as fairseq starts the projection that they replace
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
        for name in self.costs:
            self.register_parameter(name, nn.Parameter(torch.zeros(outputs)))

    def route(self, votes: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The equations: votes `(n, h, l, D)` to capsules, and each iteration's couplings."""
        return self._named.route(self, votes)

    def kernel(self) -> Kernel | None:
        """The fast form of `route`; None if that only squashes the votes' even shares."""
        return self._named.kernel(self)

    def cost_parameters(self) -> list[Tensor]:
        return [getattr(self, name) for name in self.costs]

    def forward(self, heads: Tensor, query: Tensor | None = None) -> Tensor:
        width = self.embed_dim
        if heads.shape[-1:] != (width,):
            raise ValueError(f"input of shape {tuple(heads.shape)}: its last size must be {width}")
        # Flat, or the ReLU would change a view, which costs four copies in the backward pass.
        hidden = self.fc1(self._capsules(heads).reshape(-1, width)).relu_()
        return self.projection(heads + self.fc2(hidden).view_as(heads))

    def reconstruction_error(self, heads: Tensor) -> Tensor:
        """Each token's mean squared error. The target is fixed, or the heads would only shrink."""
        rebuilt = self.reconstruction(self._capsules(heads))
        return (widen(rebuilt) - widen(heads.detach())).square().mean(-1)

    def _capsules(self, heads: Tensor) -> Tensor:
        split = heads.reshape(-1, *self.vote_weight.shape[:2])  # (..., d) -> (n, h, k)
        return self._routed(split).reshape(heads.shape)  # (n, l, D) -> (..., d)

    def _routed(self, heads: Tensor) -> Tensor:
        device = heads.device.type
        # Votes are made in the model's type, as a linear layer's output is, and routed in fp32.
        if torch.is_autocast_enabled(device):
            heads = heads.to(torch.get_autocast_dtype(device))
        weight = self.vote_weight.to(heads.dtype)
        with torch.autocast(device, enabled=False):
            if self.backend == "reference" or is_traced() or not len(heads):
                return self.route(torch.einsum("nhk,hkld->nhld", heads, weight))[0]
            return chunked.route(self.kernel(), heads, weight, self.cost_parameters(), self.backend)

    def couplings(self, heads: Tensor, query: Tensor | None = None) -> Tensor:
        last = self.trace(heads.reshape(-1, self.embed_dim)).couplings[-1]
        return last.reshape(*heads.shape[:-1], *last.shape[1:])

    @torch.no_grad()
    def trace(self, heads: Tensor, query: Tensor | None = None) -> Trace:
        """By the equations, since the fast path keeps no couplings. The first are uniform."""
        weight = widen(self.vote_weight)
        split = heads.to(weight.dtype).unflatten(1, weight.shape[:2])  # (n, d) -> (n, h, k)
        with torch.autocast(heads.device.type, enabled=False):
            capsules, used = self.route(torch.einsum("nhk,hkld->nhld", split, weight))
        return Trace(split, torch.stack(used).squeeze(-1), capsules)

    @property
    def settings(self) -> SimpleNamespace:
        """Every block has the same fields, whichever its routing uses."""
        unused = {"iterations": 1, "em_temperature": None}
        own = vars(super().settings)
        return SimpleNamespace(**own, **{name: v for name, v in unused.items() if name not in own})

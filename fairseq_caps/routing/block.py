"""The capsule block of Gu and Feng (2019). Its subclasses under `mergers/` supply the routing."""

import math
from dataclasses import dataclass, field, replace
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

    Each token is routed on its own. The options are those of the `--caps-*` flags. The result is
    an instance of the subclass that is registered under the name `routing`.

    Args:
        embed_dim: the model's width.
        num_heads: how many heads `u` holds, side by side.
        routing: `em`, `dynamic`, or `uniform` (the control, with no agreement).
        num_output: how many output capsules; by default `num_heads`.
        iterations: rounds of routing, by default 3; `uniform` always makes one.
        ffn_dim: the FFN's inner width; by default `embed_dim`.
        keep_out_proj: pass the result through a linear `projection`, and start the FFN's last
            layer at zero, so that the block starts as that projection alone.
        em_temperature: divides the log-likelihood in the E step; by default the square root of
            the capsule size.
        reconstruction_weight: above 0, the block has a decoder from its capsules to the heads.
        backend: `tuned` (the default), `reference`, `eager`, `compiled` or `triton`.
            `FAIRSEQ_CAPS_BACKEND` overrides it.
    """

    Options: ClassVar[Any] = BlockOptions
    keeps_projection = False
    starts_as_stock = True
    reads_query = False
    costs: ClassVar[tuple[str, ...]] = ()  # the routing's own parameters, one number a capsule

    def __new__(cls, *args: Any, routing: str = DEFAULT_MERGER, **kwargs: Any) -> "CapsuleBlock":
        if cls is not CapsuleBlock:
            return super().__new__(cls)
        mergers = registered_mergers()
        blocks = {name: kind for name, kind in mergers.items() if issubclass(kind, CapsuleBlock)}
        check_choice("routing", routing, blocks)
        return super().__new__(blocks[routing])

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        *,
        routing: str = DEFAULT_MERGER,
        keep_out_proj: bool = False,
        projection: nn.Module | None = None,
        **options: Any,
    ) -> None:
        for name in {"iterations", "em_temperature"} - declared(self.Options).keys():
            options.pop(name, None)  # every block accepts these, and some routings ignore them
        super().__init__(embed_dim, num_heads, **options)
        if keep_out_proj:
            # It is registered last, because a stored optimiser finds parameters by their order.
            # It is drawn even if one is given, because a seed's later weights follow these draws.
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
        """Route votes `(n, h, l, D)` by the equations, to capsules and each round's couplings."""
        raise NotImplementedError(f"{type(self).__name__} has no route(self, votes)")

    def kernel(self) -> Kernel | None:
        """Return the fast form of `route`, or None if that is one round of dynamic routing."""
        raise NotImplementedError(f"{type(self).__name__} has no kernel(self)")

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
        """Rebuild the heads from the capsules, and return each token's mean squared error."""
        rebuilt = self.reconstruction(self._capsules(heads))
        # The target is detached, or the heads would learn to shrink.
        return (widen(rebuilt) - widen(heads.detach())).square().mean(-1)

    def _capsules(self, heads: Tensor) -> Tensor:
        split = heads.reshape(-1, *self.vote_weight.shape[:2])  # (..., d) -> (n, h, k)
        device = heads.device.type
        # Votes are made in the model's type, as a linear layer's output is, and routed in fp32.
        if torch.is_autocast_enabled(device):
            split = split.to(torch.get_autocast_dtype(device))
        weight, betas = self.vote_weight.to(split.dtype), self.cost_parameters()
        with torch.autocast(device, enabled=False):
            if self.backend == "reference" or is_traced() or not len(split):
                capsules, _ = self.route(torch.einsum("nhk,hkld->nhld", split, weight))
            else:
                capsules = chunked.route(self.kernel(), split, weight, betas, self.backend)
        return capsules.reshape(heads.shape)  # (n, l, D) -> (..., d)

    def couplings(self, heads: Tensor, query: Tensor | None = None) -> Tensor:
        last = self.trace(heads.reshape(-1, self.embed_dim)).couplings[-1]
        return last.reshape(*heads.shape[:-1], *last.shape[1:])  # (n, h, l) -> (..., h, l)

    @torch.no_grad()
    def trace(self, heads: Tensor, query: Tensor | None = None) -> Trace:
        """Route the tokens `(n, d)` by the equations, since the fast path returns no couplings."""
        weight = widen(self.vote_weight)
        split = heads.to(weight.dtype).unflatten(1, weight.shape[:2])  # (n, d) -> (n, h, k)
        with torch.autocast(heads.device.type, enabled=False):
            capsules, by_round = self.route(torch.einsum("nhk,hkld->nhld", split, weight))
        return Trace(split, torch.stack(by_round).squeeze(-1), capsules)

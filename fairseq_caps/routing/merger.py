"""What every way of merging attention heads has in common, and what one may offer besides."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from fairseq_caps.errors import OptionError, UsageError
from fairseq_caps.routing.kernels import resolve_backend
from fairseq_caps.routing.numerics import widen
from fairseq_caps.routing.options import check_count, check_divisor, declared


class Trace(NamedTuple):
    """What a merger's routing does to some tokens."""

    heads: Tensor  # (n, h, k)
    couplings: Tensor  # (iterations, n, h, l); the last make the output
    capsules: Tensor | None = None  # (n, l, D)
    by_dimension: Tensor | None = None  # (iterations, n, d, l), if the couplings are means of these

    def entropy(self) -> Tensor:
        """Return each token's entropy, `(iterations, n)`, from 0 (one capsule) to 1 (uniform)."""
        couplings = self.couplings if self.by_dimension is None else self.by_dimension
        outputs = couplings.shape[-1]
        if outputs == 1:
            return couplings.new_ones(couplings.shape[:2])
        return (torch.special.entr(couplings).sum(-1) / math.log(outputs)).mean(-1)


@dataclass(frozen=True)
class NoOptions:
    pass


class Merger(nn.Module):
    """Joins an attention's heads, in place of its output projection. See docs/mergers.md.

    A subclass writes `forward`, and `build` if it has weights. Both can use `self.embed_dim`,
    `self.num_heads`, `self.options`, and `self.projection`, the attention's own.
    """

    Options: ClassVar[Any] = NoOptions  # a dataclass; each field becomes a --caps-* flag
    keeps_projection: ClassVar[bool] = True  # if not, only under `keep_out_proj`
    starts_as_stock: ClassVar[bool] = False  # untrained, it computes `self.projection(heads)`
    control: ClassVar[str | None] = None  # the merger with these weights, less the routing

    # The rest of the attributes are not public.
    name = ""  # under which it is registered
    reads_query: ClassVar[bool] = True
    has_fixed_couplings = False
    output_names: ClassVar[tuple[str, ...]] = ()  # for figures, if the couplings go to no capsules

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        *,
        projection: nn.Module | None = None,
        keep_out_proj: bool = False,
        backend: str = "tuned",
        **options: Any,
    ) -> None:
        super().__init__()
        self.embed_dim, self.num_heads = embed_dim, num_heads
        self.options = resolve_options(self.Options, embed_dim, num_heads, options)
        self.keep_out_proj = self.keeps_projection or bool(keep_out_proj)
        self.backend = resolve_backend(backend)
        self.projection: nn.Module = nn.Identity()
        if self.keep_out_proj:
            self.projection = nn.Linear(embed_dim, embed_dim) if projection is None else projection
        self.build()

    def build(self) -> None:
        """Make the merger's own weights."""

    def forward(self, heads: Tensor, query: Tensor) -> Tensor:
        """Map the concatenated heads and the attention's input to its output, all `(..., d)`."""
        raise NotImplementedError(f"{type(self).__name__} has no forward(self, heads, query)")

    def couplings(self, heads: Tensor, query: Tensor) -> Tensor:
        """Return each head's shares, `(..., h, l)`, which sum to 1 over `l`. This is optional."""
        raise NotImplementedError

    def auxiliary_loss(self, heads: Tensor, query: Tensor) -> Tensor:
        """Return a loss for each token, `(...)`, to add to the criterion's. This is optional."""
        raise NotImplementedError

    @classmethod
    def offers(cls, method: str) -> bool:
        """Tell whether this merger defines the optional method of that name."""
        return getattr(cls, method) is not getattr(Merger, method)

    @classmethod
    def defaults_in_layer(cls, *, pre_norm: bool) -> dict[str, Any]:
        """Return the defaults that depend on the layer around the merger, for options left None."""
        return {}

    @property
    def settings(self) -> SimpleNamespace:
        """Mergers with equal settings and weights compute the same function."""
        sizes = {"embed_dim": self.embed_dim, "num_heads": self.num_heads, "routing": self.name}
        return SimpleNamespace(**sizes, **asdict(self.options), keep_out_proj=self.keep_out_proj)

    @torch.no_grad()
    def trace(self, heads: Tensor, query: Tensor) -> Trace:
        """Route the tokens `(n, d)` again, with no dropout to use up random numbers."""
        with evaluating(self):
            couplings = widen(self.couplings(heads, query))
        return Trace(heads.unflatten(1, (self.num_heads, -1)), couplings[None])

    @contextlib.contextmanager
    def uniform_couplings(self) -> Iterator[None]:
        """Make the merger work with uniform couplings, for the length of the block."""
        original, was_called = self.couplings, False

        def uniform(*args: Tensor, **kwargs: Tensor) -> Tensor:
            nonlocal was_called
            was_called = True
            couplings = original(*args, **kwargs)
            return torch.full_like(couplings, 1 / couplings.shape[-1])

        vars(self)["couplings"] = uniform
        try:
            yield
        finally:
            del vars(self)["couplings"]
        if not was_called:  # the couplings would wrongly seem to make no difference
            raise UsageError(
                f"the forward of {self.name} must get its couplings from self.couplings"
            )

    def extra_repr(self) -> str:
        shown = {**vars(self.settings), "backend": self.backend}
        return ", ".join(f"{name}={value}" for name, value in shown.items() if value is not None)


class IteratedMerger(Merger):
    """A merger that routes in rounds. The first has uniform couplings; a control stops there."""

    def __init__(self, embed_dim: int, num_heads: int, **options: Any) -> None:
        super().__init__(embed_dim, num_heads, **options)
        self.iterations: int = getattr(self.options, "iterations", 1)
        self.has_fixed_couplings = self.iterations == 1

    @contextlib.contextmanager
    def uniform_couplings(self) -> Iterator[None]:
        iterations, self.iterations = self.iterations, 1
        try:
            yield
        finally:
            self.iterations = iterations


@contextlib.contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Put the model in evaluation mode for the block, then give each module its mode back."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training


def resolve_options(kind: Any, embed_dim: int, num_heads: int, values: Mapping[str, Any]) -> Any:
    """Check the values, and fill in the defaults, some of which depend on the sizes."""
    check_count("embed_dim", embed_dim)
    check_divisor("num_heads", num_heads, embed_dim)
    known = declared(kind)
    for name in values.keys() - known.keys():
        reason = f"the merger's options are {', '.join(known) or 'none'}"
        raise OptionError(name, values[name], reason)
    options = kind(**{name: known[name].convert(value) for name, value in values.items()})
    return options.completed(embed_dim, num_heads) if hasattr(kind, "completed") else options

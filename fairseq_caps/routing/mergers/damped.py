"""A linear gate on a weakened attention, so that the context does not swamp the token."""

from dataclasses import dataclass, field
from typing import ClassVar

from torch import Tensor

from fairseq_caps.errors import OptionError
from fairseq_caps.routing.merger import Merger
from fairseq_caps.routing.mergers.gate import zero_matrix
from fairseq_caps.routing.registry import register_merger


@register_merger("damped")
class Damped(Merger):
    """`W_O (u ⊙ (1 + W_g x)) / damping`, for the encoder's attentions."""

    @dataclass(frozen=True)
    class Options:
        damping: float = field(default=4.0, metadata={"help": "divides the attention's output"})

        def __post_init__(self) -> None:
            if self.damping <= 0:
                raise OptionError("damping", self.damping, "must be more than 0")

    control: ClassVar[str | None] = "damped-control"

    def build(self) -> None:
        self.from_query = zero_matrix(self.embed_dim)

    def forward(self, heads: Tensor, query: Tensor) -> Tensor:
        return self.projection(heads * (1 + self.from_query(query))) / self.options.damping


@register_merger("damped-control")
class DampedControl(Damped):
    """`W_O (u + W_g x) / damping`: as weak and as large, but the query weighs no head."""

    control = None

    def forward(self, heads: Tensor, query: Tensor) -> Tensor:
        return self.projection(heads + self.from_query(query)) / self.options.damping

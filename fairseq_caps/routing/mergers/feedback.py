"""The gate, with the merged result sent back to it, as routing sends capsules back to heads."""

from dataclasses import dataclass, field

from torch import Tensor

from fairseq_caps.errors import OptionError
from fairseq_caps.routing.mergers.gate import Gate, zero_matrix
from fairseq_caps.routing.options import check_iterations
from fairseq_caps.routing.registry import register_merger


@register_merger("feedback")
class Feedback(Gate):
    """`v = W_O (u ⊙ 2σ(W_g x + U v))` in each round. The first has no `v`, and is the gate."""

    @dataclass(frozen=True)
    class Options:
        iterations: int = field(default=2, metadata={"help": "rounds of routing"})

        def __post_init__(self) -> None:
            if self.iterations < 2:
                raise OptionError("iterations", self.iterations, "must be 2 or more; 1 is gate")
            check_iterations(self.iterations)

    control = "feedback-control"

    def build(self) -> None:
        super().build()
        self.from_result = zero_matrix(self.embed_dim)

    def logits(self, heads: Tensor, query: Tensor) -> list[Tensor]:
        rounds = super().logits(heads, query)
        while len(rounds) < self.options.iterations:
            rounds.append(rounds[0] + self.from_result(self.gated(heads, rounds[-1])))
        return rounds


@register_merger("feedback-control")
class FeedbackControl(Gate):
    """`W_O (u ⊙ 2σ(W_g x + U u))`: the second matrix reads the heads, and nothing goes round."""

    control = None

    def build(self) -> None:
        super().build()
        self.from_heads = zero_matrix(self.embed_dim)

    def logits(self, heads: Tensor, query: Tensor) -> list[Tensor]:
        return [self.from_query(query) + self.from_heads(heads)]

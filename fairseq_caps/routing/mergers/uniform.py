"""The control for routing: the same block, with every head sent equally to every capsule."""

from torch import Tensor

from fairseq_caps.routing.block import CapsuleBlock
from fairseq_caps.routing.kernels import Kernel
from fairseq_caps.routing.mergers.dynamic import dynamic_steps
from fairseq_caps.routing.registry import register_merger


@register_merger("uniform")
class UniformBlock(CapsuleBlock):
    def route(self, votes: Tensor) -> tuple[Tensor, list[Tensor]]:
        return dynamic_steps(votes, iterations=1)

    def kernel(self) -> Kernel | None:
        return None

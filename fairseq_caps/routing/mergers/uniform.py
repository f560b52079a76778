"""The control for routing: the same block, with every head sent equally to every capsule."""

from fairseq_caps.routing.block import BlockOptions
from fairseq_caps.routing.mergers.dynamic import DynamicBlock
from fairseq_caps.routing.registry import register_merger


@register_merger("uniform")
class UniformBlock(DynamicBlock):
    Options = BlockOptions  # with no `iterations`, dynamic routing stops after its first round
    control = None

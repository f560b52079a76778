"""Ways to merge attention heads, on torch alone; nothing here imports fairseq.

Letters in shapes, throughout this package:

    n  tokens           h  heads (input capsules)    k  size of a head
    d  model width      l  output capsules           D  size of an output capsule
"""

from fairseq_caps.routing.block import CapsuleBlock
from fairseq_caps.routing.merger import Merger
from fairseq_caps.routing.mergers.dynamic import dynamic_routing
from fairseq_caps.routing.mergers.em import em_routing
from fairseq_caps.routing.numerics import squash
from fairseq_caps.routing.registry import register_merger

__all__ = ["CapsuleBlock", "Merger", "dynamic_routing", "em_routing", "register_merger", "squash"]

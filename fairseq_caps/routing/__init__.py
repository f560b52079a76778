"""Capsule routing on torch alone; nothing here imports fairseq.

Letters in shapes, throughout this package:

    n  tokens           h  heads (input capsules)    k  size of a head
    d  model width      l  output capsules           D  size of an output capsule
"""

from fairseq_caps.routing.block import CapsuleBlock
from fairseq_caps.routing.reference import dynamic_routing, em_routing, squash

__all__ = ["CapsuleBlock", "dynamic_routing", "em_routing", "squash"]

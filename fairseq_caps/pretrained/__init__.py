"""Mergers in the models of Hugging Face transformers. See docs/pretrained.md.

Nothing here imports fairseq.
"""

from fairseq_caps.pretrained.attaching import attach, switched_off
from fairseq_caps.pretrained.inspecting import inspect, record_couplings
from fairseq_caps.pretrained.stored import from_pretrained, load, save

__all__ = [
    "attach",
    "from_pretrained",
    "inspect",
    "load",
    "record_couplings",
    "save",
    "switched_off",
]

"""All that a run knows about head mergers and their --caps-* flags."""

from fairseq_caps.experiment.spec.flags import Flags

STOCK: Flags = {"--caps-positions": ("none",)}  # a model without blocks
GRAFTED: Flags = {"--caps-keep-out-proj": ()}  # added to each system that is grafted

_PREFIX = "--caps-"
_OF_BLOCKS = ("positions", "routing", "num-output", "iterations", "ffn-dim", "em-temperature")


def is_control(flags: Flags) -> bool:
    """Whether a system has the blocks' parameters, but no agreement among the heads."""
    return flags.get("--caps-routing") == ("uniform",)


def block_flags(flags: Flags, *, prefix: str = _PREFIX) -> Flags:
    """Those that say which blocks to graft. `fairseq-caps graft` takes them with the prefix --."""
    return {prefix + name: flags[_PREFIX + name] for name in _OF_BLOCKS if _PREFIX + name in flags}

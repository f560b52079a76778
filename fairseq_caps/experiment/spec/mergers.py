"""What a system's flags say about its merger. Our own mergers are asked, and never a plugin."""

from fairseq_caps.experiment.spec.flags import Flags

STOCK: Flags = {"--caps-positions": ("none",)}  # a model without mergers
GRAFTED: Flags = {"--caps-keep-out-proj": ()}  # added to each system that is grafted

_PREFIX = "--caps-"
_NOT_FOR_GRAFT = {*GRAFTED, "--caps-freeze-base", "--caps-allow-change", "--caps-backend"}


def name_in(flags: Flags) -> str:
    from fairseq_caps.routing.registry import DEFAULT_MERGER

    return " ".join(flags.get("--caps-routing", [DEFAULT_MERGER]))


def control_of(flags: Flags) -> str | None:
    """The merger that has the same weights as this system's, and no routing."""
    from fairseq_caps.routing.registry import built_in_mergers

    return getattr(built_in_mergers().get(name_in(flags)), "control", None)


def graft_flags(flags: Flags) -> Flags:
    """Those that say which mergers to graft."""
    return {k: v for k, v in flags.items() if k.startswith(_PREFIX) and k not in _NOT_FOR_GRAFT}

"""What a system's flags say about its merger."""

from collections.abc import Mapping

from fairseq_caps.experiment.spec.flags import LORA, UNTOUCHED, Flags, value

STOCK: Flags = {"--caps-positions": ("none",)}  # a model without mergers
GRAFTED: Flags = {"--caps-keep-out-proj": ()}  # added to each system that is grafted
OF_PLACEMENT = (*STOCK, *GRAFTED)
FORMER_TEMPERATURE = "--caps-former-temperature"

_PREFIX = "--caps-"
_OF_TRAINING = {"--caps-freeze-base", "--caps-disagreement-weight", "--caps-disagreement-positions"}
_NOT_FOR_GRAFT = {*GRAFTED, *_OF_TRAINING, "--caps-allow-change", "--caps-backend"}


def name_in(flags: Flags) -> str:
    from fairseq_caps.routing.registry import DEFAULT_MERGER

    return value(flags, "--caps-routing", DEFAULT_MERGER)


def has_merger(flags: Flags) -> bool:
    is_ours = any(name.startswith(_PREFIX) for name in flags)
    is_ours |= value(flags, "--arch", "").startswith("caps_")
    is_ours &= flags.keys().isdisjoint((UNTOUCHED, LORA))  # a LoRA only takes a merger's size
    return is_ours and value(flags, "--caps-positions", "").strip().lower() != "none"


def may_use_default_temperature(flags: Flags, has_plugins: bool) -> bool:
    """Tell whether EM's default temperature may matter. A plugin's merger may be built on EM."""
    may_be_em = has_merger(flags) and (has_plugins or name_in(flags) == "em")
    return may_be_em and "--caps-em-temperature" not in flags


def control_of(flags: Flags, known: Mapping[str, type]) -> str | None:
    """Name the merger that has the same weights as this system's, and no routing."""
    control = getattr(known.get(name := name_in(flags)), "control", None)
    # A control that subclasses its merger inherits its own name.
    return control if has_merger(flags) and isinstance(control, str) and control != name else None


def is_of_merger(flag: str) -> bool:
    """Tell whether a flag says which merger or LoRA, where, or with what options."""
    return flag.startswith((_PREFIX, LORA)) and flag not in _OF_TRAINING


def spelt_out(flags: Flags) -> Flags:
    """Put the positions in one form, so that the flags of two systems can be compared."""
    from fairseq_caps.routing.registry import DEFAULT_POSITIONS

    if not has_merger(flags):
        return flags
    terms = "".join(flags.get("--caps-positions", [DEFAULT_POSITIONS])).lower().replace(" ", "")
    return {**flags, "--caps-positions": (",".join(sorted(terms.split(","))),)}


def graft_flags(flags: Flags) -> Flags:
    """Pick the flags that say which mergers to graft."""
    return {k: v for k, v in flags.items() if k.startswith(_PREFIX) and k not in _NOT_FOR_GRAFT}

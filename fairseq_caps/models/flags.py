"""The `--caps-*` flags, and the mergers that they ask for."""

from argparse import ArgumentParser, Namespace
from collections import defaultdict
from typing import Any

from fairseq_caps.errors import OptionError, UsageError
from fairseq_caps.routing.attach import MergerSpec
from fairseq_caps.routing.kernels import BACKEND_VARIABLE, BACKENDS, resolve_backend
from fairseq_caps.routing.options import Option, declared, flag_name
from fairseq_caps.routing.positions import Position, parse_positions
from fairseq_caps.routing.registry import (
    DEFAULT_MERGER,
    DEFAULT_POSITIONS,
    PLUGINS_VARIABLE,
    merger_named,
    registered_mergers,
)

# The flags of every merger. A stored None means "the default", here and in a merger's own options,
# so a change to what a default means needs a new format version (checkpoints.py).
_COMMON = [
    Option("routing", str, DEFAULT_MERGER, f"the merger: ours, or one from {PLUGINS_VARIABLE}"),
    Option(
        "positions", str, DEFAULT_POSITIONS, "which attentions get it: ED6,Dec6, Enc1-3, all, none"
    ),
    Option("keep_out_proj", bool, False, "keep the output projection; blocks then start as stock"),
    Option("backend", str, "tuned", f"{', '.join(BACKENDS)}; {BACKEND_VARIABLE} overrides it"),
    Option("loss_weight", float, 1.0, "multiplies the merger's auxiliary loss, if it has one"),
    Option("disagreement_weight", float, 0.0, "of the loss for heads that agree; published: 1"),
    Option("disagreement_positions", str, "all", "where that loss is, with a merger or without"),
    Option("allow_change", bool, False, "start from a checkpoint whose merger's settings differ"),
    Option("freeze_base", bool, False, "train the mergers alone, and leave all other weights"),
    Option("former_temperature", bool, False, "EM's temperature defaults to the capsule size"),
]

Layout = dict[Position, MergerSpec]


def _merger_options() -> dict[str, dict[str, Option]]:
    """Collect the mergers' options by name, then by merger. Those of one name share a flag."""
    options: dict[str, dict[str, Option]] = defaultdict(dict)
    for merger, kind in registered_mergers().items():
        for name, option in declared(kind.Options).items():
            options[name][merger] = option
    return options


def add_flags(parser: ArgumentParser) -> None:
    """Declare the flags as text. They are checked later, in one line and not a usage page."""
    options = {option.name: option for option in _COMMON}
    options["routing"] = options["routing"]._replace(choices=tuple(registered_mergers()))
    for name, by_merger in _merger_options().items():
        option = next(iter(by_merger.values()))
        options[name] = option._replace(help=f"{', '.join(by_merger)}: {option.help}")
    for option in options.values():
        has_default = option.default is not None and option.type is not bool
        text = f"{option.help} (default: {option.default})" if has_default else option.help
        metavar = "|".join(map(str, option.choices)) or option.type.__name__.upper()
        shape: Any = {"action": "store_true"} if option.type is bool else {"metavar": metavar}
        parser.add_argument(flag_name(option.name), help=text.replace("%", "%%"), **shape)


def complete_flags(args: Namespace) -> None:
    """Give the flags their types and defaults, so that a checkpoint stores what was in effect."""
    chosen = getattr(args, "caps_routing", DEFAULT_MERGER)
    options = {option.name: option for option in _COMMON}
    for name, by_merger in _merger_options().items():
        # Every checkpoint stores the default merger's options, whichever merger it has.
        if option := by_merger.get(chosen) or by_merger.get(DEFAULT_MERGER):
            options[name] = option
    for option in options.values():
        try:
            value = option.convert(getattr(args, f"caps_{option.name}", option.default))
        except OptionError as error:
            raise error.renamed(flag_name(error.option)) from None
        setattr(args, f"caps_{option.name}", value)
    if args.caps_loss_weight < 0:
        raise OptionError("--caps-loss-weight", args.caps_loss_weight, "must be 0 or more")


def read_positions(args: Namespace, setting: str = "positions") -> list[Position]:
    text, flag = str(getattr(args, f"caps_{setting}")), flag_name(setting)
    depth: dict[str, Any] = {}
    for stack in ("encoder", "decoder"):
        kept = getattr(args, f"{stack}_layers_to_keep", None)  # fairseq's pruning, as in "0,2,5"
        layers = len(str(kept).split(",")) if kept else getattr(args, f"{stack}_layers")
        depth[f"{stack}_layers"] = layers
    positions = parse_positions(text, **depth, flag=flag)
    if args.no_cross_attention and any(position.kind == "ED" for position in positions):
        reason = "with --no-cross-attention there is no ED position; only Enc and Dec are allowed"
        raise OptionError(flag, text, reason)
    return positions


def read_disagreement(args: Namespace) -> list[Position]:
    """List the positions that have the disagreement loss."""
    weight = getattr(args, "caps_disagreement_weight", 0)  # early checkpoints lack it
    # A plugin's option of that name may be older than our flag, and then keeps it.
    if not weight or args.caps_routing in _merger_options().get("disagreement_weight", ()):
        return []
    if weight < 0:
        raise OptionError("--caps-disagreement-weight", weight, "must be 0 or more")
    if positions := read_positions(args, "disagreement_positions"):
        return positions
    raise UsageError("--caps-disagreement-weight: with its positions none, it would do nothing")


def read_layout(args: Namespace) -> Layout:
    """Check the flags, and give the merger at each position. A stock model has none."""
    if not hasattr(args, "caps_format_version"):
        return {}
    return {position: read_spec(args, position.stack) for position in read_positions(args)}


def read_spec(args: Namespace, stack: str) -> MergerSpec:
    sizes = {"embed_dim": f"{stack}_embed_dim", "num_heads": f"{stack}_attention_heads"}
    try:
        resolve_backend(args.caps_backend)
        kind = merger_named(args.caps_routing)
        names = (name for name in declared(kind.Options) if hasattr(args, f"caps_{name}"))
        options = {name: getattr(args, f"caps_{name}") for name in names}
        pre_norm = bool(getattr(args, f"{stack}_normalize_before"))
        for name, value in kind.defaults_in_layer(pre_norm=pre_norm).items():
            options[name] = value if options.get(name) is None else options[name]
        width, heads = (getattr(args, name) for name in sizes.values())
        spec = MergerSpec.of(kind, width, heads, options, args.caps_keep_out_proj)
        if has_former_temperature(args) and options.get("em_temperature", 1) is None:
            options["em_temperature"] = width // dict(spec.options).get("num_output", heads)
            spec = MergerSpec.of(kind, width, heads, options, args.caps_keep_out_proj)
        return spec
    except OptionError as error:
        if error.option in (BACKEND_VARIABLE, PLUGINS_VARIABLE):
            raise
        flag = "--" + sizes.get(error.option, f"caps_{error.option}").replace("_", "-")
        raise error.renamed(flag) from error.__cause__


def has_former_temperature(args: Namespace) -> bool:
    """Tell whether a temperature of None means the capsule size, as it did in format 1."""
    is_first_format = getattr(args, "caps_format_version", None) == 1
    return is_first_format or getattr(args, "caps_former_temperature", False)


def check_freezing(args: Namespace, layout: Layout) -> None:
    if not args.caps_freeze_base:
        return
    if not layout:
        raise UsageError("--caps-freeze-base: with --caps-positions none, nothing would be trained")
    if args.checkpoint_activations:
        raise UsageError(
            "--caps-freeze-base: under --checkpoint-activations the blocks would get no gradient; "
            "leave out one of the two"
        )
    if all(getattr(args, f"{position.stack}_layerdrop") for position in layout):
        raise UsageError(
            "--caps-freeze-base: LayerDrop could drop every block, and leave nothing to train; "
            "set --encoder-layerdrop and --decoder-layerdrop to 0"
        )


def unused_flags(args: Namespace) -> list[str]:
    """List the flags that were given a value which the chosen merger ignores."""
    kind = registered_mergers().get(args.caps_routing)
    if kind is None:  # a stored model with no positions needs no plugin
        return []
    used = {*(option.name for option in _COMMON), *declared(kind.Options), "format_version"}
    if not kind.offers("auxiliary_loss"):
        used.remove("loss_weight")
    if not args.caps_disagreement_weight and "disagreement_positions" not in declared(kind.Options):
        used.remove("disagreement_positions")
    always_stored = [*_COMMON, *declared(merger_named(DEFAULT_MERGER).Options).values()]
    defaults = {option.name: option.default for option in always_stored}
    names = [key.removeprefix("caps_") for key in vars(args) if key.startswith("caps_")]
    changed = [name for name in names if getattr(args, f"caps_{name}") != defaults.get(name)]
    return [flag_name(name) for name in changed if name not in used]

"""The `--caps-*` flags, and the blocks that they ask for."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable

from fairseq_caps.errors import UsageError
from fairseq_caps.models.positions import Position, parse_positions
from fairseq_caps.routing.settings import (
    BACKEND_VARIABLE,
    BACKENDS,
    ROUTINGS,
    BlockSettings,
    SettingError,
    resolve_backend,
    resolve_settings,
)

# A stored None means "the default", so a change to what a default means needs a new format
# version, with a migration (checkpoints.py).
DEFAULTS = {
    "caps_routing": "em",
    "caps_positions": "EDtop,Dectop",
    "caps_num_output": None,
    "caps_iterations": 3,
    "caps_ffn_dim": None,
    "caps_keep_out_proj": False,
    "caps_em_temperature": None,
    "caps_backend": "tuned",
    "caps_allow_change": False,
    "caps_freeze_base": False,
}

Layout = dict[Position, BlockSettings]


def add_flags(parser: ArgumentParser) -> None:
    """Declare the flags. `read_layout` checks their values, in one line and not a usage page."""
    add = parser.add_argument
    add(
        "--caps-routing",
        metavar=f"{{{','.join(ROUTINGS)}}}",
        help="the routing algorithm; uniform is the control, with no agreement (default: em)",
    )
    add(
        "--caps-positions",
        metavar="LIST",
        help="which attention sublayers get a block, such as ED6,Dec6 or Enc1-3 or none "
        "(default: EDtop,Dectop)",
    )
    add(
        "--caps-num-output",
        type=_or_text(int),
        metavar="N",
        help="output capsules; must divide the model width (default: the number of heads)",
    )
    add("--caps-iterations", type=_or_text(int), metavar="N", help="rounds of routing (default: 3)")
    add(
        "--caps-ffn-dim",
        type=_or_text(int),
        metavar="N",
        help="inner width of the block's feed-forward net (default: the model width)",
    )
    add(
        "--caps-keep-out-proj",
        action="store_true",
        help="keep attention's output projection after the block; the model then starts as stock",
    )
    add(
        "--caps-em-temperature",
        type=_or_text(float),
        metavar="T",
        help="divides the log-likelihood in EM's E step (default: the capsule size)",
    )
    add(
        "--caps-backend",
        metavar=f"{{{','.join(BACKENDS)}}}",
        help=f"how routing is computed; {BACKEND_VARIABLE} overrides it (default: tuned)",
    )
    add(
        "--caps-allow-change",
        action="store_true",
        help="resume or fine-tune although the checkpoint's routing settings differ",
    )
    add(
        "--caps-freeze-base",
        action="store_true",
        help="train the blocks alone, and leave all other weights as they are",
    )


def _or_text(convert: Callable[[str], object]) -> Callable[[str], object]:
    def parse(text: str) -> object:
        try:
            return convert(text)
        except ValueError:
            return text

    return parse


def flag_name(setting: str) -> str:
    return "--caps-" + setting.replace("_", "-")


def read_layout(args: Namespace) -> Layout:
    """Check the flags, and give the settings of the block at each position."""
    depth = {}
    for stack in ("encoder", "decoder"):
        kept = getattr(args, f"{stack}_layers_to_keep", None)  # fairseq's pruning, as in "0,2,5"
        layers = len(str(kept).split(",")) if kept else getattr(args, f"{stack}_layers")
        depth[f"{stack}_layers"] = layers
    positions = parse_positions(str(args.caps_positions), **depth)
    if args.no_cross_attention and any(position.kind == "ED" for position in positions):
        raise UsageError(
            f"--caps-positions {args.caps_positions}: with --no-cross-attention there is no ED "
            "position; only Enc and Dec are allowed"
        )
    if not positions:
        _read_settings(args, "decoder")  # a mistyped flag is an error even where it is unused
    return {position: _read_settings(args, position.stack) for position in positions}


def _read_settings(args: Namespace, stack: str) -> BlockSettings:
    try:
        resolve_backend(args.caps_backend)
        return resolve_settings(
            getattr(args, f"{stack}_embed_dim"),
            getattr(args, f"{stack}_attention_heads"),
            routing=args.caps_routing,
            num_output=args.caps_num_output,
            iterations=args.caps_iterations,
            ffn_dim=args.caps_ffn_dim,
            keep_out_proj=args.caps_keep_out_proj,
            em_temperature=args.caps_em_temperature,
        )
    except SettingError as error:
        if error.name == BACKEND_VARIABLE:
            raise UsageError(str(error)) from None
        stock = {"embed_dim": f"--{stack}-embed-dim", "num_heads": f"--{stack}-attention-heads"}
        flag = stock.get(error.name, flag_name(error.name))
        raise UsageError(f"{flag} {error.value}: {error.allowed}") from None


def check_freezing(args: Namespace) -> None:
    if not args.caps_freeze_base:
        return
    if not read_layout(args):
        raise UsageError("--caps-freeze-base: with --caps-positions none, nothing would be trained")
    if args.checkpoint_activations:
        raise UsageError(
            "--caps-freeze-base: under --checkpoint-activations the blocks would get no gradient; "
            "leave out one of the two"
        )
    if all(getattr(args, f"{position.stack}_layerdrop") for position in read_layout(args)):
        raise UsageError(
            "--caps-freeze-base: LayerDrop could drop every block, and leave nothing to train; "
            "set --encoder-layerdrop and --decoder-layerdrop to 0"
        )


def unused_flags(args: Namespace) -> list[str]:
    """The flags that were given a value which the chosen routing ignores."""
    ignored = {"dynamic": ["em_temperature"], "uniform": ["em_temperature", "iterations"]}
    return [
        flag_name(setting)
        for setting in ignored.get(args.caps_routing, [])
        if getattr(args, f"caps_{setting}") != DEFAULTS[f"caps_{setting}"]
    ]

"""Adding mergers to a trained Transformer, without changing what it computes."""

from pathlib import Path
from typing import Any

import torch
from fairseq import options

from fairseq_caps.errors import OptionError, UsageError
from fairseq_caps.models import checkpoints, dictionaries
from fairseq_caps.models.flags import read_layout
from fairseq_caps.models.parsing import parse
from fairseq_caps.models.recording import mergers_of
from fairseq_caps.models.stock import Stock, build_without_data

# On a probe's scores, in relative norm: above fp32's rounding, and below any change of the model.
_TOLERANCE = 1e-4


def graft(stock: Stock, out: Path, block_flags: list[str], *, seed: int) -> list[str]:
    """Write `stock` with the blocks of these `--caps-*` flags, and return all its model's flags."""
    flags = ["--arch", "caps_transformer_base", *stock.flags(), *block_flags]
    flags += ["--caps-keep-out-proj"]
    # Built from the very flags that are printed, so the probe below vouches for those too.
    args = parse(options.get_training_parser(), ["data", *flags], str(stock.path))
    args._name = args.arch
    if not (layout := read_layout(args)):
        raise OptionError("--caps-positions", "none", "there would be nothing to graft")
    if not all(spec.kind.starts_as_stock for spec in layout.values()):
        reason = "it does not start as the stock model (starts_as_stock), so it cannot be grafted"
        raise OptionError("--caps-routing", args.caps_routing, reason)
    weights = stock.model.state_dict()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model = build_without_data(args, weights).eval()
    names = {module: name for name, module in model.named_modules()}
    for block in mergers_of(model).values():
        for part in ("weight", "bias"):
            weights[f"{names[block]}.projection.{part}"] = weights.pop(f"{names[block]}.{part}")
    # The blocks' own weights are the only ones that `weights` lacks.
    fresh = model.state_dict()
    if any(name not in fresh or fresh[name].shape != weights[name].shape for name in weights):
        raise UsageError(f"{stock.path} has a size or layer that fairseq-train has no flag for")
    model.load_state_dict({**fresh, **weights})
    _check_same_scores(stock, model)

    state: dict[str, Any] = {
        "args": None,  # fairseq would prefer an old checkpoint's `args` to `cfg`
        "cfg": {**stock.state["cfg"], "model": args},
        "model": model.state_dict(),
        "criterion": stock.state.get("criterion"),
        "optimizer_history": stock.state["optimizer_history"],
        "extra_state": {"train_iterator": stock.state["extra_state"]["train_iterator"]},
    }
    if trained_with := dictionaries.of_checkpoint(stock.state, stock.path):
        state[dictionaries.KEY], _ = trained_with
    checkpoints.save(state, out)
    return flags


@torch.no_grad()
def _check_same_scores(stock: Stock, model: Any) -> None:
    generator = torch.Generator().manual_seed(0)
    length = min(8, *model.max_positions())
    source, target = (
        torch.randint(2, len(stack.dictionary), (2, length), generator=generator)
        for stack in (model.encoder, model.decoder)
    )
    lengths = torch.tensor([length, length])
    before, after = stock.model(source, lengths, target)[0], model(source, lengths, target)[0]
    if not before.isfinite().all():
        raise UsageError(f"{stock.path} gives scores that are not numbers; its training diverged")
    if not (after - before).norm() <= _TOLERANCE * before.norm():
        raise UsageError(
            f"with mergers, its scores would change: {stock.path} has a setting that our model "
            f"cannot reproduce, or {model.args.caps_routing} does not start as the stock model"
        )

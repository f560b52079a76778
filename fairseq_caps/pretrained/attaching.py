"""Adding mergers to a model, and switching them off."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import nn

from fairseq_caps.errors import OptionError, UsageError
from fairseq_caps.pretrained import base_weights, checkpoints, hooks
from fairseq_caps.pretrained.families import Place, Targets, find_places, is_named
from fairseq_caps.routing.attach import MergerSpec
from fairseq_caps.routing.merger import Merger
from fairseq_caps.routing.positions import KINDS, Position, parse_positions
from fairseq_caps.routing.registry import DEFAULT_MERGER, built_in_mergers, merger_named
from fairseq_caps.routing.trial import find_fault, starts_as_stock

Model = TypeVar("Model", bound=nn.Module)
_CHOICES, _START = "caps_choices", "caps_start"


@dataclass(frozen=True)
class Choices:
    """What a model remembers of `attach`, besides its mergers."""

    target_modules: Targets | None
    modules_to_save: tuple[str, ...]  # by their whole names


def attach(
    model: Model,
    routing: str = DEFAULT_MERGER,
    positions: str | None = None,
    *,
    freeze_base: bool = False,
    target_modules: Targets | None = None,
    modules_to_save: Sequence[str] = (),
    backend: str = "tuned",
    **options: Any,
) -> Model:
    """Add mergers to `model`, in place. Until they are trained, its outputs stay the same.

    Args:
        routing: a merger that starts as the stock model.
        positions: as `--caps-positions`. By default `EDtop,Dectop`, or else the top layer.
        freeze_base: train only the mergers and `modules_to_save`.
        target_modules: the output projections, for a model of no known family.
        modules_to_save: other modules to train under `freeze_base`, such as a new classifier.
        backend: as `--caps-backend`.
        options: the merger's own, such as `iterations=2` for `--caps-iterations 2`.
    """
    places = find_places(base_of(model), target_modules)
    kind = merger_named(routing)
    specs = {at: spec_at(places[at], kind, options) for at in _chosen(places, positions)}
    mergers = {position: hooks.build(spec, backend) for position, spec in specs.items()}
    choices = Choices(target_modules, _whole_names(base_of(model), modules_to_save))
    install(model, places, specs, mergers, choices, freeze_base=freeze_base)
    return model


def install(
    model: nn.Module,
    places: Mapping[Position, Place],
    specs: Mapping[Position, MergerSpec],
    mergers: Mapping[Position, Merger],
    choices: Choices,
    *,
    freeze_base: bool,
) -> None:
    """The only step that changes the model, so a refusal leaves it as it was."""
    base = base_of(model)
    if had := hooks.attentions_of(base):
        raise UsageError(f"the model has mergers already, at {','.join(map(str, had))}")
    devices = {position: _device_of(places[position], position) for position in mergers}
    setattr(base, _START, base_weights.Start.of(base))
    if freeze_base and not is_peft(model):  # PEFT has frozen all but its own weights
        base.requires_grad_(False)
    for name in choices.modules_to_save:
        hooks.in_use(base.get_submodule(name)).requires_grad_()
    for position, merger in mergers.items():
        place = places[position]
        weight = next(place.projection.parameters())
        hooks.install(place.attention, hooks.Site(position, specs[position], place.path), merger)
        # At least fp32, since in 16 bits a small update is lost to rounding.
        merger.to(devices[position], torch.promote_types(weight.dtype, torch.float32))
    setattr(base, _CHOICES, choices)
    checkpoints.guard(_uncompiled(model), base)


def _device_of(place: Place, position: Position) -> torch.device:
    """Where the projection computes. An offloaded one has its weights there only meanwhile."""
    if not (weight := next(place.projection.parameters())).is_meta:
        return weight.device
    for part in place.projection.modules():
        hook = getattr(part, "_hf_hook", None)  # accelerate's
        for one in getattr(hook, "hooks", [hook]):
            if (device := getattr(one, "execution_device", None)) is not None:
                return torch.device(device)
    raise UsageError(f"{position}: {place.name} is on the meta device; load its weights first")


@contextlib.contextmanager
def switched_off(model: nn.Module) -> Iterator[None]:
    """Within this, the model computes without its mergers."""
    sites = [hooks.site_of(one) for one in attentions_of(model).values()]
    before = [site.is_on for site in sites]
    for site in sites:
        site.is_on = False
    try:
        yield
    finally:
        for site, was_on in zip(sites, before, strict=True):
            site.is_on = was_on


def spec_at(place: Place, kind: type[Merger], options: Mapping[str, Any]) -> MergerSpec:
    width, model_width = place.widths()
    spec = MergerSpec.of(kind, width, place.heads(), options, keep_out_proj=True)
    if weight := dict(spec.options).get("reconstruction_weight"):
        raise OptionError("reconstruction_weight", weight, "only fairseq-train adds that loss")
    fault = None
    if kind.offers("auxiliary_loss"):
        fault = "it has an auxiliary loss, which only fairseq-train adds"
    elif kind.reads_query and width != model_width:
        fault = f"it needs heads as wide together as the model: here {width} and {model_width}"
    elif kind not in built_in_mergers().values():
        fault = find_fault(spec)
    if not fault and not starts_as_stock(spec):
        fault = "it does not start as the stock model, so it would spoil a trained one"
    if fault:
        raise OptionError("routing", kind.name, fault)
    return spec


def attentions_of(model: nn.Module) -> dict[Position, nn.Module]:
    if attentions := hooks.attentions_of(model):
        return attentions
    raise UsageError("the model has no mergers; call attach or load first")


def choices_of(model: nn.Module) -> Choices:
    if not hasattr(base := base_of(model), _CHOICES):
        raise UsageError("give the model that attach or load returned, not a part or a wrapper")
    return getattr(base, _CHOICES)


def start_of(model: nn.Module) -> base_weights.Start:
    return getattr(base_of(model), _START)


def is_peft(model: nn.Module) -> bool:
    return hasattr(model, "peft_config")


def base_of(model: Any) -> Any:
    """Without the wrappers of torch.compile and PEFT, which lengthen each name."""
    model = _uncompiled(model)
    return _uncompiled(model.get_base_model()) if hasattr(model, "get_base_model") else model


def _uncompiled(model: nn.Module) -> nn.Module:
    return dict(model.named_children()).get("_orig_mod", model)


def _chosen(places: Mapping[Position, Place], text: str | None) -> list[Position]:
    kinds = [kind for kind in KINDS if Position(kind, 1) in places]
    if text is None:
        text = ",".join(f"{kind}top" for kind in [k for k in kinds if k != "Enc"] or kinds)
    if not isinstance(text, str):
        raise OptionError("positions", text, 'must be one text, such as "ED6,Dec6"')
    depth = {
        f"{stack}_layers": max((at.layer for at in places if at.stack == stack), default=0)
        for stack in ("encoder", "decoder")
    }
    chosen = parse_positions(text, **depth, kinds=kinds, flag="positions")
    if not chosen:
        raise OptionError("positions", text, "there would be nothing to attach")
    if lacking := [at for at in chosen if at not in places]:
        raise OptionError("positions", text, f"this model has no {lacking[0]}")
    return chosen


def _whole_names(model: nn.Module, endings: Sequence[str]) -> tuple[str, ...]:
    whole: list[str] = []
    for ending in [endings] if isinstance(endings, str) else endings:
        if not (named := [name for name, _ in model.named_modules() if is_named(name, [ending])]):
            raise OptionError("modules_to_save", ending, "no module is so named")
        whole += named
    return tuple(dict.fromkeys(whole))

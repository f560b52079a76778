"""Adding mergers to a model, and switching them off."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import nn

from fairseq_caps.errors import OptionError, UsageError
from fairseq_caps.pretrained import checkpoints, hooks
from fairseq_caps.pretrained.base_weights import Snapshot
from fairseq_caps.pretrained.families import Place, Targets, find_places, is_named
from fairseq_caps.routing.attach import MergerSpec
from fairseq_caps.routing.merger import Merger
from fairseq_caps.routing.positions import KINDS, Position, parse_positions
from fairseq_caps.routing.registry import DEFAULT_MERGER, built_in_mergers, merger_named
from fairseq_caps.routing.trial import find_fault, starts_as_stock

Model = TypeVar("Model", bound=nn.Module)
_ATTACHMENT = "caps_attachment"


@dataclass(frozen=True)
class Attachment:
    """What a model remembers of `attach`, besides its mergers."""

    target_modules: Targets | None
    modules_to_save: tuple[str, ...]  # by their whole names
    base_before: Snapshot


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
    base = base_of(model)
    places = find_places(base, target_modules)
    kind = merger_named(routing)
    specs = {
        position: spec_at(places[position], kind, options)
        for position in _chosen_positions(places, positions)
    }
    mergers = {position: hooks.build(spec, backend) for position, spec in specs.items()}
    attachment = Attachment(target_modules, _whole_names(base, modules_to_save), Snapshot.of(base))
    install(model, places, specs, mergers, attachment, freeze_base=freeze_base)
    return model


def install(
    model: nn.Module,
    places: Mapping[Position, Place],
    specs: Mapping[Position, MergerSpec],
    mergers: Mapping[Position, Merger],
    attachment: Attachment,
    *,
    freeze_base: bool,
) -> None:
    """Put the mergers in. No earlier step changes the model, so a refusal leaves it as it was."""
    base = base_of(model)
    if occupied := hooks.attentions_of(base):
        raise UsageError(f"the model has mergers already, at {','.join(map(str, occupied))}")
    devices = {position: _device_of(places[position], position) for position in mergers}
    if freeze_base and not hasattr(model, "peft_config"):  # PEFT has frozen all but its own weights
        base.requires_grad_(False)
    for name in attachment.modules_to_save:
        hooks.active_copy(base.get_submodule(name)).requires_grad_()
    for position, merger in mergers.items():
        place = places[position]
        weight = next(place.projection.parameters())
        hooks.install(place.attention, hooks.Site(position, specs[position], place.path), merger)
        # At least fp32, since in 16 bits a small update is lost to rounding.
        merger.to(devices[position], torch.promote_types(weight.dtype, torch.float32))
    setattr(base, _ATTACHMENT, attachment)
    checkpoints.guard(_uncompiled(model), base)


def _device_of(place: Place, position: Position) -> torch.device:
    """Find where the projection computes. An offloaded one's weights are there only in a pass."""
    if not (weight := next(place.projection.parameters())).is_meta:
        return weight.device
    for module in place.projection.modules():
        offloading = getattr(module, "_hf_hook", None)  # accelerate's hook, or a chain of them
        for hook in getattr(offloading, "hooks", [offloading]):
            if (device := getattr(hook, "execution_device", None)) is not None:
                return torch.device(device)
    raise UsageError(f"{position}: {place.name} is on the meta device; load its weights first")


@contextlib.contextmanager
def switched_off(model: nn.Module) -> Iterator[None]:
    """Make the model compute without its mergers, within the `with` block."""
    sites = [hooks.site_of(attention) for attention in require_attentions(model).values()]
    before = [site.is_on for site in sites]
    for site in sites:
        site.is_on = False
    try:
        yield
    finally:
        for site, was_on in zip(sites, before, strict=True):
            site.is_on = was_on


def spec_at(place: Place, kind: type[Merger], options: Mapping[str, Any]) -> MergerSpec:
    """Size a merger for this attention, and refuse one that cannot serve in a trained model."""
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


def require_attentions(model: nn.Module) -> dict[Position, nn.Module]:
    if attentions := hooks.attentions_of(model):
        return attentions
    raise UsageError("the model has no mergers; call attach or load first")


def attachment_of(model: nn.Module) -> Attachment:
    if not hasattr(base := base_of(model), _ATTACHMENT):
        raise UsageError("give the model that attach or load returned, not a part or a wrapper")
    return getattr(base, _ATTACHMENT)


def base_of(model: Any) -> Any:
    """Strip the wrappers of torch.compile and PEFT, which lengthen each module's name."""
    model = _uncompiled(model)
    return _uncompiled(model.get_base_model()) if hasattr(model, "get_base_model") else model


def _uncompiled(model: nn.Module) -> nn.Module:
    return dict(model.named_children()).get("_orig_mod", model)


def _chosen_positions(places: Mapping[Position, Place], text: str | None) -> list[Position]:
    kinds = [kind for kind in KINDS if Position(kind, 1) in places]
    if text is None:
        text = ",".join(f"{kind}top" for kind in kinds if kind != "Enc") or "Enctop"
    if not isinstance(text, str):
        raise OptionError("positions", text, 'must be one string, such as "ED6,Dec6"')
    depth = {
        f"{stack}_layers": max((at.layer for at in places if at.stack == stack), default=0)
        for stack in ("encoder", "decoder")
    }
    chosen = parse_positions(text, **depth, kinds=kinds, flag="positions")
    if not chosen:
        raise OptionError("positions", text, "there would be nothing to attach")
    if missing := [at for at in chosen if at not in places]:
        raise OptionError("positions", text, f"this model has no {missing[0]}")
    return chosen


def _whole_names(model: nn.Module, endings: Sequence[str]) -> tuple[str, ...]:
    names: list[str] = []
    for ending in [endings] if isinstance(endings, str) else endings:
        matches = [name for name, _ in model.named_modules() if is_named(name, [ending])]
        if not matches:
            raise OptionError("modules_to_save", ending, "no module has that name")
        names += matches
    return tuple(dict.fromkeys(names))

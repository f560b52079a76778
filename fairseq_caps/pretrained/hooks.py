"""Running a merger in an attention, with every module and weight left under its own name.

Other tools go by those names: `save_pretrained` stores them, and PEFT wraps the projection, before
or after us. So the merger is a new child of the attention, and a hook on whichever module is the
projection swaps that module's output for the merger's. The hooks hold no module, so they work in
a copy of the model too.
"""

import functools
import importlib
import threading
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fairseq_caps.errors import UsageError
from fairseq_caps.routing.attach import MergerSpec
from fairseq_caps.routing.merger import Merger
from fairseq_caps.routing.positions import Position

MERGER = "caps_merger"  # the attention's new child
_SITE, _TYPE = "caps_site", "caps_type"


@dataclass
class Site:
    """What an attention knows of its merger."""

    position: Position
    spec: MergerSpec
    path: str  # of the projection, in the attention
    is_on: bool = True
    is_untrained: bool = True  # until it is loaded, or has had a pass in which it could learn


class _PendingCall(NamedTuple):
    attention: nn.Module
    projection: nn.Module
    query: Tensor


class _ThreadState(threading.local):
    def __init__(self) -> None:  # torch.compile fails on an attribute that first appears in a pass
        # An attention that has begun, and not yet reached its projection.
        self.pending: _PendingCall | None = None
        self.projection: tuple[nn.Module, torch.dtype] | None = None  # of the running merger


_thread = _ThreadState()


class _Projection(nn.Module):
    """A merger's stand-in for the attention's projection, which may have a narrower dtype."""

    def forward(self, heads: Tensor) -> Tensor:
        if _thread.projection is None:
            raise UsageError("this merger can be called only by its attention")
        projection, dtype = _thread.projection
        return projection(heads.to(dtype)).to(heads.dtype)


def build(spec: MergerSpec, backend: str = "tuned") -> Merger:
    return spec.build(_Projection(), backend)


def install(attention: nn.Module, site: Site, merger: Merger) -> None:
    # A replica under DataParallel has no parameters, but its buffers still tell the dtype.
    merger.register_buffer(_TYPE, torch.zeros(1), persistent=False)
    attention.add_module(MERGER, merger.train(attention.training))
    setattr(attention, _SITE, site)
    attention.register_forward_pre_hook(_begin, with_kwargs=True)
    attention.register_forward_hook(_end)
    attention.get_submodule(site.path).register_forward_hook(_merge)
    _patch_torch()


@functools.cache
def _patch_torch() -> None:
    torch.nn.modules.module.register_module_module_registration_hook(_follow_projection)
    # Otherwise torch.compile would run a layer that has hooks with the code of one that has none.
    importlib.import_module("torch._dynamo").config.skip_nnmodule_hook_guards = False
    torch.compiler.reset()


def _follow_projection(parent: nn.Module, name: str, new: nn.Module | None) -> None:
    """Move the hook to a module that takes the place of a projection, as PEFT's do."""
    old = parent._modules.get(name)
    if old is not None and new is not None:
        for key in [key for key, hook in old._forward_hooks.items() if hook is _merge]:
            del old._forward_hooks[key]
            new.register_forward_hook(_merge)


def site_of(attention: nn.Module) -> Site:
    return getattr(attention, _SITE)


def attentions_of(model: nn.Module) -> dict[Position, nn.Module]:
    """Find the attentions that have a merger."""
    return {site_of(module).position: module for module in model.modules() if _SITE in vars(module)}


def mark_trained(model: nn.Module) -> None:
    for attention in attentions_of(model).values():
        site_of(attention).is_untrained = False


def merger_of(attention: nn.Module) -> Merger:
    return active_copy(attention.get_submodule(MERGER))


def active_copy(module: Any) -> Any:
    """Return the module, or the copy that PEFT trains if it is among PEFT's `modules_to_save`."""
    if not isinstance(copies := getattr(module, "modules_to_save", None), nn.ModuleDict):
        return module
    active = [copies[name] for name in module.active_adapters if name in copies]
    return active[0] if active and not module.disable_adapters else module.original_module


def _begin(attention: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    site, _thread.pending = site_of(attention), None
    if not site.is_on:
        return
    arguments = (*args[:1], kwargs.get("hidden_states"), *kwargs.values())
    query = next(argument for argument in arguments if isinstance(argument, Tensor))
    _thread.pending = _PendingCall(attention, attention.get_submodule(site.path), query)


def _merge(projection: nn.Module, args: tuple[Tensor, ...], output: Tensor) -> Tensor | None:
    call = _thread.pending
    if call is None or call.projection is not projection:
        return None
    _thread.pending = None  # so the merger's own calls of the projection pass
    site, merger, heads = site_of(call.attention), merger_of(call.attention), args[0]
    if heads is call.query:
        raise UsageError(f"{site.position}: {site.path} reads the attention's input, not its heads")
    weights = list(merger.parameters())
    if any(weight.is_meta for weight in weights):
        raise UsageError(
            f"{site.position}: the merger was offloaded with its layer; offload the model first, "
            "and then call attach or load"
        )
    if site.is_untrained and weights and merger.training and torch.is_grad_enabled():
        if not any(weight.requires_grad for weight in weights):
            raise UsageError(
                f"the mergers are frozen and untrained, so they would do nothing; with PEFT, list "
                f"{MERGER} in its modules_to_save"
            )
        site.is_untrained = False
    dtype = (weights[0] if weights else getattr(merger, _TYPE)).dtype
    outer, _thread.projection = _thread.projection, (projection, heads.dtype)
    try:
        return merger(heads.to(dtype), call.query.to(dtype)).to(output.dtype)
    finally:
        _thread.projection = outer


def _end(attention: nn.Module, *_: object) -> None:
    call, _thread.pending = _thread.pending, None
    if call is not None:
        site = site_of(attention)
        raise UsageError(
            f"{site.position}: {type(attention).__name__} did not call {site.path}, so it would "
            "skip the merger"
        )

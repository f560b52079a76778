"""An adapter's folder: all that was trained, and the JSON that says where it goes."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from pydantic import Field
from torch import Tensor, nn

from fairseq_caps import __version__, files
from fairseq_caps.errors import UsageError
from fairseq_caps.pretrained import attaching, base_weights, checkpoints, hooks
from fairseq_caps.pretrained.attaching import Attachment, Model, attachment_of, base_of
from fairseq_caps.pretrained.families import Place, find_places
from fairseq_caps.records import Record, read_versioned
from fairseq_caps.routing.attach import MergerSpec
from fairseq_caps.routing.positions import Position
from fairseq_caps.routing.registry import merger_named

FORMAT_VERSION = 2
# Not PEFT's names, so a LoRA can be saved in the same folder.
CONFIG, WEIGHTS = "caps_config.json", "caps_model.safetensors"

Tensors = dict[str, Tensor]
# The modules that are saved whole, by the prefix of their weights' names: a merger's position, or
# `modules.NAME` for one of `modules_to_save`. Other weights are saved as `base.NAME`.
Parts = dict[str, nn.Module]


class _Merger(Record):
    routing: str
    embed_dim: int
    num_heads: int
    options: dict[str, Any]


class _Config(Record):
    format_version: int
    base_model: str
    model_type: str
    target_modules: str | list[str] | dict[str, str | list[str]] | None
    modules_to_save: tuple[str, ...]
    positions: dict[str, _Merger]
    weights_sha256: str
    # From version 2: the weights that are left to the base model, by their sketches; and whether
    # the trained ones are in the files of `save_pretrained` instead.
    base_weights: dict[str, list[float]] = Field(default={})
    needs_whole_model: bool = False


def save(model: nn.Module, folder: str | os.PathLike[str]) -> None:
    """Write the mergers, and every weight that a fresh copy of the base model would not have."""
    parts = _parts(model)
    changed, sketches = _changes_outside(parts, model)
    _write(model, Path(folder), _state(parts) | changed, base_weights=sketches)


def save_beside_model(base: nn.Module, folder: Path, state: Mapping[str, Tensor] | None) -> None:
    """Write the adapter into a folder that holds the whole model, without repeating its weights.

    If `state` is given, the model's own weights may be sharded, and only `state` has them whole.
    """
    parts = _parts(base)
    if state:
        names = {module: name for name, module in base.named_modules()}
        tensors = {
            f"{prefix}.{key}": state.get(f"{names[part]}.{key}", weight)
            for prefix, part in parts.items()
            for key, weight in part.state_dict().items()
        }
        return _write(base, folder, tensors, needs_whole_model=True)
    changed, sketches = _changes_outside(parts, base)
    if changed:
        return _write(base, folder, _state(parts), needs_whole_model=True)
    _write(base, folder, _state(parts), base_weights=sketches)


def load(
    model: Model,
    folder: str | os.PathLike[str],
    *,
    freeze_base: bool = False,
    backend: str = "tuned",
    check_base: bool = True,
) -> Model:
    """Make a fresh copy of a base model into the trained one, in place.

    Args:
        folder: one that `save`, `save_pretrained` or `Trainer` wrote.
        check_base: refuse a base model whose weights are not those that it was trained beside.
    """
    adapter, base = _Adapter(Path(folder)), base_of(model)
    if (model_type := _identity(base)["model_type"]) != adapter.config.model_type:
        raise UsageError(f"{folder} is for a {adapter.config.model_type}, not a {model_type}")
    if adapter.config.needs_whole_model:
        trained = checkpoints.open_without_mergers(adapter.folder, type(base))
        adapter.tensors |= _as_stored(base_weights.named_weights(trained))
    return adapter.install(model, freeze_base, backend, check_base)


def from_pretrained(
    folder: str | os.PathLike[str],
    *,
    freeze_base: bool = False,
    backend: str = "tuned",
    **options: Any,
) -> Any:
    """Load the model, with its mergers, from a folder that `save_pretrained` or `Trainer` wrote.

    `options` go to transformers' own `from_pretrained`, as `dtype` and `device_map` do.
    """
    adapter = _Adapter(Path(folder))
    model = checkpoints.open_without_mergers(adapter.folder, **options)
    return adapter.install(model, freeze_base, backend, check_base=False)


def resume(model: nn.Module, folder: Path) -> None:
    """Load a folder's weights into a model that has its mergers already."""
    adapter = _Adapter(folder)
    settings = checkpoints.settings_of(adapter.config.model_dump()["positions"])
    checkpoints.refuse_other_mergers(settings, model)
    adapter.copy_into(_parts(model), base_of(model))


class _Adapter:
    """A saved adapter, read from its folder and checked for damage."""

    def __init__(self, folder: Path) -> None:
        for name in (CONFIG, WEIGHTS):
            if not (folder / name).is_file():
                raise UsageError(f"{folder} holds no saved mergers: it has no {name}")
        self.folder = folder
        self.config = read_versioned(folder / CONFIG, _Config, FORMAT_VERSION)
        if files.checksum(folder / WEIGHTS) != self.config.weights_sha256:
            raise UsageError(f"{folder / WEIGHTS} is damaged, or was not saved with {CONFIG}")
        self.tensors = safetensors.torch.load_file(folder / WEIGHTS)

    def install(self, model: Model, freeze_base: bool, backend: str, check_base: bool) -> Model:
        base, config = base_of(model), self.config
        places = find_places(base, config.target_modules)
        specs = self._specs(places)
        if missing := set(config.modules_to_save) - dict(base.named_modules()).keys():
            raise UsageError(
                f"{self.folder} has weights for {min(missing)}, which this model lacks"
            )
        with torch.random.fork_rng(devices=[]):
            mergers = {position: hooks.build(spec, backend) for position, spec in specs.items()}
        parts = _named_parts(mergers, base, config.modules_to_save)
        self._destinations(parts, base)  # refuses a misfit while the model is still unchanged
        if check_base:
            self._check_base(base)

        snapshot = base_weights.Snapshot.of(base)
        attachment = Attachment(config.target_modules, config.modules_to_save, snapshot)
        attaching.install(model, places, specs, mergers, attachment, freeze_base=freeze_base)
        self.copy_into(parts, base)
        hooks.mark_trained(base)
        return model

    @torch.no_grad()
    def copy_into(self, parts: Parts, base: nn.Module) -> None:
        for key, destination in self._destinations(parts, base).items():
            destination.copy_(self.tensors[key])

    def _destinations(self, parts: Parts, base: nn.Module) -> Tensors:
        """Find the model's tensor for each stored one, and refuse a model that they do not fit."""
        of_base = _as_stored(base_weights.named_weights(base))
        destinations = _state(parts) | {key: of_base[key] for key in of_base if key in self.tensors}
        for key in sorted(self.tensors.keys() | destinations.keys()):
            stored, needed = (
                list(tensors[key].shape) if key in tensors else "missing"
                for tensors in (self.tensors, destinations)
            )
            if stored != needed:
                raise UsageError(f"{key} is {stored} in {self.folder}, but {needed} in this model")
        _refuse_offloaded(destinations)
        return destinations

    def _specs(self, places: dict[Position, Place]) -> dict[Position, MergerSpec]:
        by_name, specs = {str(position): position for position in places}, {}
        for name, stored in self.config.positions.items():
            if (position := by_name.get(name)) is None:
                raise UsageError(f"{self.folder} has a merger at {name}, which this model lacks")
            place = places[position]
            heads, width = place.heads(), place.widths()[0]
            if (heads, width) != (stored.num_heads, stored.embed_dim):
                raise UsageError(
                    f"{self.folder} has {stored.num_heads} heads, {stored.embed_dim} wide in all, "
                    f"at {name}; this model has {heads} heads, {width} wide"
                )
            specs[position] = attaching.spec_at(place, merger_named(stored.routing), stored.options)
        return specs

    def _check_base(self, base: nn.Module) -> None:
        # Version 1 has no sketches, so only the name can be compared.
        then, now = self.config.base_model, _identity(base)["base_model"]
        if self.config.format_version == 1 and then and now and Path(then).name != Path(now).name:
            warnings.warn(f"{self.folder} was trained on {then}, and this is {now}", stacklevel=4)
        for name, weight in base_weights.weights_in_memory(base).items():
            stored = self.config.base_weights.get(name)
            if stored and not base_weights.is_near(stored, base_weights.sketch(weight)):
                raise UsageError(
                    f"{self.folder} was trained on a base model with a different {name}; give that "
                    "base model, or check_base=False to take this one anyway"
                )


def _write(model: nn.Module, folder: Path, tensors: Tensors, **more_fields: Any) -> None:
    _refuse_offloaded(tensors)
    attachment = attachment_of(model)
    files.refuse_file(folder, "folder")
    folder.mkdir(parents=True, exist_ok=True)
    with files.atomic(folder / WEIGHTS) as partial:
        copies = {key: value.detach().cpu().contiguous().clone() for key, value in tensors.items()}
        partial.write_bytes(safetensors.torch.save(copies))
        record = {
            "format_version": FORMAT_VERSION,
            "fairseq_caps": __version__,
            **_identity(base_of(model)),
            "target_modules": attachment.target_modules,
            "modules_to_save": attachment.modules_to_save,
            "positions": checkpoints.describe_mergers(model),
            "weights_sha256": files.checksum(partial),
            **more_fields,
        }
        files.write_json(folder / CONFIG, record)


def _parts(model: nn.Module) -> Parts:
    mergers = {}
    for position, attention in attaching.require_attentions(model).items():
        mergers[position] = hooks.merger_of(attention)
        with torch.random.fork_rng(devices=[]):
            as_built = hooks.build(hooks.site_of(attention).spec)
        if mergers[position].state_dict().keys() != as_built.state_dict().keys():
            raise UsageError(
                f"another adapter has changed the layers of the merger at {position}; with "
                f"PEFT, list {hooks.MERGER} in its modules_to_save"
            )
    return _named_parts(mergers, base_of(model), attachment_of(model).modules_to_save)


def _named_parts(
    mergers: Mapping[Position, nn.Module], base: nn.Module, modules_to_save: tuple[str, ...]
) -> Parts:
    parts = {str(position): merger for position, merger in mergers.items()}
    for name in modules_to_save:
        parts[f"modules.{name}"] = hooks.active_copy(base.get_submodule(name))
    return parts


def _changes_outside(parts: Parts, model: nn.Module) -> tuple[Tensors, dict[str, list[float]]]:
    """Return the changed base weights that are in no part, and sketches of the unchanged ones."""
    changed, sketches = attachment_of(model).base_before.split_by_saving(base_of(model))
    in_parts = {id(weight) for weight in _state(parts).values()}
    outside = {name: weight for name, weight in changed.items() if id(weight) not in in_parts}
    return _as_stored(outside), sketches


def _state(parts: Parts) -> Tensors:
    return {
        f"{prefix}.{key}": weight
        for prefix, part in parts.items()
        for key, weight in part.state_dict(keep_vars=True).items()
    }


def _as_stored(weights: Tensors) -> Tensors:
    return {f"base.{name}": weight for name, weight in weights.items()}


def _identity(base: nn.Module) -> dict[str, str]:
    config = getattr(base, "config", None)
    name = Path(str(getattr(config, "name_or_path", "") or ""))
    return {
        "base_model": name.name if name.is_absolute() or not name.name else name.as_posix(),
        "model_type": getattr(config, "model_type", type(base).__name__),
    }


def _refuse_offloaded(tensors: Tensors) -> None:
    for key, tensor in tensors.items():
        if tensor.is_meta:
            raise UsageError(f"{key} is offloaded, but trained weights must be on a device")

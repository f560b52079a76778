"""An adapter's folder: all that was trained, and the JSON that says where it goes."""

import json
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from pydantic import Field
from torch import Tensor, nn

from fairseq_caps import __version__, files
from fairseq_caps.errors import UsageError, check_format_version
from fairseq_caps.pretrained import attaching, base_weights, checkpoints, hooks
from fairseq_caps.pretrained.attaching import Choices, Model
from fairseq_caps.pretrained.families import Place, find_places
from fairseq_caps.routing.attach import MergerSpec
from fairseq_caps.routing.positions import Position
from fairseq_caps.routing.registry import merger_named
from fairseq_caps.validation import Options, validate

FORMAT_VERSION = 2
# Not PEFT's names, so a LoRA can be saved in the same folder.
CONFIG, WEIGHTS = "caps_config.json", "caps_model.safetensors"
_OTHERS = "modules"  # before the names of `modules_to_save`; a merger's start with its position
_BASE = "base"  # before those of other weights of the base model


class _Merger(Options):
    routing: str
    embed_dim: int
    num_heads: int
    options: dict[str, Any]


class _Config(Options):
    format_version: int
    fairseq_caps: str
    base_model: str
    model_type: str
    target_modules: str | list[str] | dict[str, str | list[str]] | None
    modules_to_save: list[str]
    positions: dict[str, _Merger]
    weights_sha256: str
    # From version 2: the weights that are left to the base model, by their sketches; and whether
    # the trained ones are in the files of `save_pretrained` instead.
    base_weights: dict[str, list[float]] = Field(default={})
    needs_whole_model: bool = False


def save(model: nn.Module, folder: str | os.PathLike[str]) -> None:
    """Write the mergers, and every weight that a fresh copy of the base model would not have."""
    parts, base = _parts(model), attaching.base_of(model)
    own, others = attaching.start_of(model).divide(base)
    _write(model, Path(folder), _state(parts) | _beyond(parts, own), base_weights=others)


def save_beside_model(base: nn.Module, folder: Path, state: Mapping[str, Tensor] | None) -> None:
    """The adapter for a folder that holds the whole model, whose weights it does not repeat.

    With `state`, the model's own weights may be sharded, and only that has them whole.
    """
    parts = _parts(base)
    if state:
        names = {module: name for name, module in base.named_modules()}
        tensors = {
            f"{at}.{key}": state.get(f"{names[part]}.{key}", weight)
            for at, part in parts.items()
            for key, weight in part.state_dict().items()
        }
        return _write(base, folder, tensors, needs_whole_model=True)
    own, others = attaching.start_of(base).divide(base)
    if _beyond(parts, own):
        return _write(base, folder, _state(parts), needs_whole_model=True)
    _write(base, folder, _state(parts), base_weights=others)


def _parts(model: nn.Module) -> dict[str, nn.Module]:
    """The mergers by position, and the `modules_to_save`."""
    attentions, choices = attaching.attentions_of(model), attaching.choices_of(model)
    parts: dict[str, nn.Module] = {}
    for position, attention in attentions.items():
        parts[str(position)] = merger = hooks.merger_of(attention)
        with torch.random.fork_rng(devices=[]):
            as_built = hooks.build(hooks.site_of(attention).spec)
        if merger.state_dict().keys() != as_built.state_dict().keys():
            raise UsageError(
                f"another adapter has changed the layers of the merger at {position}; with "
                f"PEFT, list {hooks.MERGER} in its modules_to_save"
            )
    return parts | _others(attaching.base_of(model), choices)


def _beyond(parts: dict[str, nn.Module], weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Those of the base model's `weights` that are in none of `parts`."""
    held = {id(one) for part in parts.values() for one in part.state_dict(keep_vars=True).values()}
    return {f"{_BASE}.{name}": one for name, one in weights.items() if id(one) not in held}


def _write(model: nn.Module, folder: Path, tensors: dict[str, Tensor], **more: Any) -> None:
    _refuse_offloaded(tensors)
    attentions, choices = attaching.attentions_of(model), attaching.choices_of(model)
    specs = {str(at): hooks.site_of(attention).spec for at, attention in attentions.items()}
    files.refuse_file(folder, "folder")
    folder.mkdir(parents=True, exist_ok=True)
    with files.atomic(folder / WEIGHTS) as partial:
        copies = {key: one.detach().cpu().contiguous().clone() for key, one in tensors.items()}
        partial.write_bytes(safetensors.torch.save(copies))
        record = {
            "format_version": FORMAT_VERSION,
            "fairseq_caps": __version__,
            **_identity(attaching.base_of(model)),
            "target_modules": choices.target_modules,
            "modules_to_save": choices.modules_to_save,
            "positions": {
                position: {
                    "routing": spec.kind.name,
                    "embed_dim": spec.embed_dim,
                    "num_heads": spec.num_heads,
                    "options": dict(spec.options),
                }
                for position, spec in specs.items()
            },
            "weights_sha256": files.checksum(partial),
            **more,
        }
        files.write_json(folder / CONFIG, record)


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
    folder, base = Path(folder), attaching.base_of(model)
    config, tensors = _read(folder)
    if (kind := _identity(base)["model_type"]) != config.model_type:
        raise UsageError(f"{folder} is for a {config.model_type}, not a {kind}")
    if config.needs_whole_model:
        whole = base_weights.named(checkpoints.open_whole(folder, type(base)))
        tensors |= {f"{_BASE}.{name}": weight.detach() for name, weight in whole.items()}
    return _install(model, folder, config, tensors, freeze_base, backend, check_base)


def from_pretrained(
    folder: str | os.PathLike[str],
    *,
    freeze_base: bool = False,
    backend: str = "tuned",
    **options: Any,
) -> Any:
    """The model, with its mergers, of a folder that `save_pretrained` or `Trainer` wrote.

    `options` go to transformers' own `from_pretrained`, as `dtype` and `device_map` do.
    """
    config, tensors = _read(Path(folder))
    model = checkpoints.open_whole(Path(folder), **options)
    return _install(model, Path(folder), config, tensors, freeze_base, backend, check_base=False)


def resume(model: nn.Module, folder: Path) -> None:
    """Give a model that has its mergers already the weights of a folder."""
    config, tensors = _read(folder)
    stored = {at: {"routing": one.routing, **one.options} for at, one in config.positions.items()}
    checkpoints.refuse_other_mergers(stored, model)
    _copy(tensors, _targets(folder, tensors, _parts(model), attaching.base_of(model)))


def _install(
    model: Model,
    folder: Path,
    config: _Config,
    tensors: dict[str, Tensor],
    freeze_base: bool,
    backend: str,
    check_base: bool,
) -> Model:
    base = attaching.base_of(model)
    places = find_places(base, config.target_modules)
    specs = _specs(folder, config, places)
    if lacking := set(config.modules_to_save) - dict(base.named_modules()).keys():
        raise UsageError(f"{folder} has weights for {min(lacking)}, which this model lacks")
    with torch.random.fork_rng(devices=[]):
        mergers = {position: hooks.build(spec, backend) for position, spec in specs.items()}
    choices = Choices(config.target_modules, tuple(config.modules_to_save))
    parts = {str(position): merger for position, merger in mergers.items()} | _others(base, choices)
    _targets(folder, tensors, parts, base)
    if check_base:
        _check_base(folder, config, base)

    attaching.install(model, places, specs, mergers, choices, freeze_base=freeze_base)
    _copy(tensors, _targets(folder, tensors, parts, base))
    hooks.note_trained(base)
    return model


def _check_base(folder: Path, config: _Config, base: nn.Module) -> None:
    names = config.base_model, _identity(base)["base_model"]
    if config.format_version == 1 and all(names) and len({Path(one).name for one in names}) > 1:
        warnings.warn(f"{folder} was trained on {names[0]}, and this is {names[1]}", stacklevel=4)
    for name, weight in base_weights.named(base).items():
        stored = None if weight.is_meta else config.base_weights.get(name)
        if stored and not base_weights.is_near(stored, base_weights.sketch(weight)):
            raise UsageError(
                f"{folder} was trained beside another {name} than this model has; give its own "
                "base model, or check_base=False if you mean to take this one"
            )


def _specs(
    folder: Path, config: _Config, places: dict[Position, Place]
) -> dict[Position, MergerSpec]:
    by_name, specs = {str(position): position for position in places}, {}
    for name, stored in config.positions.items():
        if (position := by_name.get(name)) is None:
            raise UsageError(f"{folder} has a merger at {name}, which this model lacks")
        place = places[position]
        if (sizes := (place.heads(), place.widths()[0])) != (stored.num_heads, stored.embed_dim):
            raise UsageError(
                f"{folder} has {stored.num_heads} heads, {stored.embed_dim} wide in all, at "
                f"{name}; this model has {sizes[0]} and {sizes[1]}"
            )
        specs[position] = attaching.spec_at(place, merger_named(stored.routing), stored.options)
    return specs


def _identity(base: nn.Module) -> dict[str, str]:
    config = getattr(base, "config", None)
    name = Path(str(getattr(config, "name_or_path", "") or ""))
    return {
        "base_model": name.name if name.is_absolute() or not name.name else name.as_posix(),
        "model_type": getattr(config, "model_type", type(base).__name__),
    }


def _others(base: nn.Module, choices: Choices) -> dict[str, nn.Module]:
    names = choices.modules_to_save
    return {f"{_OTHERS}.{name}": hooks.in_use(base.get_submodule(name)) for name in names}


def _state(parts: dict[str, nn.Module]) -> dict[str, Tensor]:
    return {f"{at}.{key}": v for at, part in parts.items() for key, v in part.state_dict().items()}


def _read(folder: Path) -> tuple[_Config, dict[str, Tensor]]:
    path = folder / CONFIG
    for needed in (path, folder / WEIGHTS):
        if not needed.is_file():
            raise UsageError(f"{folder} holds no saved mergers: it has no {needed.name}")
    try:
        record = json.loads(path.read_bytes())
        version = record["format_version"]
    except (ValueError, KeyError, TypeError):
        raise UsageError(f"{path} is damaged: it is no JSON with a format_version") from None
    check_format_version(path, version, FORMAT_VERSION)
    try:
        config = validate(_Config, record)
    except UsageError as error:
        raise UsageError(f"{path} is damaged: {error}") from None
    if files.checksum(folder / WEIGHTS) != config.weights_sha256:
        raise UsageError(f"{folder / WEIGHTS} is damaged, or was not saved with {CONFIG}")
    return config, safetensors.torch.load_file(folder / WEIGHTS)


def _targets(
    folder: Path, stored: dict[str, Tensor], parts: dict[str, nn.Module], base: nn.Module
) -> dict[str, Tensor]:
    """The model's tensor for each stored one. Refuses a model that they do not fit."""
    of_base = {f"{_BASE}.{name}": weight for name, weight in base_weights.named(base).items()}
    wanted = _state(parts) | {key: of_base[key] for key in of_base.keys() & stored.keys()}
    for key in sorted(stored.keys() | wanted.keys()):
        had, needed = (list(t[key].shape) if key in t else "missing" for t in (stored, wanted))
        if had != needed:
            raise UsageError(f"{key} is {had} in {folder}, and {needed} in this model")
    _refuse_offloaded(wanted)
    return wanted


@torch.no_grad()
def _copy(stored: dict[str, Tensor], targets: dict[str, Tensor]) -> None:
    for key, target in targets.items():
        target.copy_(stored[key])


def _refuse_offloaded(tensors: dict[str, Tensor]) -> None:
    for key in (key for key, tensor in tensors.items() if tensor.is_meta):
        raise UsageError(f"{key} is offloaded, and trained weights must be on a device")

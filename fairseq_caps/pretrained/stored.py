"""An adapter's folder: the mergers' weights, and the JSON that says where they go."""

import json
import os
import warnings
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from fairseq_caps import __version__, files
from fairseq_caps.errors import UsageError, check_format_version
from fairseq_caps.pretrained import attaching, hooks
from fairseq_caps.pretrained.attaching import Choices, Model
from fairseq_caps.pretrained.families import Place, find_places
from fairseq_caps.routing.attach import MergerSpec
from fairseq_caps.routing.positions import Position
from fairseq_caps.routing.registry import merger_named
from fairseq_caps.validation import Options, validate

FORMAT_VERSION = 1
# Not PEFT's names, so a LoRA can be saved in the same folder.
CONFIG, WEIGHTS = "caps_config.json", "caps_model.safetensors"
_OTHERS = "modules"  # before the names of `modules_to_save`; a merger's start with its position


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


def save(model: nn.Module, folder: str | os.PathLike[str]) -> None:
    """Write the mergers and the `modules_to_save` of `attach`, and nothing of the base model."""
    folder, base = Path(folder), attaching.base_of(model)
    attentions, choices = attaching.attentions_of(model), attaching.choices_of(model)
    specs = {str(at): hooks.site_of(attention).spec for at, attention in attentions.items()}
    parts: dict[str, nn.Module] = {str(at): hooks.merger_of(one) for at, one in attentions.items()}
    for position, spec in specs.items():
        with torch.random.fork_rng(devices=[]):
            if parts[position].state_dict().keys() != hooks.build(spec).state_dict().keys():
                raise UsageError(
                    f"another adapter has changed the layers of the merger at {position}; with "
                    f"PEFT, list {hooks.MERGER} in its modules_to_save"
                )
    parts |= _others(base, choices)
    if not attaching.is_peft(model):  # which saves the rest itself
        _warn_of_the_rest(base, parts)
    tensors = {key: value.cpu().contiguous().clone() for key, value in _state(parts).items()}
    files.refuse_file(folder, "folder")
    folder.mkdir(parents=True, exist_ok=True)
    with files.atomic(folder / WEIGHTS) as partial:
        partial.write_bytes(safetensors.torch.save(tensors))
        record = {
            "format_version": FORMAT_VERSION,
            "fairseq_caps": __version__,
            **_identity(base),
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
        }
        files.write_json(folder / CONFIG, record)


def load(
    model: Model,
    folder: str | os.PathLike[str],
    *,
    freeze_base: bool = False,
    backend: str = "tuned",
) -> Model:
    """Add the mergers that `save` wrote to a fresh copy of their base model, in place."""
    folder, base = Path(folder), attaching.base_of(model)
    config, tensors = _read(folder)
    own = _identity(base)
    if own["model_type"] != config.model_type:
        raise UsageError(f"{folder} is for a {config.model_type}, not a {own['model_type']}")
    places = find_places(base, config.target_modules)
    specs = _specs(folder, config, places)
    if lacking := set(config.modules_to_save) - dict(base.named_modules()).keys():
        raise UsageError(f"{folder} has weights for {min(lacking)}, which this model lacks")
    with torch.random.fork_rng(devices=[]):
        mergers = {position: hooks.build(spec, backend) for position, spec in specs.items()}
    choices = Choices(config.target_modules, tuple(config.modules_to_save))
    parts = {str(position): merger for position, merger in mergers.items()} | _others(base, choices)
    _check_shapes(folder, tensors, _state(parts))

    attaching.install(model, places, specs, mergers, choices, freeze_base=freeze_base)
    for prefix, part in parts.items():
        part.load_state_dict({key: tensors[f"{prefix}.{key}"] for key in part.state_dict()})
    names = (config.base_model, own["base_model"])
    if all(names) and len({Path(name).name for name in names}) > 1:
        warnings.warn(f"{folder} was trained on {names[0]}, and this is {names[1]}", stacklevel=2)
    return model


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
    return {
        "base_model": str(getattr(config, "name_or_path", "")),
        "model_type": getattr(config, "model_type", type(base).__name__),
    }


def _others(base: nn.Module, choices: Choices) -> dict[str, nn.Module]:
    names = choices.modules_to_save
    return {f"{_OTHERS}.{name}": hooks.in_use(base.get_submodule(name)) for name in names}


def _state(parts: dict[str, nn.Module]) -> dict[str, Tensor]:
    return {f"{at}.{key}": v for at, part in parts.items() for key, v in part.state_dict().items()}


def _warn_of_the_rest(base: nn.Module, parts: dict[str, nn.Module]) -> None:
    saved = {weight for part in parts.values() for weight in part.parameters()}
    if rest := [name for name, w in base.named_parameters() if w.requires_grad and w not in saved]:
        warnings.warn(
            f"weights that can be trained are not saved, such as {rest[-1]}; attach with "
            "freeze_base=True, or save the base model too",
            stacklevel=3,
        )


def _read(folder: Path) -> tuple[_Config, dict[str, Tensor]]:
    path = folder / CONFIG
    for needed in (path, folder / WEIGHTS):
        if not needed.is_file():
            raise UsageError(f"{folder} is not a folder that save wrote: it has no {needed.name}")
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


def _check_shapes(folder: Path, stored: dict[str, Tensor], wanted: dict[str, Tensor]) -> None:
    for key in sorted(stored.keys() | wanted.keys()):
        had, needed = (list(t[key].shape) if key in t else "missing" for t in (stored, wanted))
        if had != needed:
            raise UsageError(f"{key} is {had} in {folder}, and {needed} in this model")

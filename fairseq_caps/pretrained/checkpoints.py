"""A model with mergers under `save_pretrained` and `Trainer`, which know nothing of them."""

import functools
import json
import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fairseq_caps import files
from fairseq_caps.errors import UsageError
from fairseq_caps.pretrained import hooks

# In a state dict: the mergers' settings as JSON, one number for each byte.
SETTINGS = f"{hooks.MERGER}_settings"
CONFIG = "config.json"
# transformers reads this key as the name of the weights' file, and refuses any other text with it.
_FILE_KEY = "transformers_weights"
_CURE = "this model has mergers, which transformers alone would leave out; open it with "
_WHOLE = "fairseq_caps.pretrained.from_pretrained(folder), or with load(base_model, folder)"
_WITH_PEFT = "PeftModel.from_pretrained(fairseq_caps.pretrained.load(base_model, folder), folder)"


def guard(model: Any, base: Any) -> None:
    """Make the model's checkpoints hold its mergers, and refuse those of other mergers."""
    base.register_state_dict_post_hook(_add_settings)
    base.register_load_state_dict_pre_hook(_check_settings)
    if hasattr(base, "save_pretrained"):
        base.save_pretrained = functools.partial(_save_whole, base)
    _guard_peft(model, "", base)
    _watch_for_peft()


@functools.cache
def _watch_for_peft() -> None:
    torch.nn.modules.module.register_module_module_registration_hook(_guard_peft)


def _guard_peft(wrapper: Any, _: str, child: nn.Module | None) -> None:
    """PEFT's checkpoints hold only its own weights. It may wrap the model before or after us."""
    if (
        hasattr(type(wrapper), "get_base_model")
        and child is not None
        and hooks.attentions_of(child)
    ):
        wrapper.save_pretrained = functools.partial(_save_beside_peft, wrapper)
        wrapper.load_adapter = functools.partial(_load_beside_peft, wrapper)


def settings_of(model: nn.Module) -> dict[str, dict[str, Any]]:
    specs = {str(at): hooks.site_of(one).spec for at, one in hooks.attentions_of(model).items()}
    return {at: {"routing": spec.kind.name, **dict(spec.options)} for at, spec in specs.items()}


def refuse_other_mergers(stored: dict[str, dict[str, Any]], model: nn.Module) -> None:
    own = json.loads(json.dumps(settings_of(model)))
    if stored.keys() != own.keys():
        changes = [f"mergers at {','.join(stored)}, not {','.join(own)}"]
    else:
        changes = [
            f"{name}={value!r} at {at}, not {own[at][name]!r}"
            for at, settings in stored.items()
            for name, value in settings.items()
            if own[at].get(name, value) != value
        ]
    if changes:
        raise UsageError(f"the checkpoint has {changes[0]}; attach as it was trained, or use load")


def _add_settings(base: nn.Module, state: dict[str, Tensor], prefix: str, _: object) -> None:
    text = json.dumps(settings_of(base))
    state[prefix + SETTINGS] = torch.tensor(list(text.encode()), dtype=torch.uint8)


def _check_settings(base: nn.Module, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    if (stored := state.pop(prefix + SETTINGS, None)) is not None:
        refuse_other_mergers(json.loads(bytes(stored.float().round().byte().tolist())), base)
        hooks.note_trained(base)


def _save_whole(
    base: Any, save_directory: str | os.PathLike[str], *args: Any, **options: Any
) -> Any:
    from fairseq_caps.pretrained import stored

    if options.get("push_to_hub"):
        raise UsageError("that would upload the model without its mergers; use model.push_to_hub")
    result = type(base).save_pretrained(base, save_directory, *args, **options)
    path = Path(save_directory, CONFIG)
    if options.get("is_main_process", True) and path.is_file():
        files.write_json(path, {**json.loads(path.read_bytes()), _FILE_KEY: _CURE + _WHOLE})
        stored.save_beside_model(base, path.parent, options.get("state_dict"))
    return result


def open_whole(folder: Path, kind: Any = None, **options: Any) -> Any:
    """The model that `save_pretrained` wrote, without its mergers."""
    import transformers

    if not (folder / CONFIG).is_file():
        raise UsageError(f"{folder} is not a folder that save_pretrained wrote: it has no {CONFIG}")
    settings = json.loads((folder / CONFIG).read_bytes())
    if settings.get(_FILE_KEY) == _CURE + _WITH_PEFT:
        raise UsageError(f"{folder} holds a PEFT adapter too; open it with {_WITH_PEFT}")
    if kind is None:
        (name,) = settings["architectures"]
        if (kind := getattr(transformers, name, None)) is None:
            raise UsageError(f"{folder} holds a {name}; build one, and call load(model, folder)")
    config = kind.config_class.from_pretrained(folder)
    vars(config).pop(_FILE_KEY, None)
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # it would list the mergers' weights as unexpected
    try:
        return kind.from_pretrained(folder, config=config, **options)
    finally:
        transformers.logging.set_verbosity(verbosity)


def _save_beside_peft(model: Any, save_directory: str, *args: Any, **options: Any) -> Any:
    from fairseq_caps.pretrained import stored

    if options.get("is_main_process", True):
        stored.save(model, save_directory)
        if config := getattr(model.get_base_model(), "config", None):
            settings = {**json.loads(config.to_json_string()), _FILE_KEY: _CURE + _WITH_PEFT}
            files.write_json(Path(save_directory, CONFIG), settings)
    return type(model).save_pretrained(model, save_directory, *args, **options)


def _load_beside_peft(model: Any, model_id: str, *args: Any, **options: Any) -> Any:
    from fairseq_caps.pretrained import stored

    if Path(model_id, stored.CONFIG).is_file():
        stored.resume(model, Path(model_id))
    return type(model).load_adapter(model, model_id, *args, **options)

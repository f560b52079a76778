"""Keeping the mergers in checkpoints of `save_pretrained` and `Trainer`, which do not know them.

`stored` imports this module, so the functions here that write an adapter import it late.
"""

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
from fairseq_caps.records import read_json

ByPosition = dict[str, dict[str, Any]]

# In a state dict: the mergers' settings as JSON, one number for each byte.
_SETTINGS = f"{hooks.MERGER}_settings"
_MODEL_CONFIG = "config.json"
# transformers takes this key for the name of the weights' file, and refuses other text, quoting it.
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
    """Add the mergers to PEFT's checkpoints. PEFT may wrap the model before or after `attach`."""
    is_peft = hasattr(type(wrapper), "get_base_model")
    if is_peft and child is not None and hooks.attentions_of(child):
        wrapper.save_pretrained = functools.partial(_save_beside_peft, wrapper)
        wrapper.load_adapter = functools.partial(_load_beside_peft, wrapper)


def describe_mergers(model: nn.Module) -> ByPosition:
    return {
        str(site.position): {
            "routing": site.spec.kind.name,
            "embed_dim": site.spec.embed_dim,
            "num_heads": site.spec.num_heads,
            "options": dict(site.spec.options),
        }
        for site in map(hooks.site_of, hooks.attentions_of(model).values())
    }


def settings_of(described: ByPosition) -> ByPosition:
    """Keep what the user chose for each merger: its routing and options, in one flat table."""
    return {
        position: {"routing": merger["routing"], **merger["options"]}
        for position, merger in described.items()
    }


def refuse_other_mergers(stored: ByPosition, model: nn.Module) -> None:
    """Check that the model's mergers have the stored settings."""
    attached = json.loads(json.dumps(settings_of(describe_mergers(model))))  # tuples become lists
    cure = "attach as it was trained, or use load"
    if stored.keys() != attached.keys():
        raise UsageError(
            f"the checkpoint has mergers at {','.join(stored)}, not {','.join(attached)}; {cure}"
        )
    for position, settings in stored.items():
        for name, value in settings.items():
            if (now := attached[position].get(name, value)) != value:
                raise UsageError(
                    f"the checkpoint has {name}={value!r} at {position}, not {now!r}; {cure}"
                )


def _add_settings(base: nn.Module, state: dict[str, Tensor], prefix: str, _: object) -> None:
    text = json.dumps(settings_of(describe_mergers(base)))
    state[prefix + _SETTINGS] = torch.tensor(list(text.encode()), dtype=torch.uint8)


def _check_settings(base: nn.Module, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    if (stored := state.pop(prefix + _SETTINGS, None)) is not None:
        refuse_other_mergers(json.loads(bytes(stored.float().round().byte().tolist())), base)
        hooks.mark_trained(base)


def _save_whole(
    base: Any, save_directory: str | os.PathLike[str], *args: Any, **options: Any
) -> Any:
    from fairseq_caps.pretrained import stored

    if options.get("push_to_hub"):
        raise UsageError("that would upload the model without its mergers; use model.push_to_hub")
    result = type(base).save_pretrained(base, save_directory, *args, **options)
    path = Path(save_directory, _MODEL_CONFIG)
    if options.get("is_main_process", True) and path.is_file():
        files.write_json(path, {**read_json(path, dict), _FILE_KEY: _CURE + _WHOLE})
        stored.save_beside_model(base, path.parent, options.get("state_dict"))
    return result


def open_without_mergers(folder: Path, model_class: Any = None, **options: Any) -> Any:
    """Load the base model from a folder that `save_pretrained` wrote."""
    import transformers

    if not (path := folder / _MODEL_CONFIG).is_file():
        raise UsageError(f"{folder} was not written by save_pretrained: it has no {path.name}")
    settings = read_json(path, dict)
    if settings.get(_FILE_KEY) == _CURE + _WITH_PEFT:
        raise UsageError(f"{folder} holds a PEFT adapter too; open it with {_WITH_PEFT}")
    if model_class is None:
        (name,) = settings["architectures"]
        if (model_class := getattr(transformers, name, None)) is None:
            raise UsageError(f"{folder} holds a {name}; build one, and call load(model, folder)")
    config = model_class.config_class.from_pretrained(folder)
    vars(config).pop(_FILE_KEY, None)
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # it would list the mergers' weights as unexpected
    try:
        return model_class.from_pretrained(folder, config=config, **options)
    finally:
        transformers.logging.set_verbosity(verbosity)


def _save_beside_peft(model: Any, save_directory: str, *args: Any, **options: Any) -> Any:
    from fairseq_caps.pretrained import stored

    if options.get("is_main_process", True):
        stored.save(model, save_directory)
        if config := getattr(model.get_base_model(), "config", None):
            settings = {**json.loads(config.to_json_string()), _FILE_KEY: _CURE + _WITH_PEFT}
            files.write_json(Path(save_directory, _MODEL_CONFIG), settings)
    return type(model).save_pretrained(model, save_directory, *args, **options)


def _load_beside_peft(model: Any, model_id: str, *args: Any, **options: Any) -> Any:
    from fairseq_caps.pretrained import stored

    if Path(model_id, stored.CONFIG).is_file():
        stored.resume(model, Path(model_id))
    return type(model).load_adapter(model, model_id, *args, **options)

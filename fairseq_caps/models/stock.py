"""A stock Transformer's checkpoint: its model, rebuilt without its data, and its flags."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from fairseq import checkpoint_utils, models
from fairseq.models.transformer import TransformerModel
from omegaconf import OmegaConf

from fairseq_caps.errors import UsageError
from fairseq_caps.models.caps_transformer import CapsTransformerModel
from fairseq_caps.models.checkpoints import stored_model_args
from fairseq_caps.models.dictionaries import placeholder
from fairseq_caps.models.recording import mergers_of
from fairseq_caps.routing.positions import format_positions

_TASKS = ("translation", "fast_translation")
_STACKS = ("encoder", "decoder")
_SIZES = ("layers", "embed_dim", "ffn_embed_dim", "attention_heads")
# These made the weights what they are, and must not be applied to them again.
_APPLIED = [f"{stack}_{name}" for stack in _STACKS for name in ("embed_path", "layers_to_keep")]


@dataclass(frozen=True)
class Stock:
    path: Path
    state: dict[str, Any]  # the checkpoint, with `cfg` as plain data whichever form it had
    args: Namespace
    model: Any

    @classmethod
    def load(cls, path: Path) -> "Stock":
        if not path.is_file():
            raise UsageError(f"{path} is not a file")
        args = _transformer_args(path)
        try:
            state = _load_upgraded(path)
            cfg: Any = OmegaConf.to_container(state["cfg"], resolve=True, enum_to_str=True)
            if (task := cfg["task"]) and (name := _name(task, "task")) not in _TASKS:
                raise UsageError(f"{path} was trained for the task {name}, and not translation")
            for name in _APPLIED:
                setattr(args, name, None)
            model = build_without_data(args, state["model"])
            model.load_state_dict(state["model"])  # which also renames the weights of old versions
        except UsageError:
            raise
        except Exception as error:  # fairseq takes a checkpoint's content on trust
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
            raise UsageError(f"fairseq cannot rebuild the model of {path} ({cause})") from error
        if blocks := mergers_of(model):
            raise UsageError(f"{path} has capsule blocks already, at {format_positions(blocks)}")
        return cls(path, {**state, "cfg": cfg}, args, model.eval())

    def settings(self, group: str) -> dict[str, Any]:
        """Return one group of the stored settings, such as `task` or `optimizer`."""
        settings = self.state["cfg"].get(group)
        return vars(settings) if isinstance(settings, Namespace) else settings or {}

    def flags(self) -> list[str]:
        """List the flags that give any of our architectures this model's sizes and options."""
        stored = vars(self.args).copy()
        # An older name, which fairseq falls back on.
        stored["activation_dropout"] = stored["activation_dropout"] or stored.pop("relu_dropout", 0)
        sizes = {f"{stack}_{n}": stored[f"{stack}_{n}"] for stack in _STACKS for n in _SIZES}
        defaults = Namespace(**sizes, max_source_positions=1024, max_target_positions=1024)
        models.ARCH_CONFIG_REGISTRY["transformer"](defaults)
        parser = ArgumentParser()
        TransformerModel.add_args(parser)
        values = {**sizes, "dropout": stored.get("dropout")}
        for name in (action.dest for action in parser._actions):
            value, default = stored.get(name), getattr(defaults, name, None)
            if value != default and name not in ("relu_dropout", "min_params_to_wrap"):
                values[name] = ",".join(map(str, value)) if isinstance(value, list) else value
        return flag_words(values)


def flag_words(values: Mapping[str, Any]) -> list[str]:
    """Write settings as a command line. True is a bare flag; None and False are left out."""
    words = []
    for name, value in values.items():
        if value is not None and value is not False:
            flag = f"--{name.replace('_', '-')}"
            words += [flag] if value is True else [flag, str(value)]
    return words


def build_without_data(args: Namespace, weights: Mapping[str, Any]) -> Any:
    """Build a model of fresh weights, whose vocabularies are as large as those in `weights`."""
    source, target = (placeholder(len(weights[f"{name}.embed_tokens.weight"])) for name in _STACKS)
    task = SimpleNamespace(source_dictionary=source, target_dictionary=target)
    return models.build_model(args, task)


def _load_upgraded(path: Path) -> dict[str, Any]:
    try:
        return checkpoint_utils.load_checkpoint_to_cpu(str(path))
    except UsageError as error:  # the file was read a moment ago, so it is not damaged
        raise error.__cause__ or error from None


def _transformer_args(path: Path) -> Namespace:
    stored = stored_model_args(str(path))
    # fairseq-hydra-train stores a table where fairseq-train stores a Namespace.
    args = Namespace(**stored) if isinstance(stored, Mapping) else stored
    name = _name(args, "arch")
    if models.ARCH_MODEL_REGISTRY.get(name) not in (TransformerModel, CapsTransformerModel):
        raise UsageError(f"{path} holds a model of --arch {name}, and not fairseq's Transformer")
    for stack in _STACKS:
        for key, value in dict(vars(args).pop(stack, None) or {}).items():
            setattr(args, f"{stack}_{key}", value)
    if hasattr(args, "max_positions") and not hasattr(args, "max_source_positions"):
        args.max_source_positions = args.max_target_positions = args.max_positions
    return args


def _name(settings: Any, key: str) -> str:
    table = settings if isinstance(settings, Mapping) else getattr(settings, "__dict__", {})
    return str(table.get("_name") or table.get(key))

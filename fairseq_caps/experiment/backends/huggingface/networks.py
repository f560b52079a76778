"""A system's network: built on the pretrained model, saved, and loaded again.

What was trained is saved in its own library's format, so that users can open it without a run.
"""

import copy
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn

from fairseq_caps import files, pretrained
from fairseq_caps.errors import OptionError, UsageError
from fairseq_caps.experiment.backends.huggingface.options import TrainOptions
from fairseq_caps.pretrained import hooks
from fairseq_caps.pretrained.families import find_places
from fairseq_caps.records import Versioned, read_versioned
from fairseq_caps.routing.options import flag_name

FORMAT_VERSION = 1
RECORD = "system.json"

transformers.logging.disable_progress_bar()


class SystemRecord(Versioned):
    kind: str  # as TrainOptions.kind
    files: dict[str, str]  # the SHA-256 of each, by name


def load_base(
    source: Path | str, dropout: float | None = None, dtype: torch.dtype = torch.float32
) -> Any:
    """Load a model. Training needs fp32, since in 16 bits a small update is lost to rounding."""
    config = transformers.AutoConfig.from_pretrained(source)
    if not config.is_encoder_decoder:
        raise UsageError(f"a run needs an encoder-decoder, and this is a {config.model_type}")
    # LayerDrop could drop the only layer that trains, and leave nothing with a gradient.
    changes = {
        "dropout": dropout,
        "dropout_rate": dropout,
        "encoder_layerdrop": 0.0,
        "decoder_layerdrop": 0.0,
    }
    for name, value in changes.items():
        if hasattr(config, name) and value is not None:
            setattr(config, name, value)
    network = transformers.AutoModelForSeq2SeqLM.from_pretrained(
        source, config=config, dtype=dtype, use_kernels=False
    )
    for module in network.modules():
        # Marian's come back trainable from loading, though it never saves them.
        if "Sinusoidal" in type(module).__name__:
            module.requires_grad_(False)
    return network


def build(folder: Path, options: TrainOptions, name: str) -> Any:
    """Build a system as it is before training. Saved files call its base model `name`."""
    network = load_base(folder, options.dropout)
    network.name_or_path = network.config.name_or_path = name
    if options.kind == "lora":
        return _with_lora(network, options)
    return _with_mergers(network, options) if options.kind == "mergers" else network


def _with_mergers(network: Any, options: TrainOptions) -> Any:
    try:
        return pretrained.attach(
            *(network, options.caps_routing, options.caps_positions),
            freeze_base=options.caps_freeze_base,
            backend=options.caps_backend,
            **options.merger_options,
        )
    except OptionError as error:
        raise error.renamed(flag_name(error.option)) from None


def _with_lora(network: Any, options: TrainOptions) -> Any:
    """Adapt the projections of each attention that would get a merger, with as many weights."""
    import peft

    shared_weights = {id(weight): weight for weight in network.parameters()}
    merged = hooks.attentions_of(_with_mergers(copy.deepcopy(network, shared_weights), options))
    wanted = sum(count_weights(hooks.merger_of(attention)) for attention in merged.values())
    places = find_places(network, None)
    layers = {layer for position in merged for layer in places[position].attention.children()}
    projections = {
        name: layer
        for name, layer in network.named_modules()
        if layer in layers and isinstance(layer, nn.Linear)
    }
    per_rank = sum(layer.in_features + layer.out_features for layer in projections.values())
    rank = options.lora_rank or max(1, round(wanted / per_rank))
    config = peft.LoraConfig(r=rank, lora_alpha=rank, target_modules=list(projections))
    return peft.get_peft_model(network, config)


def count_weights(network: nn.Module) -> int:
    return sum(weight.numel() for weight in network.parameters())


def save(network: Any, kind: str, folder: Path) -> None:
    files.remove(folder)
    with files.atomic(folder) as partial:
        partial.mkdir()
        if kind == "mergers":
            pretrained.save(network, partial)
        elif kind == "lora":
            network.save_pretrained(partial, save_embedding_layers=False)
            (partial / "README.md").unlink(missing_ok=True)  # PEFT's blank form for a model card
        elif kind == "whole":
            network.save_pretrained(partial)
        saved = {path.name: files.checksum(path) for path in sorted(partial.iterdir())}
        record = SystemRecord(format_version=FORMAT_VERSION, kind=kind, files=saved)
        record.write(partial / RECORD)


def load(folder: Path, base: Path, dtype: torch.dtype, device: str) -> Any:
    record = read_versioned(folder / RECORD, SystemRecord, FORMAT_VERSION)
    for name, checksum in record.files.items():
        if not (folder / name).is_file() or files.checksum(folder / name) != checksum:
            raise UsageError(f"{folder / name} is missing, or has changed since it was trained")
    network = load_base(folder if record.kind == "whole" else base, dtype=dtype)
    if record.kind == "mergers":
        pretrained.load(network, folder)
    elif record.kind == "lora":
        import peft

        network = peft.PeftModel.from_pretrained(network, folder).get_base_model()
    return network.eval().to(device)

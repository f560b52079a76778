"""A fairseq model's part of an export: its weights, dictionaries and subword model."""

import importlib
from pathlib import Path
from typing import Any

from fairseq_caps import files
from fairseq_caps.corpora.settings import OWN_MODEL
from fairseq_caps.corpora.steps import subwords
from fairseq_caps.experiment.backends.base import SavedModel
from fairseq_caps.experiment.backends.fairseq import checkpoints
from fairseq_caps.experiment.store import exported

# The fields of a sentencepiece model that tell where it was trained.
_OF_ORIGIN = {
    "input",
    "model_prefix",
    "seed_sentencepieces_file",
    "normalization_rule_tsv",
    "self_test_data",
}


def export(saved: SavedModel, folder: Path) -> None:
    checkpoints.export_weights(saved.weights, folder / exported.MODEL)
    settings = saved.preprocessing
    for name in (f"data-bin/dict.{lang}.txt" for lang in settings.langs):
        files.copy(saved.vocabulary / name, folder / name)
    for name in (f"subwords/{name}" for name in subwords.models(settings)):
        files.copy(saved.vocabulary / name, folder / name)
        if settings.subword == OWN_MODEL:
            _clear_origin(folder / name)


def _clear_origin(path: Path) -> None:
    """Remove the paths and sample text that sentencepiece's own trainer stores in a model."""
    schema: Any = importlib.import_module("sentencepiece.sentencepiece_model_pb2")
    model = schema.ModelProto.FromString(path.read_bytes())
    model.DiscardUnknownFields()  # a release that no longer knows self_test_data keeps it so
    parts = [model, *(part for field, part in model.ListFields() if field.name.endswith("_spec"))]
    for part in parts:
        for name in _OF_ORIGIN.intersection(part.DESCRIPTOR.fields_by_name):
            part.ClearField(name)
    path.write_bytes(model.SerializeToString())

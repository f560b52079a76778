"""`export`: one model with all that translating needs, and nothing of its corpus or its machine."""

import importlib
import tempfile
from pathlib import Path
from typing import Any

from fairseq_caps import files
from fairseq_caps.corpora import Prepared
from fairseq_caps.corpora.prepared import settings_of
from fairseq_caps.corpora.settings import OWN_MODEL
from fairseq_caps.corpora.steps import subwords
from fairseq_caps.errors import OptionError, UsageError
from fairseq_caps.experiment.backends import get_backend
from fairseq_caps.experiment.report import card
from fairseq_caps.experiment.report.gathering import gather
from fairseq_caps.experiment.spec import flags, mergers, privacy
from fairseq_caps.experiment.store import exported, plugins, records
from fairseq_caps.experiment.store.run import Run

# The fields of a sentencepiece model that tell where it was trained.
_OF_ORIGIN = {
    "input",
    "model_prefix",
    "seed_sentencepieces_file",
    "normalization_rule_tsv",
    "self_test_data",
}


def export(run: Run, out: Path, system: str | None, seed: int | None) -> str:
    """Write the folder, whole or not at all, and return a line about it."""
    files.refuse_file(out, "--out")
    if out.exists() and any(out.iterdir()):
        raise OptionError("--out", out, "this folder is not empty; name a new one")
    training, data = run.best_model(system, seed), run.open_data()
    search = training.tuned_decode_flags(data.valid.name)
    if private := search.keys() - privacy.public(search):
        raise UsageError(f"[decode] {min(private)} names a file, which an export would not hold")
    used, choices = training.launch().plugins, len(run.find_trained(system, seed))
    target = out.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{target.name}-", dir=target.parent) as scratch:
        (folder := Path(scratch, "model")).mkdir()
        get_backend().export_weights(training.model, folder / exported.MODEL)
        _write_vocabulary(data, folder)
        written = sorted(path for path in folder.rglob("*") if path.is_file())
        record = exported.ExportRecord(
            format_version=exported.FORMAT_VERSION,
            versions=records.installed_versions(),
            system=training.system,
            seed=training.seed,
            merger=mergers.name_in(training.flags),
            text=settings_of(data).model_dump(mode="json"),
            decode_flags=flags.words(search),
            plugins=used,
            scores=card.scores_of(run, data, training),
            files={path.relative_to(folder).as_posix(): files.checksum(path) for path in written},
        )
        for path in plugins.verified(run.root, used):
            plugins.copy_plugin(path, folder / plugins.FOLDER / path.name)
        record.write(folder / exported.RECORD)
        files.write_text(
            folder / exported.CARD, card.markdown(record, training, gather(run), choices)
        )
        size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
        folder.replace(target)
    why = f", whose validation loss is the lowest of {choices}," if choices > 1 else ""
    return f"{training}{why} is in {out} ({size / 1e6:,.1f} MB); its card is {out / exported.CARD}"


def _write_vocabulary(data: Prepared, folder: Path) -> None:
    settings = settings_of(data)
    for name in (f"data-bin/dict.{lang}.txt" for lang in settings.langs):
        files.copy(data.folder / name, folder / name)
    for name in (f"subwords/{name}" for name in subwords.models(settings)):
        files.copy(data.folder / name, folder / name)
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

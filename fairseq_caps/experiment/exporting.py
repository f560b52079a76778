"""`export`: one model with all that translating needs, and nothing of its corpus or its machine."""

import tempfile
from pathlib import Path

from fairseq_caps import files
from fairseq_caps.corpora.prepared import settings_of
from fairseq_caps.errors import OptionError, UsageError
from fairseq_caps.experiment.backends import get_backend
from fairseq_caps.experiment.backends.base import SavedModel
from fairseq_caps.experiment.report import card
from fairseq_caps.experiment.report.gathering import gather
from fairseq_caps.experiment.spec import flags, mergers, privacy
from fairseq_caps.experiment.store import exported, plugins, records
from fairseq_caps.experiment.store.run import Run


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
    target, model = out.resolve(), run.recipe.model
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{target.name}-", dir=target.parent) as scratch:
        (folder := Path(scratch, "model")).mkdir()
        get_backend(model).export(SavedModel.of(training, data), folder)
        written = sorted(path for path in folder.rglob("*") if path.is_file())
        record = exported.ExportRecord(
            format_version=exported.FORMAT_VERSION,
            versions=records.installed_versions(pretrained=model is not None),
            system=training.system,
            seed=training.seed,
            merger=mergers.name_in(training.flags),
            text=settings_of(data).model_dump(mode="json"),
            decode_flags=flags.words(search),
            plugins=used,
            model=model and model.model_copy(update={"pretrained": privacy.origin(run.recipe)}),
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

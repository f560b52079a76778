"""An exported model: the folder that `export` writes, and `Translator` opens."""

from pathlib import Path
from typing import Any

from fairseq_caps import files
from fairseq_caps.corpora.settings import Settings
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.spec.config import Plugins
from fairseq_caps.experiment.spec.recipe import Pretrained
from fairseq_caps.experiment.store.records import Versions
from fairseq_caps.records import Record, Versioned, read_versioned

FORMAT_VERSION = 1
RECORD, MODEL, CARD = "export.json", "model.pt", "README.md"
ADAPTED, PRETRAINED = "model", "pretrained"  # the folders of a pretrained model, in place of MODEL


class SetScores(Record):
    set: str
    sentences: int
    in_training: int | None = None  # the sentences whose source the training text has too
    scores: dict[str, float]  # by the metric's title
    signatures: dict[str, str]


class ExportRecord(Versioned):
    versions: Versions
    system: str
    seed: int
    merger: str
    text: dict[str, Any]  # the prepared data's settings
    decode_flags: list[str]
    plugins: Plugins
    model: Pretrained | None = None  # the recipe's [model]
    scores: list[SetScores]
    files: dict[str, str]  # the SHA-256 of each that translating reads, by its path


def read(folder: Path) -> tuple[ExportRecord, Settings]:
    """Verify the folder's files, and give its record and the settings of its preprocessing."""
    record = read_versioned(folder / RECORD, ExportRecord, FORMAT_VERSION)
    for name, checksum in record.files.items():
        if not (folder / name).is_file() or files.checksum(folder / name) != checksum:
            raise UsageError(f"{folder / name} is missing, or is not the file that was exported")
    try:
        return record, Settings.taken_from(record.text)
    except (KeyError, ValueError):
        raise UsageError(f"{folder / RECORD} is damaged") from None

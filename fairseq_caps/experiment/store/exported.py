"""An exported model: the folder that `export` writes, and `Translator` opens."""

from pathlib import Path
from typing import Any

from fairseq_caps import files
from fairseq_caps.corpora.settings import Settings
from fairseq_caps.corpora.steps.codecs import Codec
from fairseq_caps.errors import UsageError, check_format_version
from fairseq_caps.experiment.spec.config import Plugins
from fairseq_caps.experiment.store.records import Record, Versioned, Versions

FORMAT_VERSION = 1
RECORD, MODEL, CARD = "export.json", "model.pt", "README.md"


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
    scores: list[SetScores]
    files: dict[str, str]  # the SHA-256 of each that translating reads, by its path


class Exported:
    """It stands in for the prepared data, as far as translating needs that."""

    def __init__(self, folder: Path) -> None:
        check_format_version(folder, Versioned.read(folder / RECORD).format_version, FORMAT_VERSION)
        self.record = record = ExportRecord.read(folder / RECORD)
        for name, checksum in record.files.items():
            if not (folder / name).is_file() or files.checksum(folder / name) != checksum:
                raise UsageError(
                    f"{folder / name} is missing, or is not the file that was exported"
                )
        try:
            settings = Settings.taken_from(record.text)
        except (KeyError, ValueError):
            raise UsageError(f"{folder / RECORD} is damaged") from None
        self.data_bin = folder / "data-bin"
        self.source_lang, self.target_lang = settings.langs
        source, target = (Codec.of(folder, lang, settings) for lang in settings.langs)
        self.encode, self.decode = source.encode, target.decode

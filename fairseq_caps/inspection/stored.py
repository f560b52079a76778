"""An inspection's folder: its JSON, and the figures that are drawn from that."""

from pathlib import Path
from typing import Any

import pydantic
from typing_extensions import NotRequired, TypedDict  # which pydantic needs before Python 3.12

from fairseq_caps import files
from fairseq_caps.errors import UsageError
from fairseq_caps.records import Record, read_versioned

FORMAT_VERSION = 1
RECORD = "inspection.json"
_FIGURE_STEMS = ("Enc[0-9]*", "Dec[0-9]*", "ED[0-9]*")


class LossChange(TypedDict):
    change: float  # bits a token
    ci: list[float] | None


class Cka(TypedDict):
    mean: float | None
    matrix: list[list[float | None]]


class Statistics(TypedDict):
    tokens: int
    mean_coupling: list[list[float]]  # head by capsule
    by_iteration: dict[str, list[float]]
    cka: dict[str, Cka]


class PositionMeasures(Statistics):
    settings: dict[str, Any]
    output_names: NotRequired[list[str]]  # where the couplings go, if not to capsules
    uniform_loss: LossChange | None


class Sentence(TypedDict):
    text: str
    source: list[str]
    translation: list[str]
    couplings: dict[str, list[list[list[float]]]]  # by position: token, head, capsule


@pydantic.with_config(Record.model_config)
class Inspection(TypedDict):
    """The content of inspection.json. docs/inspect.md explains the measures."""

    format_version: int
    sentences: int
    sentences_too_long: int
    valid_loss: float | None  # None, like each uniform_loss, for data without labels
    uniform_loss: LossChange | None
    empty_below: float
    positions: dict[str, PositionMeasures]
    sentence: Sentence | None


def refuse_foreign_figures(folder: Path) -> None:
    """Refuse a folder in which an inspection would replace someone's other files."""
    files.refuse_file(folder, "--out")
    if not (folder / RECORD).exists() and (figures := _figures(folder)):
        raise UsageError(f"{figures[0]} is not from fairseq-caps inspect; give another --out")


def write(folder: Path, inspection: Inspection, figures: dict[str, bytes]) -> None:
    """Write the JSON and the figures. Earlier figures are deleted, or they would pass for new."""
    folder.mkdir(parents=True, exist_ok=True)
    for path in _figures(folder):
        path.unlink()
    files.write_json(folder / RECORD, inspection)
    for name, content in figures.items():
        files.write_bytes(folder / name, content)


def remove(folder: Path) -> None:
    for path in (folder / RECORD, *_figures(folder)):
        path.unlink(missing_ok=True)


def read(folder: Path) -> Inspection | None:
    path = folder / RECORD
    return read_versioned(path, Inspection, FORMAT_VERSION) if path.exists() else None


def _figures(folder: Path) -> list[Path]:
    return [path for stem in _FIGURE_STEMS for path in folder.glob(f"{stem}.[sp][vn]g")]

"""Stored JSON files, read into pydantic models that check them."""

from pathlib import Path
from typing import Any, TypeVar

import pydantic

from fairseq_caps import files
from fairseq_caps.errors import UsageError, check_format_version

_Shape = TypeVar("_Shape")


class Record(pydantic.BaseModel):
    """The content of one JSON file. Unknown fields are kept, since a later release may add some."""

    model_config = pydantic.ConfigDict(extra="allow")

    def write(self, path: Path) -> None:
        files.write_json(path, self.model_dump())


class Versioned(Record):
    format_version: Any


def read_json(path: Path, shape: type[_Shape]) -> _Shape:
    """Read a file into `shape`, which is a Record or any other type that pydantic can check."""
    try:
        return pydantic.TypeAdapter(shape).validate_json(path.read_bytes())
    except pydantic.ValidationError:
        raise UsageError(f"{path} is damaged, or was not written by fairseq-caps") from None


def read_versioned(path: Path, shape: type[_Shape], newest: int) -> _Shape:
    """Read a file of any format version up to `newest`.

    The version is checked first, so that a later release's file is not mistaken for a damaged one.
    """
    check_format_version(path, read_json(path, Versioned).format_version, newest)
    return read_json(path, shape)

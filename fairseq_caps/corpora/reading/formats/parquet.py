"""Parquet, read in batches by pyarrow."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.reading import keyed
from fairseq_caps.corpora.reading.cells import Record
from fairseq_caps.corpora.reading.formats import Format
from fairseq_caps.errors import UsageError

_BATCH = 2048  # rows
_BUFFER = 1 << 20  # bytes; without one, a whole row group is held


def read(path: Path, job: PrepareJob) -> Iterator[Record]:
    return keyed.records(path, functools.partial(_objects, path), job)


def _objects(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    try:
        import pyarrow.parquet
    except ImportError:
        raise UsageError(f"{path} is parquet, which needs pyarrow: pip install pyarrow") from None

    number = 0
    try:
        with open(path, "rb") as file:
            table = pyarrow.parquet.ParquetFile(
                file, buffer_size=_BUFFER, pre_buffer=False, page_checksum_verification=True
            )
            for batch in table.iter_batches(_BATCH, use_threads=False):
                names = batch.schema.names
                for values in zip(*map(_values, batch.columns), strict=True):
                    number += 1
                    yield number, keyed.fields(zip(names, values, strict=True))
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise UsageError(
            f"{path} cannot be read as parquet; is it cut short, or packed? ({cause})"
        ) from None


def _values(column: Any) -> list[Any]:
    from pyarrow import types

    if types.is_temporal(column.type):  # Python has no type for some of these
        return column.cast("string").to_pylist()
    values: list[Any] = column.to_pylist()
    if types.is_struct(column.type):
        return [value and keyed.fields(value.items()) for value in values]
    if types.is_map(column.type):
        return [keyed.fields(value or ()) for value in values]
    return values


FORMAT = Format(suffixes=("parquet", "pq"), start="PAR1\x15", unit="row", read=read)

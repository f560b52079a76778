"""Objects whose keys name the languages, at the top or under Hugging Face's `translation`.

The keys serve as a table's titles, in the order in which they first come.
"""

import functools
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.reading import cells, tabular
from fairseq_caps.corpora.reading.cells import NotText, Record
from fairseq_caps.errors import UsageError

Fields = dict[str, Any]
Objects = Callable[[], Iterator[tuple[int, Fields]]]  # numbered, and made by `fields`

_KINDS = {bool: "a truth value", float: "a number", list: "a list", dict: "an object"}


def fields(pairs: Iterable[tuple[Any, Any]]) -> Fields:
    """Collect an object's keys and values. Letter case does not tell keys apart."""
    found: Fields = {}
    for spelled, value in pairs:
        key = _plain(spelled)
        found[key] = NotText(f"two values for {key!r}") if key in found else value
    return found


@functools.lru_cache(1024)
def _plain(key: Any) -> str:
    return re.sub("(?<=[a-z]{3})(?=[A-Z][a-z])", "_", str(key)).strip().lower()  # sourceText


def records(path: Path, objects: Objects, job: PrepareJob) -> Iterator[Record]:
    """Yield each object's source and references. A list of texts is several references."""
    outer: Fields = {}
    inner: Fields = {}
    sample: list[Fields] = []
    for _, found in objects():
        nested = found.get("translation")
        if isinstance(nested, dict):
            inner |= nested
        else:
            outer |= found
        if len(sample) < cells.SAMPLE:
            sample.append(nested if isinstance(nested, dict) else found)
    if not (keys := inner or outer):
        return
    source, *targets = _choose(path, list(keys), sample, job)
    for number, found in objects():
        if all(value is None or value != value for value in found.values()):
            continue  # an empty row, as pandas saves it
        if inner and "translation" in found:
            found = nested if isinstance(nested := found["translation"], dict) else {}
        row = [_text(found.get(source), source)]
        for key in targets:
            value = found.get(key)
            listed = value if type(value) is list else [value]
            row += [_text(item, key) for item in listed or [None]]
        yield number, row


def _choose(path: Path, keys: list[str], sample: list[Fields], job: PrepareJob) -> list[str]:
    settings = job.settings
    rows = [[_text(found.get(key), key) for key in keys] for found in sample]
    columns = tabular.named_columns(path, keys, rows, len(keys), job)
    if not columns or len(keys) < max((settings.columns or (1, 2))[:2]):
        raise UsageError(
            f"{path}: its keys do not give one for {settings.source_lang} and one for "
            f"{settings.target_lang}; --columns says which to read: {tabular.listed(keys)}"
        )
    return [keys[index] for index in columns]


def _text(value: Any, key: str) -> str:
    if isinstance(value, str):
        return value
    if value is None or value != value:  # NaN
        return NotText(f"nothing under {key!r}", is_absent=True)
    if type(value) is int:
        return str(value)
    if type(value) is bytes:  # older writers of parquet do not mark their strings
        return value.decode(errors="surrogateescape")
    return NotText(f"{_KINDS.get(type(value), 'a value')} under {key!r}, not text")

"""Objects whose keys name the languages, at the top or under Hugging Face's `translation`.

The keys serve as a table's titles, in the order in which they first come.
"""

import functools
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.reading import cells, tabular, titles
from fairseq_caps.corpora.reading.cells import NotText, Record
from fairseq_caps.errors import UsageError

Fields = dict[str, Any]
Objects = Callable[[], Iterator[tuple[int, Fields]]]  # numbered, and made by `fields`

_SHOWN = 20  # keys, in a message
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
    listed = ", ".join(f"{number} {key!r}" for number, key in enumerate(keys[:_SHOWN], 1))
    advice = f"--columns says which of its keys to read, by number: {listed}"
    chosen = [keys[index] for index in tabular.named_columns(path, keys, len(keys), job)]
    if len(chosen) < 2 or len(keys) < max((settings.columns or (1, 2))[:2]):
        raise UsageError(
            f"{path}: found no one key for {settings.source_lang} and one for "
            f"{settings.target_lang}; {advice}"
        )
    for key in () if settings.columns else chosen[:2]:
        # "source" often names the corpus that a pair is from, and "id" is not only Indonesian.
        texts = [text for found in sample if type(text := _text(found.get(key), key)) is str]
        are_labels = len(set(texts)) * 4 < len(texts) and titles.are_most(texts, titles.is_label)
        if any(texts) and (are_labels or titles.are_most(texts, titles.is_number)):
            raise UsageError(f"{path}: {key!r} holds numbers or labels, not sentences; {advice}")
    return chosen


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

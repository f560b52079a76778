"""JSON lines: one object on each line. Hugging Face's tools give such files the suffix .json."""

import functools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.reading import keyed
from fairseq_caps.corpora.reading.cells import Record
from fairseq_caps.corpora.reading.formats import Format
from fairseq_caps.errors import UsageError
from fairseq_caps.text import lines

_WHOLE_FILE = re.compile(r"\s*(?:(?P<array>\[\s*\{)|\{ *\r?\n)")
# Numbers stay as they are written. Python writes a missing value of pandas as NaN.
_DECODER = json.JSONDecoder(
    object_pairs_hook=keyed.fields,
    parse_int=str,
    parse_float=str,
    parse_constant=lambda _: None,
    strict=False,  # allows a bare tab within a string
)


def read(path: Path, job: PrepareJob) -> Iterator[Record]:
    if whole := _WHOLE_FILE.match(lines.peek(path)):
        command = "jq -c '.[]'" if whole["array"] else "jq -c ."
        raise UsageError(
            f"{path} is JSON, but not with one object on each line; write it as JSON lines, as "
            f"with {command}"
        )
    return keyed.records(path, functools.partial(_objects, path, job), job)


def _objects(path: Path, job: PrepareJob) -> Iterator[tuple[int, dict[str, Any]]]:
    text = lines.iter_input(path, job.settings.encoding, job.settings.langs)
    for number, line in enumerate(text, 1):
        if not line.strip():
            continue
        try:
            value = _DECODER.decode(line.lstrip("\ufeff"))  # concatenated files keep their marks
        except (json.JSONDecodeError, RecursionError) as error:
            problem = f"not valid JSON ({getattr(error, 'msg', 'nested too deeply')})"
            advice = "each line must hold one whole object"
            raise lines.TextError(f"{problem}; {advice}", str(path), number) from None
        if not isinstance(value, dict):
            problem = "not a JSON object with a key for each language"
            raise lines.TextError(problem, str(path), number)
        yield number, value


FORMAT = Format(
    suffixes=("jsonl", "ndjson", "jsonlines", "json"),
    start=r'\s*\{\s*"[^"\t\n]+"\s*:[^\t\n]*\}\s*(\n|$)',
    unit="line",
    read=read,
)

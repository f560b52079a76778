"""`manifest.json`: reading it, and comparing what it records with what is asked now."""

import dataclasses
import importlib.metadata
import json
from pathlib import Path
from typing import Any

import fairseq_caps
from fairseq_caps.corpora.folder import FORMAT, MANIFEST, MARKER
from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.reading.corpus import Corpus
from fairseq_caps.corpora.settings import Settings, flag, is_chinese
from fairseq_caps.errors import UsageError, check_format_version

FORMAT_VERSION = 1


def read(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    if not path.is_file():
        if (folder / MARKER).exists():
            raise UsageError(f"{folder} is not finished; run the same prepare command again")
        raise UsageError(f"{folder} has no {MANIFEST}, so fairseq-caps prepare did not make it")
    try:
        manifest = json.loads(path.read_bytes())
        if manifest["format"] == FORMAT:
            check_format_version(path, manifest["format_version"], FORMAT_VERSION)
            Settings.from_json(manifest["settings"])
            if {"corpus", "inputs", "train", "sets", "files", "warnings"} <= manifest.keys():
                return manifest
    except (json.JSONDecodeError, UnicodeError, KeyError, TypeError):
        pass
    raise UsageError(f"{path} is damaged, or is not from fairseq-caps prepare")


def inputs(corpus: Corpus) -> list[dict[str, str]]:
    roles = [("training data", corpus.train_inputs), *corpus.set_inputs.items()]
    return [{"for": role, **dataclasses.asdict(one)} for role, some in roles for one in some]


def change(manifest: dict[str, Any], job: PrepareJob, corpus: Corpus) -> str | None:
    """How the folder was prepared, if that differs from what is asked now."""
    if manifest["corpus"] != job.corpus:
        return f"from the corpus {manifest['corpus']}, not {job.corpus}"
    for name, value in job.settings.to_json().items():
        if (was := manifest["settings"][name]) != value:
            return f"with {flag(name)} {json.dumps(was)}, not {json.dumps(value)}"
    names = [entry["name"] for entry in manifest["sets"]]
    if names != list(corpus.set_inputs):
        return f"with the sets {', '.join(names)}, not {', '.join(corpus.set_inputs)}"
    old, new = manifest["inputs"], inputs(corpus)
    for was, now in zip(old, new, strict=False):
        if was["for"] != now["for"]:
            return "from another number of files"
        if was["checksum"] != now["checksum"]:
            if was["origin"] == now["origin"]:
                return f"before {now['origin']} changed"
            return f"from {was['origin']}, which differs from {now['origin']}"
    return "from another number of files" if len(old) != len(new) else None


def tools(settings: Settings) -> dict[str, str]:
    names = ["sacremoses", "subword-nmt" if settings.subword == "bpe" else "sentencepiece"]
    names += ["rjieba"] * any(map(is_chinese, settings.langs))
    versions = {name: importlib.metadata.version(name) for name in names}
    return {"fairseq-caps": fairseq_caps.__version__, **versions}

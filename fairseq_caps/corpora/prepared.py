"""A finished folder, opened wherever it now is. Neither torch nor fairseq is needed."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fairseq_caps.corpora import ceiling
from fairseq_caps.corpora.folder import FORMAT, MANIFEST, MARKER, digest, first_changed
from fairseq_caps.corpora.settings import Settings
from fairseq_caps.corpora.steps import binary
from fairseq_caps.corpora.steps.cleaning import describe_dropped
from fairseq_caps.corpora.steps.codecs import Codec
from fairseq_caps.display import tables
from fairseq_caps.errors import UsageError, check_format_version
from fairseq_caps.scoring.protocols import Protocol
from fairseq_caps.text.lines import read_lines

FORMAT_VERSION = 2


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    if not path.is_file():
        if (folder / MARKER).exists():
            raise UsageError(f"{folder} is not finished; run the same prepare command again")
        raise UsageError(f"{folder} has no {MANIFEST}, so fairseq-caps prepare did not make it")
    try:
        manifest = json.loads(path.read_bytes())
        if manifest["format"] == FORMAT:
            check_format_version(path, manifest["format_version"], FORMAT_VERSION)
            if manifest["format_version"] == 1:
                manifest["settings"] |= {"raw": False, "rules": 1}
            Settings.taken_from(manifest["settings"])
            if {"corpus", "inputs", "train", "sets", "files", "warnings"} <= manifest.keys():
                return manifest
    except (json.JSONDecodeError, UnicodeError, KeyError, TypeError, ValidationError):
        pass
    raise UsageError(f"{path} is damaged, or is not from fairseq-caps prepare")


@dataclass(frozen=True, kw_only=True)
class EvalSet:
    """A validation or test set. Its files are raw UTF-8 text, one segment a line."""

    name: str
    split: str  # for fairseq-generate's --gen-subset
    source: Path
    references: tuple[Path, ...]
    segments: int


class Prepared:
    """What `prepare` made.

    Attributes:
        folder, data_bin: absolute paths; `data_bin` is what `fairseq-train` takes.
        source_lang, target_lang: the language codes.
        lowercase: whether the model reads and writes lower-cased text.
        joint: whether both languages share a dictionary, as `--share-all-embeddings` needs.
        valid, tests: the validation set, and a tuple of the test sets.
        fingerprint: a digest of all that training and scoring depend on, and of no path.
        manifest: the content of `manifest.json`.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.manifest = read_manifest(Path(folder).expanduser())
        self.folder = Path(folder).expanduser().absolute()
        self.data_bin = self.folder / "data-bin"
        self._settings = settings = Settings.taken_from(self.manifest["settings"])
        self.source_lang, self.target_lang = settings.langs
        self.lowercase, self.joint = settings.lowercase, settings.joint
        self._source, self._target = (Codec.of(self.folder, x, settings) for x in settings.langs)
        sets = [
            EvalSet(
                name=entry["name"],
                split=entry["split"],
                source=self.folder / entry["source"],
                references=tuple(self.folder / name for name in entry["references"]),
                segments=entry["segments"],
            )
            for entry in self.manifest["sets"]
        ]
        self.valid, self.tests = sets[0], tuple(sets[1:])
        listed = self.manifest["files"]
        self._check(listed)
        text = [settings.langs, settings.pretokenized, settings.lowercase, settings.lowercase_first]
        text += [settings.rules, settings.raw] * (settings.rules > 1)
        self.fingerprint = digest([text, [one.name for one in sets], listed])

    def _check(self, listed: dict[str, Any]) -> None:
        # The binarised training text is large, and a folder that only translates can do without.
        large = [name for name in listed if name.startswith("data-bin/train.")]
        changed = first_changed(self.folder, {k: v for k, v in listed.items() if k not in large})
        for name in large:
            path = self.folder / name
            if path.exists() and path.stat().st_size != listed[name]["bytes"]:
                changed = path
        if changed:
            raise UsageError(
                f"{changed} {'has changed' if changed.exists() else 'is missing'}; "
                "run the same prepare command again to restore it"
            )

    def encode(self, line: str) -> str:
        """Raw source text to the subwords that the model reads."""
        return self._source.encode(line)

    def decode(self, line: str) -> str:
        """The model's subwords, as fairseq prints them without `--post-process`, to plain text."""
        return self._target.decode(line)

    def summary(self) -> str:
        """The manifest's counts, as `fairseq-caps prepare` prints them."""
        train, settings = self.manifest["train"], self._settings
        dropped = describe_dropped(train["dropped"], settings) or "none"
        unit = "BPE merges" if settings.has_merges else "sentencepiece pieces"
        learned = " and ".join(f"{size:,}" for size in self.manifest["subwords"].values())
        sizes = [f"{size:,}" for size in self.manifest["dictionary"].values()]
        entries = " and ".join(sizes[:1] if self.joint else sizes)
        unknown = [f"unknown {lang}" for lang in settings.langs]
        header = ["set", "split", "segments", "references", *unknown, "in training", "ceiling"]
        rows = []
        for entry, best in zip(self.manifest["sets"], ceilings_of(self), strict=True):
            rates = [f"{entry['unknown_rate'][lang]:.2%}" for lang in settings.langs]
            counts = [f"{entry['segments']:,}", str(len(entry["references"]))]
            last = f"{entry['in_training']:,}", f"{best.bleu:.2f}"
            rows.append([entry["name"], entry["split"], *counts, *rates, *last])
        return (
            f"training pairs: {train['read']:,} read, {train['kept']:,} kept; dropped: {dropped}\n"
            f"vocabulary ({settings.vocab}): {learned} {unit}, {entries} dictionary entries\n\n"
        ) + tables.terminal(tables.Table("", header, rows), left_aligned=2)

    def __repr__(self) -> str:
        return f"Prepared({str(self.folder)!r})"


def settings_of(data: Prepared) -> Settings:
    return data._settings


def codecs_of(data: Prepared) -> tuple[Codec, Codec]:
    return data._source, data._target


def prefixes_of(data: Prepared, split: str, folder: Path | None = None) -> list[Path]:
    """Of a split's binarised source and target, in `data_bin` or another folder."""
    langs = data._settings.langs
    return [binary.split_prefix(folder or data.data_bin, split, lang, langs) for lang in langs]


def training_lines(data: Prepared, side: int) -> Iterator[str] | None:
    """The subwords of the source (0) or the target (1), unless the folder does without them."""
    prefix = prefixes_of(data, "train")[side]
    is_there = all(Path(f"{prefix}.{suffix}").exists() for suffix in ("bin", "idx"))
    return codecs_of(data)[side].dictionary.read(prefix) if is_there else None


def ceilings_of(data: Prepared, protocol: Protocol | None = None) -> list[ceiling.Ceiling]:
    """Of every set. The manifest has them by the default protocol, from version 2."""
    if not protocol and all("ceiling" in entry for entry in data.manifest["sets"]):
        return list(map(ceiling.Ceiling.read, data.manifest["sets"]))
    return [
        ceiling.measure(
            one.name, list(map(read_lines, one.references)), data._target, data._settings, protocol
        )
        for one in (data.valid, *data.tests)
    ]

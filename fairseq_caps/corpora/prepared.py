"""A finished folder, opened wherever it now is. Neither torch nor fairseq is needed."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import model_validator

from fairseq_caps.corpora import ceiling
from fairseq_caps.corpora.folder import FORMAT, MANIFEST, MARKER, digest, first_changed
from fairseq_caps.corpora.settings import Settings
from fairseq_caps.corpora.steps import binary
from fairseq_caps.corpora.steps.cleaning import describe_dropped
from fairseq_caps.corpora.steps.codecs import Codec
from fairseq_caps.display import tables
from fairseq_caps.errors import UsageError
from fairseq_caps.records import Record, read_versioned
from fairseq_caps.scoring.protocols import Protocol
from fairseq_caps.text.lines import read_lines

FORMAT_VERSION = 3


class _Manifest(Record):
    """The fields that every manifest has."""

    format: str
    format_version: int
    corpus: str
    settings: dict[str, Any]
    inputs: list[dict[str, Any]]
    train: dict[str, Any]
    sets: list[dict[str, Any]]
    warnings: list[str]
    files: dict[str, dict[str, Any]]

    @model_validator(mode="after")
    def _migrate_and_check(self) -> "_Manifest":
        if self.format_version == 1:
            self.settings |= {"raw": False, "rules": 1}
        if self.format_version < 3:
            self.settings["forms"] = None
        if self.format != FORMAT or Settings.model_fields.keys() - self.settings.keys():
            raise ValueError("another kind of file, or a setting is missing")
        Settings.taken_from(self.settings)
        return self


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    if not path.is_file():
        if (folder / MARKER).exists():
            raise UsageError(f"{folder} is not finished; run the same prepare command again")
        raise UsageError(f"{folder} has no {MANIFEST}, so fairseq-caps prepare did not make it")
    return read_versioned(path, _Manifest, FORMAT_VERSION).model_dump()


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
        self._source, self._target = (Codec(self.folder, lang, settings) for lang in settings.langs)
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
        if settings.preprocessing_version > 1:  # older fingerprints must stay as they are
            text += [settings.preprocessing_version, settings.raw]
        if settings.forms:
            text.append(self.manifest["settings"]["forms"])
        self.fingerprint = digest([text, [eval_set.name for eval_set in sets], listed])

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
        """Turn raw source text into the subwords that the model reads."""
        return self._source.encode(line)

    def decode(self, line: str) -> str:
        """Turn subwords, as fairseq prints them without `--post-process`, into plain text."""
        return self._target.decode(line)

    def summary(self) -> str:
        """Return the manifest's counts, as `fairseq-caps prepare` prints them."""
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
        forms = "".join(
            f"{lang}: {form.describe()}\n" for lang, form in (settings.forms or {}).items()
        )
        return (
            f"training pairs: {train['read']:,} read, {train['kept']:,} kept; dropped: {dropped}\n"
            f"vocabulary ({settings.vocab}): {learned} {unit}, {entries} dictionary entries\n"
            f"{forms}\n"
        ) + tables.terminal(tables.Table("", header, rows), left_aligned=2)

    def __repr__(self) -> str:
        return f"Prepared({str(self.folder)!r})"


def settings_of(data: Prepared) -> Settings:
    return data._settings


def codecs_of(data: Prepared) -> tuple[Codec, Codec]:
    return data._source, data._target


def prefixes_of(data: Prepared, split: str) -> list[Path]:
    """Return the prefixes of a split's binarised source and target."""
    langs = data._settings.langs
    return [binary.split_prefix(data.data_bin, split, lang, langs) for lang in langs]


def training_lines(data: Prepared, side: int) -> Iterator[str] | None:
    """Stream the training subwords of the source (0) or target (1), if the folder has them."""
    prefix = prefixes_of(data, "train")[side]
    is_there = all(Path(f"{prefix}.{suffix}").exists() for suffix in ("bin", "idx"))
    return codecs_of(data)[side].dictionary.read(prefix) if is_there else None


def ceilings_of(data: Prepared, protocol: Protocol | None = None) -> list[ceiling.Ceiling]:
    """Return every set's ceiling. From version 2, the manifest has the default protocol's."""
    if not protocol and all("ceiling" in entry for entry in data.manifest["sets"]):
        return list(map(ceiling.Ceiling.read, data.manifest["sets"]))
    references = {s.name: list(map(read_lines, s.references)) for s in (data.valid, *data.tests)}
    return [
        ceiling.measure(name, lines, data._target.round_trip, data._settings, protocol)
        for name, lines in references.items()
    ]

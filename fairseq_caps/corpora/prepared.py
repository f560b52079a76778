"""A finished folder, opened wherever it now is. Neither torch nor fairseq is needed."""

import functools
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_caps.corpora import binary, stages, subwords
from fairseq_caps.corpora.folder import FORMAT, MANIFEST, MARKER, digest, first_changed
from fairseq_caps.corpora.options import Settings
from fairseq_caps.corpora.words import Words
from fairseq_caps.errors import UsageError

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class EvalSet:
    """A validation or test set. Its files are raw UTF-8 text, one segment a line."""

    name: str
    split: str  # for fairseq-generate's --gen-subset
    source: Path
    references: tuple[Path, ...]
    segments: int


class Codec:
    """One language's way from raw text to the model's subwords, and back."""

    def __init__(self, folder: Path, lang: str, settings: Settings) -> None:
        self.words = Words(lang, settings)
        self._kind = settings.subword
        self._model = folder / "subwords" / subwords.model_name(settings, lang)
        self._dictionary = folder / "data-bin" / f"dict.{lang}.txt"

    @functools.cached_property
    def dictionary(self) -> binary.Dictionary:
        return binary.Dictionary(self._dictionary)

    @functools.cached_property
    def splitter(self) -> subwords.Splitter:
        return subwords.Splitter(self._kind, self._model, self.dictionary.ids)

    def encode(self, line: str) -> str:
        return self.splitter(self.words.split(line))

    def decode(self, line: str) -> str:
        return self.words.join(subwords.to_words(self._kind, line))


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    if not path.is_file():
        if (folder / MARKER).exists():
            raise UsageError(f"{folder} is not finished; run the same prepare command again")
        raise UsageError(f"{folder} has no {MANIFEST}, so fairseq-caps prepare did not make it")
    try:
        manifest = json.loads(path.read_bytes())
        if manifest["format"] != FORMAT:
            raise KeyError("format")
        if (version := manifest["format_version"]) <= FORMAT_VERSION:
            Settings.from_json(manifest["settings"])
            if {"corpus", "inputs", "train", "sets", "files", "warnings"} - manifest.keys():
                raise KeyError
            return manifest
    except (ValueError, KeyError, TypeError):
        raise UsageError(f"{path} is damaged, or is not from fairseq-caps prepare") from None
    raise UsageError(
        f"{path} has format version {version}, and this fairseq-caps reads up to "
        f"{FORMAT_VERSION}; upgrade it"
    )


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
        self._settings = settings = Settings.from_json(self.manifest["settings"])
        self.source_lang, self.target_lang = settings.langs
        self.lowercase, self.joint = settings.lowercase, settings.joint
        self._source, self._target = (Codec(self.folder, x, settings) for x in settings.langs)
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
        dropped = stages.describe(train["dropped"], settings) or "none"
        unit = "BPE merges" if settings.subword == "bpe" else "sentencepiece pieces"
        learned = " and ".join(f"{size:,}" for size in self.manifest["subwords"].values())
        sizes = [f"{size:,}" for size in self.manifest["dictionary"].values()]
        entries = " and ".join(sizes[:1] if self.joint else sizes)
        rows = [["set", "split", "segments", "references"]]
        rows[0] += [*(f"unknown {lang}" for lang in settings.langs), "in training"]
        for entry in self.manifest["sets"]:
            rates = [f"{entry['unknown_rate'][lang]:.2%}" for lang in settings.langs]
            counts = [f"{entry['segments']:,}", str(len(entry["references"]))]
            rows.append(
                [entry["name"], entry["split"], *counts, *rates, f"{entry['in_training']:,}"]
            )
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = [
            "  ".join(
                cell.ljust(width) if index < 2 else cell.rjust(width)
                for index, (cell, width) in enumerate(zip(row, widths, strict=True))
            )
            for row in rows
        ]
        return "\n".join(
            [
                f"training pairs: {train['read']:,} read, {train['kept']:,} kept; "
                f"dropped: {dropped}",
                f"vocabulary ({settings.vocab}): {learned} {unit}, {entries} dictionary entries",
                "",
                *table,
            ]
        )

    def __repr__(self) -> str:
        return f"Prepared({str(self.folder)!r})"

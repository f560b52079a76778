"""`prepare`: the stages in order, and the decision of what is left to do."""

import dataclasses
import importlib.metadata
import json
import os
import shutil
from pathlib import Path
from typing import Any

import fairseq_caps
from fairseq_caps.corpora import (
    custom,
    folder,
    forms,
    multi30k,
    nist,
    stages,
    subwords,
    wmt14,
    workers,
)
from fairseq_caps.corpora.options import Plan, Settings, flag, resolve
from fairseq_caps.corpora.prepared import FORMAT_VERSION, Codec, Prepared, read_manifest
from fairseq_caps.corpora.progress import Reporter
from fairseq_caps.corpora.sources import Corpus, Segments
from fairseq_caps.corpora.words import is_chinese
from fairseq_caps.errors import UsageError

_LOCATE = {
    "wmt14-en-de": wmt14.locate,
    "nist-zh-en": nist.locate,
    "multi30k": multi30k.locate,
    "custom": custom.locate,
}
_SUBWORD_SETTINGS = ("subword", "vocab", "vocab_size")
_FAIRSEQ_POSITIONS = 1024


def prepare(corpus: str, out: str | os.PathLike[str], **options: Any) -> Prepared:
    """Turn a corpus into a folder that `fairseq-train` can use, or finish an earlier attempt.

    `corpus` is "wmt14-en-de", "nist-zh-en", "multi30k" or "custom". `options` are the flags of
    `fairseq-caps prepare`, with underscores. Bad input raises `ValueError`.
    """
    plan = resolve(corpus, **options)
    if not os.fspath(out):
        raise UsageError("--out is empty; name a folder")
    out = Path(out).expanduser()
    reporter = Reporter(quiet=plan.quiet)
    folder.check_ours(out)
    found = _LOCATE[corpus](plan, reporter)
    # Asked first without the lock, so that a finished folder may be shared, or read-only.
    if not _is_finished(out, plan, found, reporter):
        _check_inputs_are_outside(out, found)
        sets = {name: read() for name, read in found.sets.items()}
        forms.check_sets(sets, plan.settings, reporter)
        with folder.claimed(out):
            if not _is_finished(out, plan, found, reporter):
                _build(out, plan, found, sets, reporter)
    return Prepared(out)


def _inputs(corpus: Corpus) -> list[dict[str, str]]:
    roles = [("training data", corpus.train_inputs), *corpus.inputs.items()]
    return [{"for": role, **dataclasses.asdict(one)} for role, inputs in roles for one in inputs]


def _check_inputs_are_outside(out: Path, corpus: Corpus) -> None:
    for entry in _inputs(corpus):
        for name in (folder.WORK, *folder.PUBLISHED):
            if Path(entry["origin"]).resolve().is_relative_to((out / name).resolve()):
                raise UsageError(f"{entry['origin']} is in {out / name}, which will be replaced")


def _is_finished(out: Path, plan: Plan, corpus: Corpus, reporter: Reporter) -> bool:
    if not (out / folder.MANIFEST).exists():
        return False
    try:
        manifest = read_manifest(out)
    except UsageError as error:
        if plan.overwrite:
            return False
        raise UsageError(f"{error}; or pass --overwrite to prepare it again") from None
    if change := _change(manifest, plan, corpus):
        if plan.overwrite:
            return False
        # A model trained on the old dictionary would silently misread the new one.
        raise UsageError(
            f"{out} was prepared {change}; name another folder, or pass --overwrite if no model "
            "trained on this one is still needed"
        )
    if changed := folder.first_changed(out, manifest["files"]):
        if manifest.get("tools") != _tools(plan.settings) and not plan.overwrite:
            raise UsageError(
                f"{changed} is missing or has changed, and the tools that made it have changed "
                "too, so the dictionary might; pass --overwrite to prepare it again"
            )
        reporter.say(f"{changed} is missing or has changed; making it again")
        return False
    for warning in manifest["warnings"]:
        reporter.warn(warning)
    reporter.say(f"{out} is up to date")
    return True


def _change(manifest: dict[str, Any], plan: Plan, corpus: Corpus) -> str | None:
    """How the folder was prepared, if that differs from what is asked now."""
    if manifest["corpus"] != plan.corpus:
        return f"from the corpus {manifest['corpus']}, not {plan.corpus}"
    for name, value in plan.settings.to_json().items():
        if (was := manifest["settings"][name]) != value:
            return f"with {flag(name)} {json.dumps(was)}, not {json.dumps(value)}"
    names = [entry["name"] for entry in manifest["sets"]]
    if names != list(corpus.sets):
        return f"with the sets {', '.join(names)}, not {', '.join(corpus.sets)}"
    old, new = manifest["inputs"], _inputs(corpus)
    for was, now in zip(old, new, strict=False):
        if was["for"] != now["for"]:
            return "from another number of files"
        if was["checksum"] != now["checksum"]:
            if was["origin"] == now["origin"]:
                return f"before {now['origin']} changed"
            return f"from {was['origin']}, which differs from {now['origin']}"
    return "from another number of files" if len(old) != len(new) else None


def _tools(settings: Settings) -> dict[str, str]:
    names = ["sacremoses", "subword-nmt" if settings.subword == "bpe" else "sentencepiece"]
    names += ["rjieba"] * any(map(is_chinese, settings.langs))
    versions = {name: importlib.metadata.version(name) for name in names}
    return {"fairseq-caps": fairseq_caps.__version__, **versions}


def _build(
    out: Path, plan: Plan, corpus: Corpus, sets: dict[str, Segments], reporter: Reporter
) -> None:
    settings, cores = plan.settings, plan.workers or workers.all_cores()
    stored, tools = settings.to_json(), _tools(settings)

    def tokenize(target: Path) -> dict[str, Any]:
        with folder.scratch(out, "unpacked") as scratch:
            return stages.tokenize(corpus.train(scratch), target, settings, cores, reporter)

    def learn(target: Path) -> dict[str, Any]:
        return stages.learn(tokenized.folder, target, settings, cores, reporter)

    def segment(target: Path) -> dict[str, Any]:
        text, pairs = tokenized.folder, tokenized.result["kept"]
        return stages.segment(text, models.folder, target, pairs, settings, cores, reporter)

    key: list[Any] = [
        [one.checksum for one in corpus.train_inputs],
        {name: value for name, value in stored.items() if name not in _SUBWORD_SETTINGS},
        {name: tools.get(name) for name in ("fairseq-caps", "sacremoses", "rjieba")},
    ]
    tokenized = folder.stage(out, "tokenized", key, tokenize, reporter)
    key = [tokenized.content, [stored[name] for name in _SUBWORD_SETTINGS], tools]
    models = folder.stage(out, "models", key, learn, reporter)
    segmented = folder.stage(out, "segmented", [key, models.content], segment, reporter)

    with folder.scratch(out, "result") as built:
        for name in folder.PUBLISHED:
            (built / name).mkdir()
        for name in subwords.models(settings):
            shutil.copyfile(models.folder / name, built / "subwords" / name)
        for name in (f"dict.{lang}.txt" for lang in settings.langs):
            shutil.copyfile(segmented.folder / name, built / "data-bin" / name)
        pairs = tokenized.result["kept"]
        stages.binarize(segmented.folder, built / "data-bin", pairs, settings, cores, reporter)
        codecs = {lang: Codec(built, lang, settings) for lang in settings.langs}
        entries = _write_sets(built, sets, codecs, tokenized.folder, settings, reporter)
        if stale := folder.foreign_splits(out, built):
            reporter.warn(f"{stale[0]} was binarised with the old dictionary; make it again")
        manifest = {
            "format": folder.FORMAT,
            "format_version": FORMAT_VERSION,
            "corpus": plan.corpus,
            "settings": stored,
            "tools": tools,
            "inputs": _inputs(corpus),
            "train": {**tokenized.result, "subwords": segmented.result},
            "subwords": models.result,
            "dictionary": {lang: codec.dictionary.size for lang, codec in codecs.items()},
            "sets": entries,
            "warnings": reporter.warnings,
            "files": folder.inventory(built),
        }
        folder.publish(out, built, manifest)


def _write_sets(
    built: Path,
    sets: dict[str, Segments],
    codecs: dict[str, Codec],
    tokenized: Path,
    settings: Settings,
    reporter: Reporter,
) -> list[dict[str, Any]]:
    """Write each set raw and binarised, with no line left out. Returns the manifest's entries."""
    source_lang, target_lang = settings.langs
    words = {
        name: {
            source_lang: list(map(codecs[source_lang].words.split, segments.source)),
            target_lang: list(map(codecs[target_lang].words.split, segments.references[0])),
        }
        for name, segments in sets.items()
    }
    sentences = {name: list(map(" ".join, sides[source_lang])) for name, sides in words.items()}
    everything = {sentence for some in sentences.values() for sentence in some}
    seen = stages.seen_in_training(tokenized / f"train.{source_lang}", everything)

    entries = []
    for index, (name, segments) in enumerate(sets.items()):
        count, several = len(segments.source), len(segments.references) > 1
        raw = {f"raw/{name}.{source_lang}": segments.source}
        for number, lines in enumerate(segments.references):
            raw[f"raw/{name}.{target_lang}{number if several else ''}"] = lines
        for path, lines in raw.items():
            (built / path).write_bytes("".join(f"{line}\n" for line in lines).encode())

        splits = ["valid"] if index == 0 else [name, "test"] if index == 1 else [name]
        unknown = {}
        for lang, codec in codecs.items():
            lines = list(map(codec.splitter, words[name][lang]))
            encoded = codec.dictionary.encode(lines)
            for split in splits:
                codec.dictionary.write(
                    stages.prefix(built / "data-bin", split, lang, settings), [encoded]
                )
            rows = [line.split() for line in lines]
            missed = sum(symbol not in codec.dictionary.ids for row in rows for symbol in row)
            unknown[lang] = round(missed / max(1, sum(map(len, rows))), 6)
            if long := [n for n, row in enumerate(rows, 1) if len(row) >= _FAIRSEQ_POSITIONS]:
                reporter.warn(
                    f"{name}, segment {long[0]:,} ({lang}): {len(rows[long[0] - 1]):,} subwords; "
                    f"fairseq needs --max-source-positions and --max-target-positions above that"
                )
        sides = zip(
            segments.source, map("".join, zip(*segments.references, strict=True)), strict=True
        )
        if empty := [n for n, pair in enumerate(sides, 1) if not all(map(str.strip, pair))]:
            reporter.warn(
                f"{name}: {len(empty):,} of {count:,} segments have an empty source or no "
                f"reference, first segment {empty[0]:,}; they are kept"
            )
        overlap = sum(sentence in seen for sentence in sentences[name])
        if overlap:
            reporter.warn(
                f"{overlap:,} of the {count:,} source sentences of {name} also occur in the "
                "training data, which flatters its score"
            )
        entries.append(
            {
                "name": name,
                "split": splits[0],
                "source": next(iter(raw)),
                "references": list(raw)[1:],
                "segments": count,
                "unknown_rate": unknown,
                "in_training": overlap,
            }
        )
    return entries

"""`prepare`: the steps in order, and the decision of what is left to do."""

import importlib.metadata
import json
import os
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import fairseq_caps
from fairseq_caps.corpora import folder, known
from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.options import resolve
from fairseq_caps.corpora.prepared import FORMAT_VERSION, Prepared, read_manifest
from fairseq_caps.corpora.reading import mismatches
from fairseq_caps.corpora.reading.corpus import Corpus, Segments
from fairseq_caps.corpora.settings import Settings, flag, is_chinese
from fairseq_caps.corpora.steps import binary, cleaning, eval_sets, subword_learning, subwords
from fairseq_caps.errors import UsageError

_SUBWORD_SETTINGS = ("subword", "vocab", "vocab_size")


def prepare(corpus: str, out: str | os.PathLike[str], **options: Any) -> Prepared:
    """Turn a corpus into a folder that `fairseq-train` can use, or finish an earlier attempt.

    `corpus` and `options` are those of `fairseq-caps prepare`, such as "multi30k" or "custom", with
    underscores in the flags. Bad input raises `ValueError`.
    """
    job = resolve(corpus, **options)
    if not os.fspath(out):
        raise UsageError("--out is empty; name a folder")
    out = Path(out).expanduser()
    folder.check_ours(out)
    found = known.definitions()[corpus].locate(job)
    # Asked first without the lock, so that a finished folder may be shared, or read-only.
    if not _is_finished(out, found, job):
        _check_inputs_are_outside(out, found)
        sets = {name: found.read_set(name) for name in found.set_inputs}
        mismatches.check_sets(sets, job)
        with folder.claimed(out):
            if not _is_finished(out, found, job):
                _build(out, found, sets, job)
    return Prepared(out)


def _check_inputs_are_outside(out: Path, corpus: Corpus) -> None:
    for entry in corpus.inputs:
        for name in (folder.WORK, *folder.PUBLISHED):
            if Path(entry["origin"]).resolve().is_relative_to((out / name).resolve()):
                raise UsageError(f"{entry['origin']} is in {out / name}, which will be replaced")


def _is_finished(out: Path, corpus: Corpus, job: PrepareJob) -> bool:
    if not (out / folder.MANIFEST).exists():
        return False
    try:
        manifest = read_manifest(out)
    except UsageError as error:
        if job.overwrite:
            return False
        raise UsageError(f"{error}; or pass --overwrite to prepare it again") from error
    if change := _change(manifest, job, corpus):
        if job.overwrite:
            return False
        raise folder.PreparedOtherwiseError(out, change)
    if changed := folder.first_changed(out, manifest["files"]):
        if manifest.get("tools") != _tools(job.settings) and not job.overwrite:
            raise UsageError(
                f"{changed} is missing or has changed, and the tools that made it have changed "
                "too, so the dictionary might; pass --overwrite to prepare it again"
            )
        job.say(f"{changed} is missing or has changed; making it again")
        return False
    for warning in manifest["warnings"]:
        job.warn(warning)
    job.say(f"{out} is up to date")
    return True


def _change(manifest: dict[str, Any], job: PrepareJob, corpus: Corpus) -> str | None:
    """How the folder was prepared, if that differs from what is asked now."""
    if manifest["corpus"] != job.corpus:
        return f"from the corpus {manifest['corpus']}, not {job.corpus}"
    for name, value in job.settings.model_dump(mode="json").items():
        if (was := manifest["settings"][name]) != value:
            return f"with {flag(name)} {json.dumps(was)}, not {json.dumps(value)}"
    names = [entry["name"] for entry in manifest["sets"]]
    if names != list(corpus.set_inputs):
        return f"with the sets {', '.join(names)}, not {', '.join(corpus.set_inputs)}"
    old, new = manifest["inputs"], corpus.inputs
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


def _build(out: Path, corpus: Corpus, sets: dict[str, Segments], job: PrepareJob) -> None:
    settings = job.settings
    stored, tools = settings.model_dump(mode="json"), _tools(settings)

    def tokenize(target: Path) -> dict[str, Any]:
        with folder.scratch(out, "unpacked") as scratch:
            return cleaning.tokenize_and_clean(corpus.read_train(scratch), target, job)

    key: list[Any] = [
        [one.checksum for one in corpus.train_inputs],
        {name: value for name, value in stored.items() if name not in _SUBWORD_SETTINGS},
        {name: tools.get(name) for name in ("fairseq-caps", "sacremoses", "rjieba")},
    ]
    tokenized = folder.stage(out, "tokenized", key, tokenize, job)
    key = [tokenized.content, [stored[name] for name in _SUBWORD_SETTINGS], tools]
    learn = partial(subword_learning.learn_models, tokenized.folder, job)
    models = folder.stage(out, "models", key, learn, job)
    pairs = tokenized.result["kept"]
    segment = partial(subwords.segment, tokenized.folder, models.folder, pairs, job)
    segmented = folder.stage(out, "segmented", [key, models.content], segment, job)

    with folder.scratch(out, "result") as built:
        for name in folder.PUBLISHED:
            (built / name).mkdir()
        for name in subwords.models(settings):
            shutil.copyfile(models.folder / name, built / "subwords" / name)
        for name in (f"dict.{lang}.txt" for lang in settings.langs):
            shutil.copyfile(segmented.folder / name, built / "data-bin" / name)
        binary.binarize_training(segmented.folder, built / "data-bin", pairs, job)
        codecs = {lang: subwords.Codec(built, lang, settings) for lang in settings.langs}
        entries = eval_sets.write_sets(sets, codecs, tokenized.folder, built, job)
        if stale := folder.foreign_splits(out, built):
            job.warn(f"{stale[0]} was binarised with the old dictionary; make it again")
        manifest = {
            "format": folder.FORMAT,
            "format_version": FORMAT_VERSION,
            "corpus": job.corpus,
            "settings": stored,
            "tools": tools,
            "inputs": corpus.inputs,
            "train": {**tokenized.result, "subwords": segmented.result},
            "subwords": models.result,
            "dictionary": {lang: codec.dictionary.size for lang, codec in codecs.items()},
            "sets": entries,
            "warnings": job.warnings,
            "files": folder.inventory(built),
        }
        folder.publish(out, built, manifest)

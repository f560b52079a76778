"""`prepare`: the steps in order, and the decision of what is left to do."""

import contextlib
import dataclasses
import importlib.metadata
import json
import os
from pathlib import Path
from typing import Any

import fairseq_caps
from fairseq_caps.corpora import ceiling, folder, known, training_text
from fairseq_caps.corpora.given import building, data_bins, fitting
from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.options import resolve
from fairseq_caps.corpora.prepared import (
    FORMAT_VERSION,
    Prepared,
    ceilings_of,
    read_manifest,
    settings_of,
)
from fairseq_caps.corpora.reading import mismatches
from fairseq_caps.corpora.reading.corpus import Corpus, Input, Segments
from fairseq_caps.corpora.settings import PREPROCESSING_VERSION, Settings, flag
from fairseq_caps.corpora.steps import eval_sets
from fairseq_caps.corpora.steps.codecs import Codec
from fairseq_caps.corpora.steps.pieces import Pieces
from fairseq_caps.errors import UsageError
from fairseq_caps.text.languages import is_chinese


def prepare(corpus: str, out: str | os.PathLike[str], **options: Any) -> Prepared:
    """Turn a corpus into a folder that `fairseq-train` can use, or finish an earlier attempt.

    `corpus` and `options` are those of `fairseq-caps prepare`, such as "multi30k" or "custom", with
    underscores in the flags. Bad input raises `ValueError`.
    """
    job = resolve(corpus, **options)
    if not os.fspath(out):
        raise UsageError("--out is empty; name a folder")
    path = Path(out).expanduser()
    if all(options.get(name) is None for name in ("raw", "moses", "subword_model")):
        with contextlib.suppress(UsageError):  # no folder yet, or a fault that is reported later
            if job.settings.raw and not read_manifest(path)["settings"]["raw"]:
                job = resolve(corpus, **{**options, "moses": True})
                job.say(f"{path} was prepared with Moses, and stays so unless --raw is given")
    data = prepare_folder(job, path)
    if warning := ceiling.warning(ceilings_of(data), settings_of(data)):
        job.warn(warning)
    return data


def prepare_folder(job: PrepareJob, out: Path) -> Prepared:
    """Do the job. A warning of a low ceiling is left to the caller, who knows how it will score."""
    folder.refuse_foreign_files(out)
    corpus = _locate(job)
    with contextlib.suppress(UsageError):  # no folder yet, or a fault that is reported below
        manifest = read_manifest(out)
        as_made = job.remaking(manifest["settings"]["rules"])
        if not _difference(manifest, as_made, corpus):
            job = as_made
    # Asked first without the lock, so that a finished folder may be shared, or read-only.
    if not _is_finished(out, corpus, job):
        if not job.is_new:  # a Corpus keeps its job's settings
            corpus = _locate(job)
        _check_inputs_are_outside(out, corpus)
        sets = {name: corpus.read_set(name) for name in corpus.set_inputs}
        if job.data_bin:
            job = fitting.fitted(job, sets)
        mismatches.check_sets(sets, job)
        with folder.claimed(out):
            if not _is_finished(out, corpus, job):
                _build(out, corpus, sets, job)
    return Prepared(out)


def _locate(job: PrepareJob) -> Corpus:
    corpus = known.definitions()[job.corpus].locate(job)
    for model in job.subword_models:
        if not model.is_file():
            raise UsageError(f"--subword-model {model} is not a file")
        if not job.data_bin:
            Pieces(model)  # refuses a file that is not a sentencepiece model
    dictionaries, split = data_bins.inputs(job) if job.data_bin else ([], [])
    return dataclasses.replace(
        corpus,
        train_inputs=[*corpus.train_inputs, *map(Input.of, split)],
        model_inputs=list(map(Input.of, (*job.subword_models, *dictionaries))),
    )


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
    if change := _difference(manifest, job, corpus):
        if job.overwrite:
            return False
        raise folder.PreparedOtherwiseError(out, change)
    if manifest["settings"]["encoding"] != job.settings.encoding:
        job.say("--encoding has changed; checking that it gives the same files")
        return False
    if changed := folder.first_changed(out, manifest["files"]):
        job.say(f"{changed} is missing or has changed; making it again")
        return False
    for warning in manifest["warnings"]:
        job.warn(warning)
    message = f"{out} is up to date"
    if manifest["settings"]["rules"] < PREPROCESSING_VERSION:
        message += ", by the older rules that made it; a new folder would get the present ones"
    job.say(message)
    return True


def _difference(manifest: dict[str, Any], job: PrepareJob, corpus: Corpus) -> str | None:
    """Say how the folder was prepared, if that differs from what is asked now."""
    if manifest["corpus"] != job.corpus:
        return f"from the corpus {manifest['corpus']}, not {job.corpus}"
    asked = job.settings.model_dump(mode="json", exclude={"rules"})
    if bool(manifest["settings"]["forms"]) != bool(job.data_bin):
        return "without --data-bin" if job.data_bin else "with --data-bin"
    if job.data_bin:  # these follow from the inputs
        asked |= {name: manifest["settings"][name] for name in fitting.FOUND} | job.stated
    if not job.overwrite:  # two spellings may mean the same, so the files that it gives decide
        del asked["encoding"]
    if manifest["settings"]["raw"] != asked["raw"]:  # first, since other settings follow from it
        return "with --moses, not --raw" if asked["raw"] else "with --raw, not --moses"
    for name in asked:
        if (was := manifest["settings"][name]) != (value := asked[name]):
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
    names = ["subword-nmt" if settings.has_merges else "sentencepiece"]
    if not settings.raw:
        names.insert(0, "sacremoses")
        if any(map(is_chinese, settings.langs)):
            names.append("rjieba")
    versions = {name: importlib.metadata.version(name) for name in names}
    return {"fairseq-caps": fairseq_caps.__version__, **versions}


def _build(out: Path, corpus: Corpus, sets: dict[str, Segments], job: PrepareJob) -> None:
    settings, tools = job.settings, _tools(job.settings)
    with folder.scratch(out, "result") as built:
        for name in folder.PUBLISHED:
            (built / name).mkdir()
        if job.data_bin:
            text = building.build(out, built, corpus, sets, job)
        else:
            text = training_text.build(out, built, corpus, sets, tools, job)
        codecs = {lang: Codec(built, lang, settings) for lang in settings.langs}
        entries = eval_sets.write_sets(sets, codecs, text.sources, built, job)
        if stale := folder.foreign_splits(out, built):
            job.warn(
                f"{stale[0].relative_to(out)} was binarised with the old dictionary; make it again"
            )
        manifest: dict[str, Any] = {
            "format": folder.FORMAT,
            "format_version": FORMAT_VERSION,
            "corpus": job.corpus,
            "settings": settings.model_dump(mode="json"),
            "tools": tools,
            "inputs": corpus.inputs,
            "train": text.counts,
            "subwords": text.subwords,
            "dictionary": {lang: codec.dictionary.size for lang, codec in codecs.items()},
            "sets": entries,
            "warnings": job.warnings,
            "files": folder.inventory(built),
        }
        _check_files_are_unchanged(out, manifest["files"], job)
        folder.publish(out, built, manifest)


def _check_files_are_unchanged(out: Path, made: dict[str, Any], job: PrepareJob) -> None:
    """Refuse to remake a finished folder with other files, since models may depend on them."""
    if job.overwrite or not (out / folder.MANIFEST).exists():
        return
    manifest = read_manifest(out)
    if manifest["files"] == made:
        return
    change = "by other tools, and the present ones would give other files"
    if (before := manifest["settings"]["encoding"]) != job.settings.encoding:
        change = f"with --encoding {json.dumps(before)}, not {json.dumps(job.settings.encoding)}"
    raise folder.PreparedOtherwiseError(out, change)

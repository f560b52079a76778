"""`prepare`: the steps in order, and the decision of what is left to do."""

import os
import shutil
from pathlib import Path
from typing import Any

from fairseq_caps.corpora import folder, known, manifests
from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.options import resolve
from fairseq_caps.corpora.prepared import Prepared
from fairseq_caps.corpora.reading import mismatches
from fairseq_caps.corpora.reading.corpus import Corpus, Segments
from fairseq_caps.corpora.steps import binary, cleaning, eval_sets, subword_learning, subwords
from fairseq_caps.corpora.steps.codec import Codec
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
    for entry in manifests.inputs(corpus):
        for name in (folder.WORK, *folder.PUBLISHED):
            if Path(entry["origin"]).resolve().is_relative_to((out / name).resolve()):
                raise UsageError(f"{entry['origin']} is in {out / name}, which will be replaced")


def _is_finished(out: Path, corpus: Corpus, job: PrepareJob) -> bool:
    if not (out / folder.MANIFEST).exists():
        return False
    try:
        manifest = manifests.read(out)
    except UsageError as error:
        if job.overwrite:
            return False
        raise UsageError(f"{error}; or pass --overwrite to prepare it again") from error
    if change := manifests.change(manifest, job, corpus):
        if job.overwrite:
            return False
        raise folder.PreparedOtherwiseError(out, change)
    if changed := folder.first_changed(out, manifest["files"]):
        if manifest.get("tools") != manifests.tools(job.settings) and not job.overwrite:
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


def _build(out: Path, corpus: Corpus, sets: dict[str, Segments], job: PrepareJob) -> None:
    settings = job.settings
    stored, tools = settings.to_json(), manifests.tools(settings)

    def tokenize(target: Path) -> dict[str, Any]:
        with folder.scratch(out, "unpacked") as scratch:
            return cleaning.tokenize_and_clean(corpus.read_train(scratch), target, job)

    def learn(target: Path) -> dict[str, Any]:
        return subword_learning.learn_models(tokenized.folder, target, job)

    def segment(target: Path) -> dict[str, Any]:
        text, pairs = tokenized.folder, tokenized.result["kept"]
        return subwords.segment(text, models.folder, target, pairs, job)

    key: list[Any] = [
        [one.checksum for one in corpus.train_inputs],
        {name: value for name, value in stored.items() if name not in _SUBWORD_SETTINGS},
        {name: tools.get(name) for name in ("fairseq-caps", "sacremoses", "rjieba")},
    ]
    tokenized = folder.stage(out, "tokenized", key, tokenize, job)
    key = [tokenized.content, [stored[name] for name in _SUBWORD_SETTINGS], tools]
    models = folder.stage(out, "models", key, learn, job)
    segmented = folder.stage(out, "segmented", [key, models.content], segment, job)

    with folder.scratch(out, "result") as built:
        for name in folder.PUBLISHED:
            (built / name).mkdir()
        for name in subwords.models(settings):
            shutil.copyfile(models.folder / name, built / "subwords" / name)
        for name in (f"dict.{lang}.txt" for lang in settings.langs):
            shutil.copyfile(segmented.folder / name, built / "data-bin" / name)
        pairs = tokenized.result["kept"]
        binary.binarize_training(segmented.folder, built / "data-bin", pairs, job)
        codecs = {lang: Codec(built, lang, settings) for lang in settings.langs}
        entries = eval_sets.write_sets(sets, codecs, tokenized.folder, built, job)
        if stale := folder.foreign_splits(out, built):
            job.warn(f"{stale[0]} was binarised with the old dictionary; make it again")
        manifest = {
            "format": folder.FORMAT,
            "format_version": manifests.FORMAT_VERSION,
            "corpus": job.corpus,
            "settings": stored,
            "tools": tools,
            "inputs": manifests.inputs(corpus),
            "train": {**tokenized.result, "subwords": segmented.result},
            "subwords": models.result,
            "dictionary": {lang: codec.dictionary.size for lang, codec in codecs.items()},
            "sets": entries,
            "warnings": job.warnings,
            "files": folder.inventory(built),
        }
        folder.publish(out, built, manifest)

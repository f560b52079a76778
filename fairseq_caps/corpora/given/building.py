"""The given files copied into a prepared folder, and new training text encoded with them."""

import itertools
import shutil
from pathlib import Path
from typing import Any

from fairseq_caps import files
from fairseq_caps.corpora import folder
from fairseq_caps.corpora.given import data_bins, fitting
from fairseq_caps.corpora.given.data_bins import Side
from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.reading import mismatches
from fairseq_caps.corpora.reading.corpus import Corpus
from fairseq_caps.corpora.steps import binary, cleaning, subwords
from fairseq_caps.corpora.steps.codecs import Codec
from fairseq_caps.corpora.training_text import Sets, TrainingText
from fairseq_caps.errors import UsageError

_WARN_UNKNOWN = 0.01


def build(out: Path, built: Path, corpus: Corpus, sets: Sets, job: PrepareJob) -> TrainingText:
    """Put the subword models, the dictionaries and the training split into `built`.

    They are copies, since a hard link would change when the user binarises again.
    """
    settings, sides, sizes = job.settings, data_bins.sides(job), {}
    assert settings.forms
    for side in sides:
        name = subwords.model_name(settings, side.lang)
        shutil.copyfile(side.model, built / "subwords" / name)
        shutil.copyfile(side.dictionary_file, built / "data-bin" / side.dictionary_file.name)
        if settings.forms[side.lang].restricted:
            path = built / "subwords" / subwords.vocabulary_name(side.lang)
            files.write_lines(path, sorted(side.vocabulary))
        sizes[name] = side.model_size
    if job.train:
        with folder.scratch(out, "segmented") as scratch:
            counts = _encode_new_text(scratch, built, corpus, sets, job)
    else:
        counts = _copy_split(sides, built, job)
    prefix = binary.split_prefix(built / "data-bin", "train", settings.source_lang, settings.langs)
    return TrainingText(sides[0].dictionary.read(prefix), counts, sizes)


def _copy_split(sides: list[Side], built: Path, job: PrepareJob) -> dict[str, Any]:
    sizes = {}
    for side in sides:
        prefix = binary.split_prefix(built / "data-bin", "train", side.lang, job.settings.langs)
        for suffix in ("bin", "idx"):
            shutil.copyfile(f"{side.split('train')}.{suffix}", f"{prefix}.{suffix}")
        sizes[side.lang] = binary.read_sizes(prefix)
    pairs, targets = map(len, sizes.values())
    if pairs != targets or not pairs:
        raise UsageError(
            f"the training split in {job.data_bin} has {pairs:,} sources and {targets:,} targets"
        )
    totals = {lang: sum(lines) - pairs for lang, lines in sizes.items()}
    dropped = dict.fromkeys(cleaning.REASONS, 0)
    return {"read": pairs, "kept": pairs, "dropped": dropped, "subwords": totals}


def _encode_new_text(
    scratch: Path, built: Path, corpus: Corpus, sets: Sets, job: PrepareJob
) -> dict[str, Any]:
    settings, bitexts = job.settings, corpus.read_train(scratch)
    assert settings.forms
    tokenized = (*settings.pretokenized, *settings.pretokenized_train)
    for bitext in bitexts:
        mismatches.check_training(bitext, sets, job)
        sample = zip(*itertools.islice(bitext.pairs(), 1000), strict=True)
        for lang, lines in zip(settings.langs, sample, strict=True):
            form = settings.forms[lang]
            fitting.check_text([*lines], bitext.name, lang, form, is_pretokenized=lang in tokenized)
    for_training = settings.model_copy(update={"pretokenized": tokenized})
    codecs = {lang: Codec(built, lang, for_training) for lang in settings.langs}

    def splitter(codec: Codec) -> cleaning.Split:
        return lambda line: codec.encode(line).split()

    splits = list(map(splitter, codecs.values()))
    result, totals = cleaning.split_and_clean(bitexts, splits, scratch, job)
    for lang, counts in totals.items():
        known = codecs[lang].dictionary.ids
        unknown = sum(count for symbol, count in counts.items() if symbol not in known)
        if (share := unknown / counts.total()) > _WARN_UNKNOWN:
            job.warn(f"dict.{lang}.txt lacks {share:.1%} of the subwords of the new training text")
        shutil.copyfile(built / "data-bin" / f"dict.{lang}.txt", scratch / f"dict.{lang}.txt")
    binary.binarize_training(scratch, built / "data-bin", result["kept"], job)
    return {**result, "subwords": {lang: counts.total() for lang, counts in totals.items()}}

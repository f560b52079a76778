"""From the training pairs to subword models, dictionaries and text in subwords, by either path."""

import contextlib
import functools
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_caps.corpora import folder
from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.reading import mismatches
from fairseq_caps.corpora.reading.corpus import Bitext, Corpus, Segments
from fairseq_caps.corpora.steps import binary, cleaning, subword_learning, subwords
from fairseq_caps.corpora.steps.pieces import Pieces
from fairseq_caps.corpora.steps.words import Words

_SUBWORD_SETTINGS = ("subword", "vocab", "vocab_size")
_CLEANING_SETTINGS = ("max_words", "max_ratio")

Read = Callable[[], list[Bitext]]
Sets = dict[str, Segments]


@dataclass(frozen=True)
class TrainingText:
    sources: Iterable[str]  # in the form of `Codec.as_cleaned`
    counts: dict[str, Any]  # the manifest's `train`
    subwords: dict[str, int]  # the merges or pieces of each model


@dataclass(frozen=True)
class _Stages:
    cleaned: Path  # holds train.LANG as cleaning wrote it
    segmented: Path  # holds train.LANG in subwords, and dict.LANG.txt
    models: folder.Stage
    counts: dict[str, Any]


def build(
    out: Path, built: Path, corpus: Corpus, sets: Sets, tools: dict[str, str], job: PrepareJob
) -> TrainingText:
    """Put the subword models, the dictionaries and the training split into `built`."""
    settings, stages = job.settings, _run_stages(out, corpus, sets, tools, job)
    for name in subwords.models(settings):
        shutil.copyfile(stages.models.folder / name, built / "subwords" / name)
    for name in (f"dict.{lang}.txt" for lang in settings.langs):
        shutil.copyfile(stages.segmented / name, built / "data-bin" / name)
    binary.binarize_training(stages.segmented, built / "data-bin", stages.counts["kept"], job)
    sources = _lines(stages.cleaned / f"train.{settings.source_lang}")
    return TrainingText(sources, stages.counts, stages.models.result)


def _lines(path: Path) -> Iterator[str]:
    with open(path, encoding="utf-8", newline="\n") as file:
        yield from (line[:-1] for line in file)


def _run_stages(
    out: Path, corpus: Corpus, sets: Sets, tools: dict[str, str], job: PrepareJob
) -> _Stages:
    """Run the stages. The corpus is read, or downloaded, only if one of them needs it."""
    with contextlib.ExitStack() as unpacked:

        @functools.cache
        def read() -> list[Bitext]:
            bitexts = corpus.read_train(unpacked.enter_context(folder.scratch(out, "unpacked")))
            for bitext in bitexts:
                mismatches.check_training(bitext, sets, job)
            return bitexts

        inputs = [file.checksum for file in (*corpus.train_inputs, *corpus.model_inputs)]
        run_stages = _raw_stages if job.settings.raw else _moses_stages
        return run_stages(out, read, inputs, tools, job)


def _settings_without(job: PrepareJob, left_out: tuple[str, ...]) -> dict[str, Any]:
    return job.settings.model_dump(mode="json", exclude=set(left_out))


def _moses_stages(
    out: Path, read: Read, inputs: list[str], tools: dict[str, str], job: PrepareJob
) -> _Stages:
    settings = job.settings

    def tokenize(target: Path) -> dict[str, Any]:
        splits = [Words(lang, settings, training=True).split for lang in settings.langs]
        result, totals = cleaning.split_and_clean(read(), splits, target, job)
        for lang, counter in totals.items():
            with open(target / f"counts.{lang}", "w", encoding="utf-8") as file:
                file.writelines(f"{word} {count}\n" for word, count in counter.most_common())
        return result

    tokenizers = {name: tools.get(name) for name in ("fairseq-caps", "sacremoses", "rjieba")}
    key: list[Any] = [inputs, _settings_without(job, _SUBWORD_SETTINGS), tokenizers]
    tokenized = folder.stage(out, "tokenized", key, tokenize, job)
    key = [tokenized.content, [getattr(settings, name) for name in _SUBWORD_SETTINGS], tools]
    learn = functools.partial(subword_learning.from_word_counts, tokenized.folder, job)
    models = folder.stage(out, "models", key, learn, job)
    pairs = tokenized.result["kept"]
    segment = functools.partial(subwords.segment, tokenized.folder, models.folder, pairs, job)
    segmented = folder.stage(out, "segmented", [key, models.content], segment, job)
    counts = {**tokenized.result, "subwords": segmented.result}
    return _Stages(tokenized.folder, segmented.folder, models, counts)


def _raw_stages(
    out: Path, read: Read, inputs: list[str], tools: dict[str, str], job: PrepareJob
) -> _Stages:
    """Learn the models before cleaning, since lengths are counted in their pieces."""
    settings = job.settings

    def learn(target: Path) -> dict[str, Any]:
        bitexts = read()  # its warnings go with this stage, whichever the model
        if not job.subword_models:
            return subword_learning.from_raw_text(bitexts, job, target)
        (name,) = subwords.models(settings)
        return {name: len(Pieces(shutil.copyfile(job.subword_models[0], target / name)))}

    def segment(target: Path) -> dict[str, Any]:
        paths = (models.folder / subwords.model_name(settings, lang) for lang in settings.langs)
        sides = [Pieces(path, lowercase=settings.lowercase) for path in paths]
        splits = [pieces.split for pieces in sides]
        result, totals = cleaning.split_and_clean(read(), splits, target, job)
        # Other text may be split into pieces that the training text never was.
        for counter, pieces in zip(totals.values(), sides, strict=True):
            counter.update(dict.fromkeys(pieces.symbols, 0))
        return {**result, "subwords": subwords.write_dictionaries(totals, settings, target)}

    key: list[Any] = [inputs, _settings_without(job, _CLEANING_SETTINGS), tools]
    models = folder.stage(out, "models", key, learn, job)
    key = [inputs, _settings_without(job, ()), tools, models.content]
    segmented = folder.stage(out, "segmented", key, segment, job)
    return _Stages(segmented.folder, segmented.folder, models, segmented.result)

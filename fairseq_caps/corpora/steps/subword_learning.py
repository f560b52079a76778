"""Subword models, learned by subword-nmt's BPE or by sentencepiece."""

import fileinput
import gc
import heapq
import io
import itertools
import random
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from fairseq_caps.corpora import workers
from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.reading.corpus import Bitext
from fairseq_caps.corpora.steps.merges import merges
from fairseq_caps.corpora.steps.subwords import merges_in, models
from fairseq_caps.errors import OptionError, UsageError
from fairseq_caps.text.languages import is_chinese

# The bounds of the sample that sentencepiece learns one model from, and so of its memory.
MAX_CHARACTERS = 40_000_000
MAX_LINES = 1_000_000  # a short line takes more memory than its characters
_LINE_LENGTH = 1_000  # characters

Learn = Callable[[Path, tuple[str, ...]], int]  # writes a model for these languages; gives its size


def from_word_counts(tokenized: Path, job: PrepareJob, folder: Path) -> dict[str, int]:
    """Learn the subword models from tokenised text. Return the merges or pieces of each."""
    size = job.settings.vocab_size

    def learn(model: Path, langs: tuple[str, ...]) -> int:
        paths = [tokenized / f"counts.{lang}" for lang in langs]
        with fileinput.FileInput(paths, encoding="utf-8") as counts:
            if job.settings.has_merges:
                return _learn_merges(counts, model, size)
            return _learn_pieces(
                (line.rstrip("\n").replace(" ", "\t") for line in counts),
                model,
                size,
                input_format="tsv",
                model_type="bpe",  # its unigram trainer takes 5 GB at a million pairs
                character_coverage=0.9995 if any(map(is_chinese, langs)) else 1.0,
            )

    return _learn_each(learn, job, folder)


def from_raw_text(bitexts: list[Bitext], job: PrepareJob, folder: Path) -> dict[str, int]:
    """Learn sentencepiece models that change no text. Return the pieces of each."""

    def learn(model: Path, langs: tuple[str, ...]) -> int:
        if not (lines := sample(bitexts, langs, job)):
            names = ", ".join(bitext.name for bitext in bitexts)
            raise UsageError(f"{names}: the {' and '.join(langs)} lines are all empty")
        return _learn_pieces(
            (lines.pop() for _ in range(len(lines))),  # sentencepiece keeps its own copy
            model,
            job.settings.vocab_size,
            model_type=job.settings.subword,
            byte_fallback=True,
            character_coverage=0.9995,
            remove_extra_whitespaces=False,
        )

    return _learn_each(learn, job, folder)


def sample(bitexts: list[Bitext], langs: Collection[str], job: PrepareJob) -> list[str]:
    """Draw a seeded, shuffled sample of these languages' lines. Each has the same chance."""
    settings, rng = job.settings, random.Random(0)
    sides = [side for side, lang in enumerate(settings.langs) if lang in langs]
    kept: list[tuple[float, str]] = []  # a heap; the lines with the lowest draws give way
    size, floor = 0, 0.0
    for line in (pair[side] for bitext in bitexts for pair in bitext.pairs() for side in sides):
        # Plain spaces alone, since a piece with other white space could not be used.
        if (draw := rng.random()) > floor and (text := " ".join(line[:_LINE_LENGTH].split())):
            heapq.heappush(kept, (draw, text))
            size += len(text)
            while size > MAX_CHARACTERS or len(kept) > MAX_LINES:
                floor, text = heapq.heappop(kept)
                size -= len(text)
    return [text.lower() if settings.lowercase else text for _, text in sorted(kept)]


def _learn_each(learn: Learn, job: PrepareJob, folder: Path) -> dict[str, int]:
    settings, wanted = job.settings, models(job.settings)
    bpe = settings.has_merges

    def work(name: str) -> int:
        return learn(folder / name, wanted[name])

    with job.task("learning subwords", settings.vocab_size * len(wanted) if bpe else None) as show:

        def tick() -> None:
            if bpe:
                show(sum(merges_in(folder / name) for name in wanted))
            else:
                show(detail="sentencepiece is at work")

        sizes = list(workers.mapped_in_own_processes(work, list(wanted), job.cores, tick))
    for langs, size in zip(wanted.values(), sizes, strict=True):
        if size < settings.vocab_size:
            job.warn(
                f"--vocab-size {settings.vocab_size} is more than the {' and '.join(langs)} text "
                f"can give; it was cut to {size} {'merges' if bpe else 'pieces'}"
            )
    return dict(zip(wanted, sizes, strict=True))


def _learn_merges(counts: Iterator[str], model: Path, size: int) -> int:
    """Write BPE codes. Call it in a process of its own, for it stops the garbage collector."""
    gc.disable()  # subword-nmt makes millions of objects, and no cycles
    # A line at a time, since the progress bar counts them.
    with open(model, "w", buffering=1, encoding="utf-8") as codes:
        codes.write("#version: 0.2\n")
        for first, second in itertools.islice(merges(counts), size):
            codes.write(f"{first} {second}\n")
    return merges_in(model)


def _learn_pieces(entries: Iterator[str], model: Path, size: int, **options: Any) -> int:
    import sentencepiece

    written = io.BytesIO()  # a model that sentencepiece writes itself holds its own path
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=entries,
            model_writer=written,
            vocab_size=min(size, 10_000_000),
            hard_vocab_limit=False,
            normalization_rule_name="identity",
            num_threads=1,  # so that the model cannot depend on --workers
            minloglevel=2,
            **options,
        )
    except (RuntimeError, ValueError) as error:
        raise _explain_sentencepiece(error, size, "byte_fallback" in options) from None
    model.write_bytes(written.getvalue())
    return len(sentencepiece.SentencePieceProcessor(model_proto=written.getvalue()))


def _explain_sentencepiece(error: Exception, size: int, with_bytes: bool) -> UsageError:
    """Reword sentencepiece's error, whose text is the only place that gives the least size."""
    if least := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
        needed = "the corpus's characters" + (" and the 256 bytes" if with_bytes else "")
        return OptionError("--vocab-size", size, f"too small; {needed} alone take {least[1]}")
    cause = " ".join(str(error).split())
    return UsageError(f"sentencepiece could not learn {size} pieces: {cause}")

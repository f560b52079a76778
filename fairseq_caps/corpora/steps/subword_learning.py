"""Subword models, learned by subword-nmt's BPE or by sentencepiece."""

import fileinput
import gc
import io
import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from fairseq_caps.corpora import workers
from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.reading.corpus import Bitext
from fairseq_caps.corpora.steps import sampling
from fairseq_caps.corpora.steps.merges import merges
from fairseq_caps.corpora.steps.subwords import merges_in, models
from fairseq_caps.errors import OptionError, UsageError
from fairseq_caps.text.languages import is_chinese

Learn = Callable[[Path, tuple[str, ...]], int]  # writes a model for these languages; gives its size


def from_word_counts(tokenized: Path, job: PrepareJob, folder: Path) -> dict[str, int]:
    """Write the subword models. Returns the merges or pieces of each."""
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
    """Like `from_word_counts`, with models that change no text."""

    def learn(model: Path, langs: tuple[str, ...]) -> int:
        if not (lines := sampling.sample(bitexts, langs, job)):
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
    """It stops the garbage collector, so it wants a process of its own."""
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
    """sentencepiece gives the least size that would do only in the words of its error."""
    if least := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
        needed = "the corpus's characters" + " and the 256 bytes" * with_bytes
        return OptionError("--vocab-size", size, f"too small; {needed} alone take {least[1]}")
    cause = " ".join(str(error).split())
    return UsageError(f"sentencepiece could not learn {size} pieces: {cause}")

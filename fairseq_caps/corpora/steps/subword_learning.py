"""Subword models, learned from word counts by subword-nmt's BPE or by sentencepiece."""

import fileinput
import functools
import gc
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from fairseq_caps.corpora import workers
from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.settings import Settings, is_chinese
from fairseq_caps.corpora.steps.merges import merges
from fairseq_caps.corpora.steps.subwords import merges_in, models
from fairseq_caps.errors import OptionError, UsageError


def learn_models(tokenized: Path, job: PrepareJob, folder: Path) -> dict[str, int]:
    """Write the subword models. Returns the merges or pieces of each."""
    settings, wanted = job.settings, models(job.settings)
    learn = functools.partial(_learn, tokenized, folder, settings)
    bpe = settings.subword == "bpe"
    with job.task("learning subwords", settings.vocab_size * len(wanted) if bpe else None) as show:

        def tick() -> None:
            if bpe:
                show(sum(merges_in(folder / name) for name in wanted))
            else:
                show(detail="sentencepiece is at work")

        sizes = list(workers.mapped_in_own_processes(learn, list(wanted), job.cores, tick))
    for langs, size in zip(wanted.values(), sizes, strict=True):
        if size < settings.vocab_size:
            job.warn(
                f"--vocab-size {settings.vocab_size} is more than the {' and '.join(langs)} text "
                f"can give; it was cut to {size} {'merges' if bpe else 'pieces'}"
            )
    return dict(zip(wanted, sizes, strict=True))


def _learn(tokenized: Path, folder: Path, settings: Settings, name: str) -> int:
    """It stops the garbage collector, so it wants a process of its own."""
    gc.disable()  # subword-nmt makes millions of objects, and no cycles
    model, langs = folder / name, models(settings)[name]
    paths = [tokenized / f"counts.{lang}" for lang in langs]
    with fileinput.FileInput(paths, encoding="utf-8") as counts:
        if settings.subword == "sentencepiece":
            entries = (line.rstrip("\n").replace(" ", "\t") for line in counts)
            return _learn_pieces(entries, model, settings.vocab_size, any(map(is_chinese, langs)))
        # A line at a time, since the progress bar counts them.
        with open(model, "w", buffering=1, encoding="utf-8") as codes:
            codes.write("#version: 0.2\n")
            for first, second in itertools.islice(merges(counts), settings.vocab_size):
                codes.write(f"{first} {second}\n")
    return merges_in(model)


def _learn_pieces(entries: Iterator[str], model: Path, size: int, chinese: bool) -> int:
    import sentencepiece

    written = io.BytesIO()  # a model that sentencepiece writes itself holds its own path
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=entries,
            input_format="tsv",
            model_type="bpe",  # its unigram trainer takes 5 GB at a million pairs
            model_writer=written,
            vocab_size=min(size, 10_000_000),
            hard_vocab_limit=False,
            character_coverage=0.9995 if chinese else 1.0,
            normalization_rule_name="identity",
            num_threads=1,
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        raise _explain_sentencepiece(error, size) from None
    model.write_bytes(written.getvalue())
    return len(sentencepiece.SentencePieceProcessor(model_proto=written.getvalue()))


def _explain_sentencepiece(error: Exception, size: int) -> UsageError:
    """sentencepiece gives the least size that would do only in the words of its error."""
    if least := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
        reason = f"too small; the corpus's characters alone take {least[1]}"
        return OptionError("--vocab-size", size, reason)
    cause = " ".join(str(error).split())
    return UsageError(f"sentencepiece could not learn {size} pieces: {cause}")

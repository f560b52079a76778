"""The training pairs as words or pieces, without those that are empty, too long or lopsided."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from fairseq_caps.corpora import workers
from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.reading.corpus import Bitext
from fairseq_caps.corpora.settings import Settings
from fairseq_caps.corpora.steps.blocks import BLOCK_BYTES, CountedBlock, counted_block
from fairseq_caps.errors import UsageError
from fairseq_caps.text import scripts

Split = Callable[[str], list[str]]

CHUNK_PAIRS = 2_000
# Learning BPE goes over a word again at each merge within it.
MAX_WORD_CHARACTERS = 1_000
REASONS = ("empty", "too_long", "long_word", "length_ratio")


def _reason_to_drop(source: list[str], target: list[str], settings: Settings) -> str | None:
    shorter, longer = sorted((len(source), len(target)))
    if not shorter:
        return "empty"
    if longer > settings.max_words:
        return "too_long"
    if max(map(len, source + target)) > MAX_WORD_CHARACTERS:
        return "long_word"
    if settings.preprocessing_version > 1 and not settings.counts_pieces:
        # A token may be a whole unspaced phrase.
        shorter, longer = sorted(map(scripts.words_in, (source, target)))
    if settings.max_ratio and longer > settings.max_ratio * shorter:
        return "length_ratio"
    return None


def _chunks(pairs: Iterable[tuple[str, str]]) -> Iterator[list[tuple[str, str]]]:
    chunk, size = [], 0
    for pair in pairs:
        chunk.append(pair)
        size += len(pair[0]) + len(pair[1])
        if len(chunk) == CHUNK_PAIRS or size > BLOCK_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _clean_chunk(
    sides: Sequence[Split], settings: Settings, chunk: list[tuple[str, str]]
) -> tuple[list[CountedBlock], Counter[str]]:
    """Return each side of the pairs that are kept, and count the pairs kept and dropped."""
    kept = []
    outcomes: Counter[str] = Counter()
    for source, target in chunk:
        # Some of Moses' rules take quadratic time, so a hopeless line is not tokenised.
        if max(len(source), len(target)) > max(10_000, 100 * settings.max_words):
            outcomes["too_long"] += 1
            continue
        pair = sides[0](source), sides[1](target)
        reason = _reason_to_drop(*pair, settings)
        outcomes[reason or "kept"] += 1
        if not reason:
            kept.append(pair)
    return [counted_block(" ".join(pair[side]) for pair in kept) for side in (0, 1)], outcomes


def split_and_clean(
    bitexts: list[Bitext], sides: Sequence[Split], folder: Path, job: PrepareJob
) -> tuple[dict[str, Any], dict[str, Counter[str]]]:
    """Write train.LANG from the pairs that pass. Return the counts of pairs, and of symbols."""
    settings = job.settings
    for split in sides:
        split("\xe9")  # loads the tokeniser before the fork, so that the workers share it
    work = functools.partial(_clean_chunk, sides, settings)
    chunks = _chunks(pair for bitext in bitexts for pair in bitext.pairs())
    total = sum(bitext.count for bitext in bitexts)
    totals: list[Counter[str]] = [Counter(), Counter()]
    outcomes: Counter[str] = Counter()
    with (
        job.task(f"{'splitting' if settings.raw else 'tokenising'} and cleaning", total) as show,
        open(folder / f"train.{settings.source_lang}", "wb") as source,
        open(folder / f"train.{settings.target_lang}", "wb") as target,
    ):
        for kept, chunk_outcomes in workers.mapped(work, chunks, job.cores):
            for output, counter, (text, counts) in zip((source, target), totals, kept, strict=True):
                output.write(text)
                counter.update(counts)
            outcomes.update(chunk_outcomes)
            show(outcomes.total())
    names = ", ".join(bitext.name for bitext in bitexts)
    if outcomes.total() != total:
        raise UsageError(f"{names}: the training files changed while they were being read")
    dropped = {reason: outcomes[reason] for reason in REASONS}
    why = describe_dropped(dropped, settings)
    if not outcomes["kept"]:
        raise UsageError(f"{names}: no pair is left after cleaning ({why})")
    if outcomes["kept"] < 0.9 * total:
        job.warn(
            f"cleaning dropped {1 - outcomes['kept'] / total:.0%} of the training pairs "
            f"({why}); see --max-words and --max-ratio"
        )
    if metadata := sum(bitext.metadata for bitext in bitexts):
        dropped["metadata"] = metadata
    result = {"read": total + metadata, "kept": outcomes["kept"], "dropped": dropped}
    return result, dict(zip(settings.langs, totals, strict=True))


def describe_dropped(dropped: dict[str, int], settings: Settings) -> str:
    phrases = {
        "empty": "with an empty side",
        "too_long": f"over {settings.max_words} {'pieces' if settings.counts_pieces else 'words'}",
        "long_word": f"with a word over {MAX_WORD_CHARACTERS:,} characters",
        "length_ratio": f"with a length ratio over {settings.max_ratio:g}",
        "metadata": "of talks' metadata",
    }
    return ", ".join(f"{count:,} {phrases[reason]}" for reason, count in dropped.items() if count)

"""The steps from raw pairs to fairseq's files. Each streams, a chunk to a worker."""

import collections
import contextlib
import functools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from fairseq_caps.corpora import binary, forms, subwords, workers
from fairseq_caps.corpora.options import Settings
from fairseq_caps.corpora.progress import Reporter
from fairseq_caps.corpora.sources import Bitext
from fairseq_caps.corpora.words import Words
from fairseq_caps.errors import UsageError

Counts = collections.Counter[str]

CHUNK_PAIRS = 2_000
CHUNK_BYTES = 1 << 20
# Learning BPE goes over a word again at each merge within it.
MAX_WORD_CHARACTERS = 1_000
REASONS = ("empty", "too_long", "long_word", "length_ratio")


def _reason(source: list[str], target: list[str], settings: Settings) -> str | None:
    shorter, longer = sorted((len(source), len(target)))
    if not shorter:
        return "empty"
    if longer > settings.max_words:
        return "too_long"
    if max(map(len, source + target)) > MAX_WORD_CHARACTERS:
        return "long_word"
    if settings.max_ratio and longer > settings.max_ratio * shorter:
        return "length_ratio"
    return None


def _chunks(pairs: Iterable[tuple[str, str]]) -> Iterator[list[tuple[str, str]]]:
    chunk, size = [], 0
    for pair in pairs:
        chunk.append(pair)
        size += len(pair[0]) + len(pair[1])
        if len(chunk) == CHUNK_PAIRS or size > CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def blocks(path: Path) -> Iterator[bytes]:
    """Whole lines of a file that we wrote: UTF-8, with no white space but spaces and line feeds."""
    with open(path, "rb") as file:
        while block := file.read(CHUNK_BYTES) + file.readline():
            yield block


def _lines(block: bytes) -> list[str]:
    return block.decode().split("\n")[:-1]


def _text(lines: Iterable[str]) -> bytes:
    return "".join([f"{line}\n" for line in lines]).encode()


def tokenize(
    bitexts: list[Bitext], folder: Path, settings: Settings, cores: int, reporter: Reporter
) -> dict[str, Any]:
    """Write train.LANG and counts.LANG from the pairs that pass cleaning."""
    source_words, target_words = (Words(lang, settings, training=True) for lang in settings.langs)
    for bitext in bitexts:
        forms.check_training(bitext, settings, reporter)
    source_words.split("a"), target_words.split("a")  # loaded here, the workers share the rules

    def work(chunk: list[tuple[str, str]]) -> tuple[list[bytes], list[Counts], Counts]:
        kept: tuple[list[str], list[str]] = [], []
        counts: list[Counts] = [collections.Counter(), collections.Counter()]
        fates: Counts = collections.Counter()
        for source, target in chunk:
            # Some of Moses' rules take quadratic time, so a hopeless line is not tokenised.
            if max(len(source), len(target)) > max(10_000, 100 * settings.max_words):
                fates["too_long"] += 1
                continue
            pair = source_words.split(source), target_words.split(target)
            reason = _reason(*pair, settings)
            fates[reason or "kept"] += 1
            if not reason:
                for lines, counter, words in zip(kept, counts, pair, strict=True):
                    lines.append(" ".join(words))
                    counter.update(words)
        return [_text(lines) for lines in kept], counts, fates

    total = sum(bitext.count for bitext in bitexts)
    totals: list[Counts] = [collections.Counter(), collections.Counter()]
    fates: Counts = collections.Counter()
    chunks = _chunks(pair for bitext in bitexts for pair in bitext.pairs())
    with contextlib.ExitStack() as stack:
        update = stack.enter_context(reporter.bar("tokenising and cleaning", total))
        outputs = [stack.enter_context(open(folder / f"train.{x}", "wb")) for x in settings.langs]
        for texts, counts, some in stack.enter_context(workers.mapped(work, chunks, cores)):
            for output, text, counter, more in zip(outputs, texts, totals, counts, strict=True):
                output.write(text)
                counter.update(more)
            fates.update(some)
            update(fates.total())
    names = ", ".join(bitext.name for bitext in bitexts)
    if fates.total() != total:
        raise UsageError(f"{names}: the training files changed while they were being read")
    dropped = {reason: fates[reason] for reason in REASONS}
    if not fates["kept"]:
        raise UsageError(f"{names}: no pair is left after cleaning ({describe(dropped, settings)})")
    if fates["kept"] < 0.9 * total:
        reporter.warn(
            f"cleaning dropped {1 - fates['kept'] / total:.0%} of the training pairs "
            f"({describe(dropped, settings)}); see --max-words and --max-ratio"
        )
    for lang, counter in zip(settings.langs, totals, strict=True):
        with open(folder / f"counts.{lang}", "w", encoding="utf-8") as file:
            file.writelines(f"{word} {count}\n" for word, count in counter.most_common())
    return {"read": total, "kept": fates["kept"], "dropped": dropped}


def describe(dropped: dict[str, int], settings: Settings) -> str:
    phrases = {
        "empty": "with an empty side",
        "too_long": f"over {settings.max_words} words",
        "long_word": f"with a word over {MAX_WORD_CHARACTERS:,} characters",
        "length_ratio": f"with a length ratio over {settings.max_ratio:g}",
    }
    return ", ".join(f"{count:,} {phrases[reason]}" for reason, count in dropped.items() if count)


def learn(
    tokenized: Path, folder: Path, settings: Settings, cores: int, reporter: Reporter
) -> dict[str, Any]:
    """Write the subword models. Returns the size of each."""
    models = subwords.models(settings)
    jobs = [
        functools.partial(
            subwords.learn, settings, [tokenized / f"counts.{x}" for x in langs], folder / name
        )
        for name, langs in models.items()
    ]
    bpe = settings.subword == "bpe"
    total = settings.vocab_size * len(jobs) if bpe else None
    sizes = []
    with reporter.bar("learning subwords", total) as update:

        def tick() -> None:
            update(sum(subwords.merges_in(folder / name) for name in models) if bpe else 0)

        for start in range(0, len(jobs), cores):
            sizes += workers.apart(jobs[start : start + cores], tick)
    for langs, size in zip(models.values(), sizes, strict=True):
        if size < settings.vocab_size:
            reporter.warn(
                f"--vocab-size {settings.vocab_size} is more than the {' and '.join(langs)} text "
                f"can give; it was cut to {size} {'merges' if bpe else 'pieces'}"
            )
    return dict(zip(models, sizes, strict=True))


def segment(
    tokenized: Path,
    models: Path,
    folder: Path,
    pairs: int,
    settings: Settings,
    cores: int,
    reporter: Reporter,
) -> dict[str, Any]:
    """Write train.LANG in subwords, and dict.LANG.txt. Returns the subwords of each language."""
    totals: dict[str, Counts] = {}
    done = 0
    with reporter.bar("applying subwords", 2 * pairs) as update:
        for lang in settings.langs:
            model = models / subwords.model_name(settings, lang)
            work = functools.partial(_segment_block, subwords.Splitter(settings.subword, model))
            totals[lang] = collections.Counter()
            with (
                open(folder / f"train.{lang}", "wb") as output,
                workers.mapped(work, blocks(tokenized / f"train.{lang}"), cores) as results,
            ):
                for text, counts in results:
                    output.write(text)
                    totals[lang].update(counts)
                    done += text.count(b"\n")
                    update(done)
    both = totals[settings.source_lang] + totals[settings.target_lang]
    for lang, counts in totals.items():
        binary.write_dictionary(folder / f"dict.{lang}.txt", both if settings.joint else counts)
    return {lang: counts.total() for lang, counts in totals.items()}


def _segment_block(splitter: subwords.Splitter, block: bytes) -> tuple[bytes, Counts]:
    text = "".join([f"{splitter(line.split())}\n" for line in _lines(block)])
    return text.encode(), collections.Counter(text.split())


def binarize(
    segmented: Path, data_bin: Path, pairs: int, settings: Settings, cores: int, reporter: Reporter
) -> None:
    done = 0

    def counted(chunks: Iterable[binary.Encoded]) -> Iterator[binary.Encoded]:
        nonlocal done
        for chunk in chunks:
            done += len(chunk[1]) // 4
            update(done)
            yield chunk

    with reporter.bar("binarising", 2 * pairs) as update:
        for lang in settings.langs:
            dictionary = binary.Dictionary(segmented / f"dict.{lang}.txt")
            work = functools.partial(_encode_block, dictionary)
            with workers.mapped(work, blocks(segmented / f"train.{lang}"), cores) as results:
                dictionary.write(prefix(data_bin, "train", lang, settings), counted(results))


def _encode_block(dictionary: binary.Dictionary, block: bytes) -> binary.Encoded:
    return dictionary.encode(_lines(block))


def prefix(data_bin: Path, split: str, lang: str, settings: Settings) -> Path:
    return data_bin / f"{split}.{settings.source_lang}-{settings.target_lang}.{lang}"


def seen_in_training(tokenized: Path, sentences: set[str]) -> set[str]:
    wanted = {sentence.encode() for sentence in sentences if sentence}
    seen: set[bytes] = set()
    for block in blocks(tokenized):
        seen |= wanted.intersection(block.split(b"\n"))
    return {sentence.decode() for sentence in seen}

"""The validation and test sets, written raw and binarised, with no line left out."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fairseq_caps.corpora import ceiling
from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.reading.corpus import Segments
from fairseq_caps.corpora.steps.binary import split_prefix
from fairseq_caps.corpora.steps.codecs import Codec

_FAIRSEQ_POSITIONS = 1024


def write_sets(
    sets: dict[str, Segments],
    codecs: dict[str, Codec],
    training_sources: Iterable[str],
    out: Path,
    job: PrepareJob,
) -> list[dict[str, Any]]:
    """Write each set raw and binarised, and return its entry for the manifest."""
    source_lang, target_lang = langs = job.settings.langs
    as_cleaned = codecs[source_lang].as_cleaned
    sources = {name: list(map(as_cleaned, segments.source)) for name, segments in sets.items()}
    seen = set().union(*sources.values()).intersection(training_sources)
    entries = []
    for index, (name, segments) in enumerate(sets.items()):
        source, *references = _write_raw(name, segments, out, langs)
        splits = ["valid" if index == 0 else name]
        if index == 1:  # fairseq-generate's default
            splits.append("test")
        unknown = {}
        for lang, raw in (source_lang, segments.source), (target_lang, segments.references[0]):
            lines, dictionary = list(map(codecs[lang].encode, raw)), codecs[lang].dictionary
            for split in splits:
                prefix = split_prefix(out / "data-bin", split, lang, langs)
                dictionary.write(prefix, [dictionary.encode(lines)])
            symbols = " ".join(lines).split()
            missed = sum(symbol not in dictionary.ids for symbol in symbols)
            unknown[lang] = round(missed / max(1, len(symbols)), 6)
            _warn_if_too_long(name, lang, lines, job)
        overlap = sum(sentence in seen for sentence in sources[name])
        warn_of_faults(name, segments, overlap, job)
        best = ceiling.measure(
            name, segments.references, codecs[target_lang].round_trip, job.settings
        )
        entries.append(
            {
                "name": name,
                "split": splits[0],
                "source": source,
                "references": references,
                "segments": len(segments.source),
                "unknown_rate": unknown,
                "in_training": overlap,
                **best.stored(),
            }
        )
    return entries


def _write_raw(name: str, segments: Segments, out: Path, langs: tuple[str, str]) -> list[str]:
    texts = {f"raw/{name}.{langs[0]}": segments.source}
    for number, lines in enumerate(segments.references):
        texts[f"raw/{name}.{langs[1]}{number if segments.references[1:] else ''}"] = lines
    for path, lines in texts.items():
        (out / path).write_bytes("".join(f"{line}\n" for line in lines).encode())
    return list(texts)


def _warn_if_too_long(name: str, lang: str, lines: list[str], job: PrepareJob) -> None:
    for number, line in enumerate(lines, 1):
        if (length := len(line.split())) >= _FAIRSEQ_POSITIONS:
            job.warn(
                f"{name}, segment {number:,} ({lang}): {length:,} subwords; "
                "fairseq needs --max-source-positions and --max-target-positions above that, and "
                "without them a run translates it in pieces"
            )
            return


def warn_of_faults(name: str, segments: Segments, overlap: int, job: PrepareJob) -> None:
    """Warn of empty segments, and of the `overlap` sources that are in the training data too."""
    sides = zip(segments.source, map("".join, zip(*segments.references, strict=True)), strict=True)
    if empty := [number for number, pair in enumerate(sides, 1) if not all(map(str.strip, pair))]:
        job.warn(
            f"{name}: {len(empty):,} of {len(segments.source):,} segments have an empty source or "
            f"no reference, first segment {empty[0]:,}; they are kept"
        )
    if overlap:
        job.warn(
            f"{overlap:,} of the {len(segments.source):,} source sentences of {name} also "
            "occur in the training data, which flatters its score"
        )

"""From the user's files to the text of a recipe, by way of held-out sets where some are lacking."""

import dataclasses
import json
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jinja2

from fairseq_caps import files
from fairseq_caps.corpora import holding_out, known, options
from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.reading import mismatches
from fairseq_caps.corpora.reading.corpus import Bitext, Segments
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.starter import sizes
from fairseq_caps.scoring.protocols import Protocol, UnsplitError

_FEW_PAIRS = 4_000  # about what 5,000 leave for training


def write_recipe(split_dir: Path | None = None, **given: Any) -> str:
    """Return a recipe for a corpus. `given` has the options of `prepare custom`."""
    job = _resolve(given)
    lacking = [name for name in holding_out.SHARES if not given.get(name)]
    if split_dir and not lacking:
        raise UsageError("--split-dir has no use, since --valid and --test are both given")
    corpus = known.definitions()["custom"].locate(job)
    sets = {name: corpus.read_set(name) for name in corpus.set_inputs}
    with tempfile.TemporaryDirectory() as unpacked:
        bitexts = corpus.read_train(Path(unpacked))
        for bitext in bitexts:
            mismatches.check_training(bitext, sets, job)
        if lacking:
            folder = split_dir or Path(f"{_default_name(job.train[0], job)}-split")
            job, sets, measures = _hold_out(bitexts, sets, lacking, folder.expanduser(), job)
        else:
            mismatches.check_sets(sets, job)
            measures = sizes.measure(_pairs(bitexts), sum(bitext.count for bitext in bitexts))
    text = _render(job, sets, measures, lacking)
    if measures.pairs < _FEW_PAIRS:
        job.warn(f"{measures.pairs:,} pairs are too few to learn to translate; expect little")
    job.say(
        f"{measures.pairs:,} training pairs, about {_rounded(measures.tokens):,} tokens: size "
        f"{measures.size.name}, with {measures.vocabulary:,} pieces and {measures.updates:,} "
        f"updates of {measures.size.batch:,} tokens"
    )
    return text


def _resolve(given: Mapping[str, Any]) -> PrepareJob:
    """Check the options as `prepare` does, except that there may be no validation set."""
    job = options.resolve("custom", **{**given, "valid": given.get("valid") or "valid"})
    names = list(job.places) if given.get("valid") else job.tests
    return dataclasses.replace(
        job,
        train=tuple(place.absolute() for place in job.train),
        places={name: job.places[name].absolute() for name in names},
    )


def _pairs(bitexts: list[Bitext]) -> Iterator[tuple[str, str]]:
    return (pair for bitext in bitexts for pair in bitext.pairs())


def _hold_out(
    bitexts: list[Bitext],
    sets: dict[str, Segments],
    lacking: list[str],
    folder: Path,
    job: PrepareJob,
) -> tuple[PrepareJob, dict[str, Segments], sizes.Measures]:
    """Split the corpus into `folder`, and return a job for the files there.

    The given sets are copied too, since the user's --encoding and --columns do not fit that job.
    """
    files.refuse_file(folder, "--split-dir")
    with job.task("comparing sentences", sum(bitext.count for bitext in bitexts)) as show:
        split = holding_out.hold_out(lambda: _pairs(bitexts), lacking, sets.values(), show)
    sets = {"valid" if name == job.valid else name: segments for name, segments in sets.items()}
    sets |= split.sets
    sets = {"valid": sets["valid"], **sets}
    source, target = job.settings.langs
    places = {name: folder / name for name in ("train", *sets)}
    tests = [places[name] for name in list(sets)[1:]]
    job = _resolve(
        {"source_lang": source, "target_lang": target, "test": tests}
        | {name: places[name] for name in ("train", "valid")}
    )
    mismatches.check_sets(sets, job)
    training = Bitext("train", split.kept, split.training_pairs)
    mismatches.check_training(training, sets, job)
    measures = sizes.measure(training.pairs(), training.count)
    holding_out.write(folder, training.pairs(), sets, job.settings.langs)
    drawn = ", ".join(f"{len(split.sets[name].source):,} for {name}" for name in lacking)
    job.say(
        f"wrote {folder}, which the recipe reads: {split.kept:,} pairs for training, {drawn}; "
        f"dropped {split.dropped:,} that share a sentence with a held-out pair"
    )
    return job, sets, measures


def _default_name(place: Path, job: PrepareJob) -> str:
    source, target = job.settings.langs
    return _resolve(
        {"source_lang": source, "target_lang": target, "train": place, "valid": place}
    ).valid


def _entry(name: str, job: PrepareJob) -> str:
    """Spell a set as [data] takes it, with its name only if its file does not give that."""
    place = job.places[name]
    if name == _default_name(place, job):
        return str(place)
    if "," in str(place):
        raise UsageError(
            f"{place}: a recipe cannot name a set whose path has a comma; omit {name}="
        )
    return f"{name}={place}"


def _tokenizer(sets: Mapping[str, Segments], job: PrepareJob) -> str | None:
    """Choose characters as BLEU's unit if its default tokeniser cannot find the words."""
    try:
        for segments in sets.values():
            protocol = Protocol(target_lang=job.settings.target_lang)
            protocol.for_references(segments.references[0], None)
    except UnsplitError:
        return "char"
    return None


def _rounded(number: float) -> int:
    return int(float(f"{number:.2g}"))


def _toml(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    if text.encode(errors="ignore").decode() != text:
        raise UsageError(f"{value!a}: a recipe can only hold paths in UTF-8; rename it")
    return text


def _render(
    job: PrepareJob, sets: Mapping[str, Segments], measures: sizes.Measures, held_out: list[str]
) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"toml": _toml, "rounded": _rounded, "commas": "{:,}".format}
    return templates.get_template("recipe.toml.jinja").render(
        settings=job.settings,
        train=list(map(str, job.train)),
        valid=_entry(job.valid, job),
        tests={name: _entry(name, job) for name in job.tests},
        held_out=held_out,
        corpus=measures,
        size=measures.size,
        tokenizer=_tokenizer(sets, job),
    )

"""NIST OpenMT Chinese-English, from the user's own copies of the LDC's files."""

import dataclasses
import os
import re
from pathlib import Path

from fairseq_caps import download
from fairseq_caps.corpora.folder import MARKER
from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.known import OWN_FILES, Definition
from fairseq_caps.corpora.reading import locating, reader
from fairseq_caps.corpora.reading.corpus import Corpus, Segments
from fairseq_caps.errors import UsageError

_DEPTH = 6
_YEAR = re.compile(r"(?<![a-z])(?:(?:open)?mt|nist|eval)[-_]?(?:20)?(0[2-9])(?!\d)", re.I)
_LICENCE = "The LDC licenses these files, so they cannot be downloaded."
_TRAINING = (
    "train.zh and train.en, one sentence a line (by custom 1.25M pairs from LDC2002E18, 2003E07, "
    "2003E14, 2004T07, 2004T08 and 2005T06)"
)


def locate(job: PrepareJob) -> Corpus:
    settings, langs = job.settings, job.settings.langs
    root = download.data_folder(job.data_dir)
    if root and (root / job.corpus).is_dir():
        root = root / job.corpus
    where = f"in {root}" if root else f"in a folder named by --data-dir or {download.DATA_VARIABLE}"

    places = job.train
    if not places:
        if not root or not all(locating.language_file(root / "train", lang) for lang in langs):
            raise UsageError(
                f"expected {_TRAINING} {where}, or --train, with the sets mt02 to mt08 beside "
                f"them. {_LICENCE}"
            )
        places = (root / "train",)
    train = [locating.training_files(place, settings) for place in places]

    candidates = _files_by_set(root) if root else {}
    sets, missing = {}, []
    for name in (job.valid, *job.tests):
        if name in job.places:
            sets[name] = locating.set_files(job.places[name], job)
        elif paths := locating.pick_set_files(name, candidates.get(name, []), job):
            sets[name] = paths
        else:
            missing.append(name)
    if job.valid in missing:
        raise UsageError(f"the validation set is missing: {_expected(job.valid, where)}")
    if len(sets) == 1:
        raise UsageError(f"no test set was found: {_expected(job.tests[0], where)}")
    for name in missing:
        job.warn(f"{name} is missing and is left out: {_expected(name, 'in --data-dir')}")

    def read_set(name: str) -> Segments:
        segments = reader.read_segments(sets[name], job)
        if len(segments.references) != 4:
            job.warn(
                f"{name}: published scores are against 4 references, and this has "
                f"{len(segments.references)}; its BLEU will not be comparable"
            )
        return segments

    return dataclasses.replace(reader.corpus_of_files(train, sets, job), read_set=read_set)


def _expected(name: str, where: str) -> str:
    return (
        f"expected a source and its references {where}, as mteval SGML or XML with {name} in the "
        f"path, or as {name}.zh and {name}.ref0 to {name}.ref3. {_LICENCE}"
    )


def _files_by_set(root: Path) -> dict[str, list[Path]]:
    """Group the files under `root` by the year in their path. The innermost name decides."""
    by_set: dict[str, list[Path]] = {}
    seen = set()
    for folder, folders, names in os.walk(root, followlinks=True):
        real = os.path.realpath(folder)
        if MARKER in names or real in seen:  # our own output, or a link back
            folders.clear()
            continue
        seen.add(real)
        deep = len(Path(folder).relative_to(root).parts) >= _DEPTH
        folders[:] = [] if deep else sorted(name for name in folders if not name.startswith("."))
        for path in (Path(folder, name) for name in sorted(names) if not name.startswith(".")):
            years = map(_YEAR.search, reversed(path.relative_to(root).parts))
            if (year := next(filter(None, years), None)) and path.is_file():
                by_set.setdefault(f"mt{year[1]}", []).append(path)
    return by_set


DEFINITION = Definition(
    name="nist-zh-en",
    about="NIST Chinese-English, from your own copies of the LDC's files",
    locate=locate,
    options={
        **OWN_FILES,
        "data_dir": None,
        "moses": True,
        "vocab": "separate",
        "vocab_size": 32_000,
        "lowercase": True,
        "max_words": 80,
    },
    langs=("zh", "en"),
    sets=("mt02", "mt03", "mt04", "mt05", "mt06", "mt08"),
)

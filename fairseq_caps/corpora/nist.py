"""NIST OpenMT Chinese-English, from the user's own copies of the LDC's files."""

import functools
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from fairseq_caps import download
from fairseq_caps.corpora import custom
from fairseq_caps.corpora.folder import MARKER
from fairseq_caps.corpora.options import Plan
from fairseq_caps.corpora.progress import Reporter
from fairseq_caps.corpora.sources import Corpus, Reader, Segments
from fairseq_caps.errors import UsageError

_DEPTH = 6
_YEAR = re.compile(r"(?<![a-z])(?:(?:open)?mt|nist|eval)[-_]?(?:20)?(0[2-9])(?!\d)", re.I)
_LICENCE = "The LDC licenses these files, so they cannot be downloaded."
_TRAINING = (
    "train.zh and train.en, one sentence a line (by custom 1.25M pairs from LDC2002E18, 2003E07, "
    "2003E14, 2004T07, 2004T08 and 2005T06)"
)


def locate(plan: Plan, reporter: Reporter) -> Corpus:
    settings = plan.settings
    root = download.data_folder(plan.data_dir)
    if root and (root / plan.corpus).is_dir():
        root = root / plan.corpus
    where = f"in {root}" if root else f"in a folder named by --data-dir or {download.DATA_VARIABLE}"

    places = plan.train
    if not places:
        if not root or not all(custom.side(root / "train", lang) for lang in settings.langs):
            raise UsageError(
                f"expected {_TRAINING} {where}, or --train, with the sets mt02 to mt08 beside "
                f"them. {_LICENCE}"
            )
        places = (root / "train",)
    train = [custom.training_files(place, settings) for place in places]

    candidates: dict[str, list[Path]] = {}
    for path in _walk(root) if root else ():
        # The innermost name that gives a year decides.
        parts = reversed(path.relative_to(root or "").parts)
        if year := next(filter(None, map(_YEAR.search, parts)), None):
            candidates.setdefault(f"mt{year[1]}", []).append(path)
    sets, missing = {}, []
    for name in (plan.valid, *plan.tests):
        if name in plan.places:
            sets[name] = custom.set_files(plan.places[name], settings, reporter)
        elif found := custom.gather(name, candidates.get(name, []), settings, reporter):
            sets[name] = found
        else:
            missing.append(name)
    if plan.valid in missing:
        raise UsageError(f"the validation set is missing: {_expected(plan.valid, where)}")
    if len(sets) == 1:
        raise UsageError(f"no test set was found: {_expected(plan.tests[0], where)}")
    for name in missing:
        reporter.warn(f"{name} is missing and is left out: {_expected(name, where)}")

    corpus = custom.from_files(train, sets, Reader(settings, reporter))
    for name, read in corpus.sets.items():
        corpus.sets[name] = functools.partial(_four_references, name, read, reporter)
    return corpus


def _expected(name: str, where: str) -> str:
    return (
        f"expected a source and its references {where}, as mteval SGML or XML with {name} in the "
        f"path, or as {name}.zh and {name}.ref0 to {name}.ref3. {_LICENCE}"
    )


def _walk(root: Path) -> Iterator[Path]:
    seen = set()
    for folder, folders, names in os.walk(root, followlinks=True):
        real = os.path.realpath(folder)
        if MARKER in names or real in seen:  # our own output, or a link back
            folders.clear()
            continue
        seen.add(real)
        deep = len(Path(folder).relative_to(root).parts) >= _DEPTH
        folders[:] = [] if deep else sorted(name for name in folders if not name.startswith("."))
        paths = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
        yield from filter(Path.is_file, paths)


def _four_references(name: str, read: Callable[[], Segments], reporter: Reporter) -> Segments:
    segments = read()
    if len(segments.references) != 4:
        reporter.warn(
            f"{name}: published scores are against 4 references, and this has "
            f"{len(segments.references)}; its BLEU will not be comparable"
        )
    return segments

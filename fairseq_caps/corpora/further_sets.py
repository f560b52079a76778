"""Test sets that come after the data was prepared, read and checked as `prepare` would."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from fairseq_caps.corpora import options
from fairseq_caps.corpora.prepared import Prepared, settings_of, training_lines
from fairseq_caps.corpora.reading import locating, mismatches, reader
from fairseq_caps.corpora.reading.corpus import Segments
from fairseq_caps.corpora.steps import eval_sets
from fairseq_caps.errors import OptionError
from fairseq_caps.text.lines import read_lines


def read(
    data: Prepared, places: Sequence[str], **reading: Any
) -> tuple[dict[str, Segments], list[str]]:
    """Return the sets by name, and the warnings. `reading` may hold `columns` and `encoding`."""
    langs = {"source_lang": data.source_lang, "target_lang": data.target_lang}
    # `resolve` wants a whole corpus; only its test sets are read.
    job = options.resolve(
        "custom", **langs, train=".", valid=f"{data.valid.name}=.", test=[*places], **reading
    )
    overrides = {key: getattr(job.settings, key) for key in ("columns", "encoding")}
    job = dataclasses.replace(job, settings=settings_of(data).model_copy(update=overrides))
    for name in job.tests:
        if name.lower() in (test.name.lower() for test in data.tests):
            place = job.places[name]
            raise OptionError(
                "--test", place, f"the run has a {name} already; rename this one, as NEW={place}"
            )
    sets = {
        name: reader.read_segments(locating.set_files(job.places[name], job), job)
        for name in job.tests
    }
    valid = Segments(read_lines(data.valid.source), [read_lines(data.valid.references[0])])
    mismatches.check_sets({data.valid.name: valid, **sets}, job)
    sources = {name: list(map(data.encode, sets[name].source)) for name in sets}
    seen = set().union(*sources.values()).intersection(training_lines(data, 0) or ())
    for name, segments in sets.items():
        eval_sets.warn_of_faults(name, segments, sum(line in seen for line in sources[name]), job)
    return sets, job.warnings

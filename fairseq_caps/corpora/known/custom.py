"""The user's own parallel text."""

from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.known import OWN_FILES, Definition
from fairseq_caps.corpora.reading import locating, reader
from fairseq_caps.corpora.reading.corpus import Corpus


def locate(job: PrepareJob) -> Corpus:
    train = [locating.training_files(place, job.settings) for place in job.train]
    sets = {name: locating.set_files(place, job) for name, place in job.places.items()}
    return reader.corpus_of_files(train, sets, job)


DEFINITION = Definition(
    name="custom",
    about="your own parallel text",
    locate=locate,
    options={"source_lang": None, "target_lang": None, **OWN_FILES, "data_bin": None},
    required=("source_lang", "target_lang", "train", "valid"),
)

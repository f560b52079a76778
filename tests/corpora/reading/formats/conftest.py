import pytest

from fairseq_caps.corpora import known
from fairseq_caps.corpora.options import resolve


class Reading:
    """One file, read as training text or as a set. `warnings` are those of the last reading."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, name, content):
        (path := self.folder / name).write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return path

    def _corpus(self, path, langs=("en", "de"), **options):
        given = dict(zip(("source_lang", "target_lang"), langs, strict=True))
        job = resolve("custom", train=path, valid=f"dev={path}", **given, **options)
        self.warnings = job.warnings
        return known.definitions()["custom"].locate(job)

    def training(self, path, **options):
        (bitext,) = self._corpus(path, **options).read_train(self.folder)
        pairs = list(bitext.pairs())
        assert len(pairs) == bitext.count
        return pairs

    def set(self, path, **options):
        found = self._corpus(path, **options).read_set("dev")
        return list(zip(found.source, *found.references, strict=True))

    def __call__(self, path, **options):
        """Return the set, whose sources and first references must be the training pairs too."""
        rows = self.set(path, **options)
        assert self.training(path, **options) == [row[:2] for row in rows]
        return rows


@pytest.fixture
def read(tmp_path):
    return Reading(tmp_path)

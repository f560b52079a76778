"""WMT14 English-German (Bojar et al. 2014): the corpora of 2014, and the full newstest2014."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from fairseq_caps import download
from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.known import Definition
from fairseq_caps.corpora.reading.corpus import Bitext, Corpus, Input, Segments
from fairseq_caps.corpora.reading.reader import read_bitext, read_segments
from fairseq_caps.errors import UsageError

HOSTS = ("https://statmt.org/", "http://www.statmt.org/")
TRAINING_PAIRS = 4_520_620  # lines; the 4,508,785 often quoted leaves out pairs with an empty side
FILTERED_SEGMENTS = 2_737


@dataclass(frozen=True)
class Archive:
    path: str  # on the hosts
    checksum: str
    members: tuple[str, str]  # English, German
    segments: int | None = None

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


TRAINING = (
    Archive(
        "wmt13/training-parallel-europarl-v7.tgz",
        "sha256:0224c7c710c8a063dfd893b0cc0830202d61f4c75c17eb8e31836103d27d96e7",
        ("training/europarl-v7.de-en.en", "training/europarl-v7.de-en.de"),
    ),
    Archive(
        "wmt13/training-parallel-commoncrawl.tgz",
        "sha256:c7a74e2ea01ac6c920123108627e35278d4ccb5701e15428ffa34de86fa3a9e5",
        ("commoncrawl.de-en.en", "commoncrawl.de-en.de"),
    ),
    Archive(
        "wmt14/training-parallel-nc-v9.tgz",
        "sha256:cb8953f292298e6877ae433c98912b927cb0766b303f4540512ddd286c748485",
        ("training/news-commentary-v9.de-en.en", "training/news-commentary-v9.de-en.de"),
    ),
)
SETS = {
    "newstest2013": Archive(
        "wmt13/test.tgz",
        "md5:48eca5d02f637af44e85186847141f67",
        ("test/newstest2013-src.en.sgm", "test/newstest2013-src.de.sgm"),
        3_000,
    ),
    "newstest2014": Archive(
        "wmt14/test-full.tgz",
        "md5:a8cd784e006feb32ac6f3d9ec7eb389a",
        ("test-full/newstest2014-deen-src.en.sgm", "test-full/newstest2014-deen-ref.de.sgm"),
        3_003,
    ),
}


class _ArchiveFiles:
    """An archive's two files, wherever they are to come from."""

    def __init__(self, archive: Archive, job: PrepareJob, plain: str = "") -> None:
        self.archive, self._job = archive, job
        self._packed = self._find(archive.name)
        self._unpacked = [] if self._packed else self._find_unpacked(plain)
        if self._packed:
            self.inputs = [Input.of(self._packed, archive.checksum.partition(":")[0])]
        elif self._unpacked:
            self.inputs = [Input.of(path) for path in self._unpacked]
        else:
            self.inputs = [Input(HOSTS[0] + archive.path, archive.checksum)]
        self.is_absent = not self._packed and not self._unpacked
        self.published = self.inputs[0].checksum == archive.checksum

    def _find(self, *names: str) -> Path | None:
        return download.find(names, self._job.corpus, data_dir=self._job.data_dir)

    def _find_unpacked(self, plain: str) -> list[Path]:
        members = self.archive.members
        layouts = [members, tuple(member.rpartition("/")[2] for member in members)]
        for names in layouts + ([(f"{plain}.en", f"{plain}.de")] if plain else []):
            if all(paths := [self._find(name, f"{name}.gz") for name in names]):
                return [path for path in paths if path]
        return []

    def fetch(self, wanted: list[str]) -> None:
        if self.is_absent:
            archive, job = self.archive, self._job
            algorithm, digest = archive.checksum.split(":")
            urls = tuple(host + archive.path for host in HOSTS)
            remote = download.Remote(archive.name, urls, **{algorithm: digest})
            self._packed = download.fetch(remote, job.corpus, data_dir=job.data_dir, wanted=wanted)

    def paths(self, scratch: Path) -> list[Path]:
        if not self._packed:
            return self._unpacked
        self._job.say(f"unpacking {self._packed.name}")
        targets = {name: scratch / name.rpartition("/")[2] for name in self.archive.members}
        download.extract(self._packed, targets)
        if not self.published:
            self._job.warn(
                f"{self._packed.name} unpacks, but its checksum is not the published archive's"
            )
        return list(targets.values())


def locate(job: PrepareJob) -> Corpus:
    parts = [_ArchiveFiles(archive, job) for archive in TRAINING]
    sets = {name: _ArchiveFiles(archive, job, plain=name) for name, archive in SETS.items()}
    wanted = [part.archive.name for part in (*parts, *sets.values()) if part.is_absent]

    def read_train(scratch: Path) -> list[Bitext]:
        for part in parts:
            part.fetch(wanted)
        bitexts = [read_bitext(part.paths(scratch), job) for part in parts]
        count = sum(bitext.count for bitext in bitexts)
        if count != TRAINING_PAIRS and not all(part.published for part in parts):
            job.warn(f"the training files hold {count:,} pairs; WMT14's hold {TRAINING_PAIRS:,}")
        return bitexts

    def read_set(name: str) -> Segments:
        part = sets[name]
        part.fetch(wanted)
        with tempfile.TemporaryDirectory() as scratch:
            segments = read_segments(part.paths(Path(scratch)), job)
        count, origin = len(segments.source), part.inputs[0].origin
        if count == FILTERED_SEGMENTS:
            raise UsageError(
                f"{origin} has {count:,} segments, as the filtered newstest2014 does; "
                "papers report on the 3,003 of test-full.tgz"
            )
        if count != SETS[name].segments:
            usual = SETS[name].segments
            job.warn(f"{Path(origin).name} has {count:,} segments; {name} has {usual:,}")
        return segments

    return Corpus(
        train_inputs=[file for part in parts for file in part.inputs],
        set_inputs={name: part.inputs for name, part in sets.items()},
        read_train=read_train,
        read_set=read_set,
    )


DEFINITION = Definition(
    name="wmt14-en-de",
    about="WMT14 English-German: 4.5M pairs, a download of 1.7 GB",
    locate=locate,
    options={"data_dir": None, "moses": True, "vocab_size": 32_000, "max_words": 80},
    langs=("en", "de"),
    sets=tuple(SETS),
)

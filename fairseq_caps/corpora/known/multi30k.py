"""Multi30k English-German, task 1 (Elliott et al. 2016, 2017), downloaded or local."""

from pathlib import Path

from fairseq_caps import download
from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.known import Definition
from fairseq_caps.corpora.reading.corpus import Corpus, Input
from fairseq_caps.corpora.reading.reader import read_bitext, read_segments

ADDRESS = (
    "https://raw.githubusercontent.com/multi30k/dataset/"
    "a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/"
)
STEMS = {
    "val": "val",
    "test2016": "test_2016_flickr",
    "test2017": "test_2017_flickr",
    "mscoco": "test_2017_mscoco",
}
GZIP_SHA256 = {
    "train.en": "d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f",
    "train.de": "726e39b2fa9eb9ffb6dc763fb35a179f80fae06ffc5d28b6ace5faa883de28a6",
    "val.en": "14f7d25ddd868909a9213e361768460edcacdd6ab9d1e77b92560dc10c10dc28",
    "val.de": "f0cba2f995189cf5770f29a8a9a537a3ad3f51657ad873405082ff6863a5e75a",
    "test_2016_flickr.en": "611d361c6334bc7246101d48097c13cf5c4413c5befc793cc629934359d532d9",
    "test_2016_flickr.de": "9204244e408ccb38d2a55cfcd344df15005fc42a07a6e55ca6c52b6ababb8cc8",
    "test_2017_flickr.en": "76a444ee25172e72695cddb13ae4a3bda59430617be88e0bb46b60504f054074",
    "test_2017_flickr.de": "a2c89666db00c495cd8513b9d708d5a3acc205d7de312ef2bf5fb7ebc1540aee",
    "test_2017_mscoco.en": "aab300bfb4427697987e02cd0aacd44bfe8aa50456231b6474c08038bbed2b58",
    "test_2017_mscoco.de": "799e4854c25d601cb6cb6be29eabe5667734c61ace2f495e03e429031a0bc338",
}
TEXT_SHA256 = {
    "train.en": "460a15fbd157e34a7a9957ee388c1ca247fe47af3ef25fb50442af6c274e0fc6",
    "train.de": "2c2b73fd2b548fbcde3a875e0a78d6ee94d498bfdee6bd3eae3945779e9ddf72",
    "val.en": "1f2a23d992769b5b3d209b0a10dd0b77c08cceb1f20dfb97ed0aafa49d107227",
    "val.de": "660e09eb7e1da2f856ea13ee5ad3cf6d36b3d5b0b733c857e94c5747a3dfc660",
    "test_2016_flickr.en": "399a4382932c1aadd3ceb9bef1008d388a64c76d4ae4e9d4728c6f4301cac182",
    "test_2016_flickr.de": "4be6b5b3236b79c25475c6bb829800a7ce559e9ba7a1f6c2394fe4d40be46d16",
    "test_2017_flickr.en": "ce1450ddc5ab0834502579d77a170849952e15a2938b34cc503bdc25ebb4fb98",
    "test_2017_flickr.de": "c3078bc3b36808bf9d20eb2347ed6137016179ef59ec0d2b9b8ecc3fb2880081",
    "test_2017_mscoco.en": "43051fdfa86fd5395182e718a94ca67b1b227b9f7c79596ff0f6b813216981d2",
    "test_2017_mscoco.de": "58277df3c75f92f7145a11b910b553d1cf82c439249d4dc237c899609eafac22",
}


def locate(job: PrepareJob) -> Corpus:
    local = {
        name: download.find([f"{name}.gz", name], job.corpus, data_dir=job.data_dir)
        for name in GZIP_SHA256
    }
    wanted = [f"{name}.gz" for name, path in local.items() if not path]

    def describe(name: str) -> Input:
        packed, plain = f"sha256:{GZIP_SHA256[name]}", f"sha256:{TEXT_SHA256[name]}"
        if not (path := local[name]):
            return Input(f"{ADDRESS}{name}.gz", packed)
        described = Input.of(path)
        if described.checksum not in (packed, plain):
            job.warn(f"{path.name} is not the published file; scores may not be comparable")
        return described

    def fetch(name: str) -> Path:
        remote = download.Remote(f"{name}.gz", (f"{ADDRESS}{name}.gz",), sha256=GZIP_SHA256[name])
        return local[name] or download.fetch(
            remote, job.corpus, data_dir=job.data_dir, wanted=wanted
        )

    sets = {name: (f"{stem}.en", f"{stem}.de") for name, stem in STEMS.items()}
    return Corpus(
        train_inputs=[describe("train.en"), describe("train.de")],
        set_inputs={name: list(map(describe, sides)) for name, sides in sets.items()},
        read_train=lambda _: [read_bitext([fetch("train.en"), fetch("train.de")], job)],
        read_set=lambda name: read_segments(list(map(fetch, sets[name])), job),
    )


DEFINITION = Definition(
    name="multi30k",
    about="Multi30k English-German: 29,000 pairs, a download of 1.4 MB",
    locate=locate,
    options={"data_dir": None},
    langs=("en", "de"),
    sets=tuple(STEMS),
    lowercase_first=True,  # as its own tokenised files were made
)

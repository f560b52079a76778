"""WMT14 and Multi30k, from a server on loopback and from the user's copies."""

import dataclasses
import gzip
import io
import shutil
import tarfile

import pytest

from fairseq_caps import files
from fairseq_caps.corpora import prepare
from fairseq_caps.corpora.known import multi30k as multi30k_module
from fairseq_caps.corpora.known import wmt14
from fairseq_caps.errors import UsageError
from fairseq_caps.text.lines import read_lines

LANGS = ("en", "de")


def text(lines):
    return "".join(f"{line}\n" for line in lines).encode()


def sgml(lines):
    segments = [f'<seg id="{number}">{line}</seg>' for number, line in enumerate(lines, 1)]
    return text(['<srcset srclang="any">', '<doc docid="a/1">', *segments, "</doc>", "</srcset>"])


@pytest.fixture
def serve_wmt(served, monkeypatch):
    """Packs five pairs of texts under the real names, and points the corpus at them."""

    def pack(archive, sides):
        path = served.folder / archive.name
        with tarfile.open(path, "w:gz", compresslevel=1) as tar:
            for name, data in {
                "README": b"x",
                **dict(zip(archive.members, sides, strict=True)),
            }.items():
                info = tarfile.TarInfo(name)
                info.size = len(data)
                tar.addfile(info, io.BytesIO(data))
        algorithm = archive.checksum.partition(":")[0]
        checksum = f"{algorithm}:{files.checksum(path, algorithm)}"
        return dataclasses.replace(archive, path=path.name, checksum=checksum)

    def serve(texts):
        monkeypatch.setattr(wmt14, "HOSTS", (served.url,))
        archives = list(map(pack, [*wmt14.TRAINING, *wmt14.SETS.values()], texts))
        monkeypatch.setattr(wmt14, "TRAINING", tuple(archives[:3]))
        monkeypatch.setattr(wmt14, "SETS", dict(zip(wmt14.SETS, archives[3:], strict=True)))

    return serve


@pytest.fixture
def small_wmt(small, serve_wmt):
    sides = {name: list(zip(*pairs, strict=True)) for name, pairs in small.pairs.items()}
    serve_wmt(
        [list(map(text, sides["train"]))] * 3
        + [list(map(sgml, sides[name])) for name in ("dev", "news")]
    )
    return lambda out, **options: prepare("wmt14-en-de", small.folder / out, **options)


@pytest.mark.slow
def test_wmt14_with_real_text_and_the_real_test_set(shared_data, serve_wmt, tmp_path, capsys):
    wmt = shared_data / "wmt14_ende"
    sample = [read_lines(shared_data / "wmt_train_sample" / f"train10k.tok.{x}") for x in LANGS]
    parts = [[side[start : start + 150] for side in sample] for start in (0, 150, 300)]
    # News Commentary has carriage returns inside lines, and not the same on both sides.
    parts[2][0] = [line.replace(" , ", " ,\r", 1) for line in parts[2][0]]
    assert b"\r" in text(parts[2][0])
    serve_wmt(
        [list(map(text, part)) for part in parts]
        + [[sgml(read_lines(wmt / "plain" / f"newstest2013.{x}")) for x in LANGS]]
        + [[(wmt / member).read_bytes() for member in wmt14.SETS["newstest2014"].members]]
    )
    prepared = prepare("wmt14-en-de", tmp_path / "out", vocab_size=200)

    (test,) = prepared.tests
    assert (prepared.valid.name, prepared.valid.segments) == ("newstest2013", 3000)
    assert (test.name, test.segments) == ("newstest2014", 3003)
    assert test.references[0].read_bytes() == (wmt / "plain" / "newstest2014.de").read_bytes()
    plain = read_lines(wmt / "plain" / "newstest2014.en")
    assert [line.split() for line in read_lines(test.source)] == [line.split() for line in plain]
    assert prepared.manifest["train"]["read"] == 450
    for lang, side in zip(LANGS, parts[2], strict=True):
        last = read_lines(tmp_path / "out" / "work" / "tokenized" / f"train.{lang}")[-1]
        assert last.split()[:3] == side[-1].split()[:3]
    assert "WMT14's hold" not in capsys.readouterr().err  # the checksums vouch for the count


@pytest.mark.slow
def test_wmt14_is_the_same_from_archives_and_unpacked_files(small_wmt, served, tmp_path):
    downloaded = small_wmt("downloaded")
    assert len(served.asked) == 5
    shutil.rmtree(tmp_path / "cache")
    assert small_wmt("downloaded").fingerprint == downloaded.fingerprint
    assert small_wmt("downloaded", data_dir=served.folder).fingerprint == downloaded.fingerprint
    assert small_wmt("packed", data_dir=served.folder).fingerprint == downloaded.fingerprint
    for archive in [*wmt14.TRAINING, *wmt14.SETS.values()]:
        with tarfile.open(served.folder / archive.name) as tar:
            for member in archive.members:
                path = tmp_path / "data" / "wmt14-en-de" / member
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(tar.extractfile(member).read())
    assert small_wmt("unpacked", data_dir=tmp_path / "data").fingerprint == downloaded.fingerprint
    assert len(served.asked) == 5


def test_failed_download_says_what_to_put_where_and_that_works(small_wmt, served, tmp_path):
    name, data = "training-parallel-commoncrawl.tgz", tmp_path / "data"
    data.mkdir()
    whole = (served.folder / name).read_bytes()
    (served.folder / name).unlink()
    with pytest.raises(UsageError, match=f"HTTP 404.*as {name}, in {data}; .*: [^,]*nc-v9.tgz$"):
        small_wmt("out", data_dir=data)
    (data / name).write_bytes(whole[:-100])
    with pytest.raises(UsageError, match=f"{data / name} .* is truncated"):
        small_wmt("out", data_dir=data)
    (data / name).write_bytes(gzip.compress(gzip.decompress(whole)))
    prepared = small_wmt("out", data_dir=data)
    assert prepared.manifest["train"]["kept"] == 180
    assert any("checksum is not the published" in line for line in prepared.manifest["warnings"])


def test_filtered_test_set_is_refused(small_wmt, small):
    small.write_pairs("data/newstest2014", [("a", "b")] * 2737)
    with pytest.raises(UsageError, match=r"2,737 segments.*3,003"):
        small_wmt("out", data_dir=small.folder / "data")


@pytest.mark.slow
def test_multi30k_downloaded_in_wus_form(multi30k, served, small, monkeypatch, capsys):
    shutil.copytree(multi30k, served.folder, dirs_exist_ok=True)
    monkeypatch.setattr(multi30k_module, "ADDRESS", served.url)
    small.write_pairs("data/multi30k/train", small.pairs["train"])  # the real one takes seconds
    prepared = prepare(
        "multi30k", small.out, data_dir=small.folder / "data", moses=True, lowercase=True
    )
    assert "train.en is not the published file" in capsys.readouterr().err
    assert len(served.asked) == 8
    assert [(one.name, one.segments) for one in (prepared.valid, *prepared.tests)] == [
        ("val", 1014),
        ("test2016", 1000),
        ("test2017", 1000),
        ("mscoco", 461),
    ]
    reference = prepared.tests[0].references[0]
    published = gzip.decompress((multi30k / "test_2016_flickr.de.gz").read_bytes())
    assert reference.read_bytes() == published
    # The reference length in the logs of Wu et al. 2021.
    assert len(" ".join(map(prepared._target.as_cleaned, read_lines(reference))).split()) == 12_103


def test_multi30k_checksums(multi30k, tmp_path):
    for name, packed in multi30k_module.GZIP_SHA256.items():
        (tmp_path / name).write_bytes(gzip.decompress((multi30k / f"{name}.gz").read_bytes()))
        assert files.checksum(multi30k / f"{name}.gz") == packed
        assert files.checksum(tmp_path / name) == multi30k_module.TEXT_SHA256[name]

import functools
import gzip
import hashlib
import http.server
import shutil
import threading

import numpy as np
import pytest

from fairseq_caps.download import Remote
from fairseq_caps.errors import UsageError
from fairseq_caps.vision import datasets, formats

NORB = "smallnorb-5x01235x9x18x6x2x96x96-testing"
TEST_FILES = [
    ("mnist", "t10k-images-idx3-ubyte"),
    ("mnist", "t10k-labels-idx1-ubyte"),
    ("cifar10", "test_batch.bin"),
    ("svhn", "test_32x32.mat"),
    ("smallnorb", f"{NORB}-dat.mat"),
    ("smallnorb", f"{NORB}-cat.mat"),
]


def load(dataset, folder, split="test"):
    return datasets.Source(folder, custom=True).load(dataset, split)


def noise(*shape):
    return np.random.RandomState(0).randint(256, size=shape, dtype=np.uint8)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("joint", "-.")
@pytest.mark.parametrize("place", ["", "mnist", "MNIST/raw"])
def test_mnist_under_each_name(write, tmp_path, place, joint, packed):
    write.mnist(
        tmp_path / place, "t10k", noise(3, 28, 28), np.array([7, 0, 9]), joint=joint, packed=packed
    )
    found = load("mnist", tmp_path)
    assert np.array_equal(found.pixels[:, 0], noise(3, 28, 28))
    assert found.labels.tolist() == [7, 0, 9]


@pytest.mark.parametrize("packed", [False, True])
def test_cifar_loose_or_in_its_archive(write, tmp_path, packed):
    photos = noise(5, 32, 32, 3)
    members = {
        f"cifar-10-batches-bin/data_batch_{n + 1}.bin": write.cifar(photos[n : n + 1], [9 - n])
        for n in range(5)
    }
    if packed:
        write.archive(tmp_path / "cifar-10-binary.tar.gz", members)
    else:
        (tmp_path / "cifar-10-batches-bin").mkdir()
        for name, content in members.items():
            (tmp_path / name).write_bytes(content)
    found = load("cifar10", tmp_path, "train")
    assert np.array_equal(np.moveaxis(found.pixels, 1, 3), photos)
    assert found.labels.tolist() == [9, 8, 7, 6, 5]


def test_an_image_of_another_size_is_refused(write, tmp_path):
    write.mnist(tmp_path, "t10k", noise(3, 28, 27), np.array([7, 0, 9]))
    with pytest.raises(UsageError, match=r"shape \(28, 27\), not \(28, 28\)"):
        load("mnist", tmp_path)


def test_svhn_calls_zero_ten(write, tmp_path):
    photos = noise(32, 32, 3, 2)
    (tmp_path / "test_32x32.mat").write_bytes(write.matlab(X=photos, y=[[10], [3]]))
    found = load("svhn", tmp_path)
    assert np.array_equal(found.pixels[1, 2], photos[:, :, 2, 1])
    assert found.labels.tolist() == [0, 3]


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_smallnorb_pairs_are_two_channels_at_half_size(write, tmp_path, suffix):
    small = noise(3, 2, 48, 48)
    for kind, array in ("dat", small.repeat(2, 2).repeat(2, 3)), ("cat", np.int32([4, 0, 2])):
        content = gzip.compress(write.norb(array)) if suffix else write.norb(array)
        (tmp_path / f"{NORB}-{kind}.mat{suffix}").write_bytes(content)
    found = load("smallnorb", tmp_path)
    assert np.array_equal(found.pixels, small)
    assert found.labels.tolist() == [4, 0, 2]


@pytest.mark.parametrize(("packed", "dtype"), [(False, np.uint8), (True, np.float64)])
def test_affnist_has_an_image_in_each_column(write, tmp_path, packed, dtype):
    digits = noise(3, 40, 40)
    columns = np.stack([digit.ravel() for digit in digits], 1).astype(dtype)
    content = write.matlab(affNISTdata={"image": columns, "label_int": [[5, 0, 1]]})
    assert not datasets.Source(tmp_path).has_affnist()
    if packed:
        write.archive(tmp_path / "test.mat.zip", {"test.mat": content})
    else:
        (tmp_path / "test.mat").write_bytes(content)
    assert datasets.Source(tmp_path).has_affnist()
    found = load("affnist", tmp_path)
    assert np.array_equal(found.pixels[:, 0], digits)
    assert found.labels.tolist() == [5, 0, 1]


@pytest.mark.parametrize(("dataset", "name"), TEST_FILES)
def test_a_damaged_file_is_named_in_one_line(data, tmp_path, dataset, name):
    folder = shutil.copytree(data, tmp_path / "copy")
    whole = (folder / name).read_bytes()
    half = whole[: len(whole) // 2]
    for content in b"", whole[:5], half, gzip.compress(whole)[:-9], b"<html>Not found</html>" * 9:
        (folder / name).write_bytes(content)
        with pytest.raises(UsageError, match=name) as error:
            load(dataset, folder)
        assert "\n" not in str(error.value)


@pytest.mark.parametrize("dataset", ["mnist", "cifar10", "svhn", "smallnorb"])
def test_other_images_do_not_pass_for_the_published_ones(data, dataset):
    with pytest.raises(UsageError, match=f"not the published {dataset}.*--custom-data"):
        datasets.Source(data).load(dataset, "test")
    assert load(dataset, data).custom


def test_labels_must_fit_the_images_and_the_classes(write, tmp_path):
    write.mnist(tmp_path, "t10k", noise(3, 28, 28), np.array([1, 2]))
    with pytest.raises(UsageError, match="3 images and 2 labels"):
        load("mnist", tmp_path)
    write.mnist(tmp_path, "t10k", noise(3, 28, 28), np.array([1, 2, 26]))
    with pytest.raises(UsageError, match="label 26"):
        load("mnist", tmp_path)


def test_matlab_files_of_another_kind_are_refused(write):
    with pytest.raises(UsageError, match="not SVHN"):
        formats.svhn(write.matlab(digitStruct=[1]), "a.mat")
    with pytest.raises(UsageError, match="not affNIST"):
        formats.affnist(write.matlab(affNISTdata=[1]), "a.mat")
    with pytest.raises(UsageError, match="whole numbers from 0 to 255"):
        formats.svhn(write.matlab(X=noise(32, 32, 3, 2) / 255, y=[1, 2]), "a.mat")


def test_custom_data_is_never_completed_by_a_download(tmp_path):
    with pytest.raises(UsageError, match=r"holds no t10k-images-idx3-ubyte\.gz"):
        load("mnist", tmp_path)


@pytest.fixture
def site(tmp_path):
    (folder := tmp_path / "site").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield folder, f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_mnist_is_downloaded_once_from_the_first_mirror_that_has_it(write, site, monkeypatch):
    folder, address = site
    write.mnist(folder, "t10k", noise(3, 28, 28), np.array([7, 0, 9]), packed=True)
    contents = {path.name: path.read_bytes() for path in folder.iterdir()}
    contents |= {name.removesuffix(".gz"): gzip.decompress(each) for name, each in contents.items()}
    checksums = {name: hashlib.md5(each).hexdigest() for name, each in contents.items()}
    monkeypatch.setattr(datasets, "MNIST", checksums)
    monkeypatch.setattr(datasets, "MNIST_MIRRORS", (f"{address}gone/", address))
    for _ in range(2):
        found = datasets.Source().load("mnist", "test")
        assert (found.labels.tolist(), found.custom) == ([7, 0, 9], False)
        shutil.rmtree(folder, ignore_errors=True)


def test_smallnorb_comes_from_its_second_address_if_the_first_is_gone(write, site, monkeypatch):
    folder, address = site
    arrays = {"dat": noise(2, 2, 96, 96), "cat": np.array([4, 0], np.int32)}
    checksums = []
    for kind, array in arrays.items():
        (folder / f"{NORB}-{kind}.mat.gz").write_bytes(content := gzip.compress(write.norb(array)))
        checksums.append(hashlib.sha256(content).hexdigest())
    monkeypatch.setitem(datasets.NORB, "test", (NORB, *checksums))
    monkeypatch.setattr(datasets, "NORB_MIRRORS", (f"{address}gone/", address))
    with pytest.raises(UsageError, match="it has 2 labels"):  # both came, and were read
        datasets.Source().load("smallnorb", "test")


def test_what_has_no_checksum_comes_over_https():
    assert {url.partition(":")[0] for url in datasets.AFFNIST.urls} == {"https"}


@pytest.mark.slow
def test_cifar_is_read_from_its_downloaded_archive(write, site, monkeypatch):
    folder, address = site
    labels = np.arange(10_000) % 10
    records = np.zeros((len(labels), 3073), np.uint8)
    records[:, 0] = labels
    archive = folder / "cifar-10-binary.tar.gz"
    write.archive(archive, {"cifar-10-batches-bin/test_batch.bin": records.tobytes()})
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
    monkeypatch.setattr(
        datasets, "CIFAR10", Remote(archive.name, (address + archive.name,), digest)
    )
    found = datasets.Source().load("cifar10", "test")
    assert (found.labels.tolist(), found.custom) == (labels.tolist(), False)


def test_the_real_files(shared_data):
    mnist = datasets.Source(shared_data).load("mnist", "test")
    assert (len(mnist), mnist.labels[:5].tolist(), mnist.custom) == (10_000, [7, 2, 1, 0, 4], False)
    cifar = load("cifar10", shared_data / "cifar10_slice")
    assert (len(cifar), cifar.labels[:4].tolist(), cifar.custom) == (1000, [3, 8, 8, 0], True)
    (path,) = (shared_data / "smallnorb").glob("*-cat.mat")
    labels = formats.NORB_LABELS.parse(path.read_bytes(), path.name)
    assert np.bincount(labels).tolist() == [4860] * 5


@pytest.mark.parametrize("place", ["fashion-mnist", "FashionMNIST/raw"])
def test_fashion_mnist_is_told_from_mnist_by_its_contents(write, tmp_path, monkeypatch, place):
    write.mnist(tmp_path / place, "t10k", noise(3, 28, 28), np.array([7, 0, 9]))
    for path in (tmp_path / place).iterdir():
        monkeypatch.setitem(datasets.FASHION, path.name, hashlib.md5(path.read_bytes()).hexdigest())
    found = datasets.Source(tmp_path).load("fashion-mnist", "test")
    assert (found.labels.tolist(), found.custom) == ([7, 0, 9], False)
    with pytest.raises(UsageError, match="is not of mnist: MNIST's and Fashion-MNIST's files"):
        datasets.Source(tmp_path / place).load("mnist", "test")

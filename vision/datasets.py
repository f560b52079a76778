"""The published image sets: where they are, and whether a file is the real one."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from fairseq_caps import download
from fairseq_caps.download import Folder, Remote
from fairseq_caps.errors import UsageError
from fairseq_caps.vision import folders, formats
from fairseq_caps.vision.batches import Images
from fairseq_caps.vision.presets import FOLDER, Task

MNIST_MIRRORS = (
    "https://ossci-datasets.s3.amazonaws.com/mnist/",
    "https://storage.googleapis.com/cvdf-datasets/mnist/",
)
# The md5 of the official .gz, and of its contents: people gzip these files anew.
MNIST = {
    "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-images-idx3-ubyte": "6bbc9ace898e44ae57da46a324031adb",
    "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
    "train-labels-idx1-ubyte": "a25bea736e30d166cdddb491f175f624",
    "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
    "t10k-images-idx3-ubyte": "2646ac647ad5339dbf082846283269ea",
    "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
    "t10k-labels-idx1-ubyte": "27ae3e4e09519cfbb04c329615203637",
}
FASHION_MIRRORS = (
    "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
    "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
)
FASHION = {
    "train-images-idx3-ubyte.gz": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
    "train-images-idx3-ubyte": "f4a8712d7a061bf5bd6d2ca38dc4d50a",
    "train-labels-idx1-ubyte.gz": "25c81989df183df01b3e8a0aad5dffbe",
    "train-labels-idx1-ubyte": "9018921c3c673c538a1fc5bad174d6f9",
    "t10k-images-idx3-ubyte.gz": "bef4ecab320f06d8554ea6380940ec79",
    "t10k-images-idx3-ubyte": "8181f5470baa50b63fa0f6fddb340f0a",
    "t10k-labels-idx1-ubyte.gz": "bb300cfdad3c16e7a12a480ee83cd310",
    "t10k-labels-idx1-ubyte": "15d484375f8d13e6eb1aabb0c3f46965",
}
CIFAR10 = Remote(
    "cifar-10-binary.tar.gz",
    ("https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",),
    sha256="c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
)
CIFAR10_FOLDER = "cifar-10-batches-bin"
SVHN_SITE = "http://ufldl.stanford.edu/housenumbers/"
SVHN = {
    "train": "435e94d69a87fde4fd4d7f3dd208dfc32cb6ae8af2240d066de1df7508d083b8",
    "test": "cdce80dfb2a2c4c6160906d0bd7c68ec5a99d7ca4831afa54f09182025b6a75b",
}
NORB_MIRRORS = (
    "https://cs.nyu.edu/~yann/data/norb-v1.0-small/",
    "https://cs.nyu.edu/~ylclab/data/norb-v1.0-small/",
)
NORB = {
    "train": (
        "smallnorb-5x46789x9x18x6x2x96x96-training",
        "5ffd6272a07d32695ee1082a26a41a93a37aab8c28da047f8c34ed348d214873",
        "2784e542c1922060691090952b6cd6278879a216c90f81476f0f00256d42cdaa",
    ),
    "test": (
        "smallnorb-5x01235x9x18x6x2x96x96-testing",
        "cf7104eed3e51174d2f65b66d1e5878b9da233b886f161b0d88f4510ba2c7474",
        "ecaf6d5bb8c3bc5eab9cf0258f6d2198dd474e016e374836fc097f2e5ff509ff",
    ),
}
# With no published checksum, only HTTPS vouches for the bytes.
AFFNIST = Remote(
    "test.mat.zip", ("https://www.cs.toronto.edu/~tijmen/affNIST/32x/transformed/test.mat.zip",)
)


@dataclass(frozen=True)
class Source:
    """Where images come from. With `custom`, any files in a set's format will do."""

    folder: Folder = None
    custom: bool = False

    def load(self, dataset: str, split: str) -> Images:
        """Read a split of a published set."""
        if self.custom and download.data_folder(self.folder) is None:
            raise UsageError("--custom-data needs --data-dir, the folder of your files")
        files = _SplitFiles(dataset, self)
        pixels, labels = _READERS[dataset](files, split)
        if len(pixels) != len(labels) or not len(labels):
            raise UsageError(f"{files.names()}: {len(pixels):,} images and {len(labels):,} labels")
        return Images(pixels, labels, files.is_custom)

    def training_images(self, task: Task) -> Images:
        if task.dataset == FOLDER:
            return folders.training_images(self._image_folder(), task)
        return self.load(task.dataset, "train")

    def test_images(self, task: Task, trained_on: str) -> Images:
        """Read the test images for a model whose training images have the digest `trained_on`."""
        if task.dataset == FOLDER:
            return folders.test_images(self._image_folder(), task, trained_on)
        return self.load(task.dataset, "test")

    def _image_folder(self) -> Path:
        # Never the environment's folder, whose subfolders are data sets and not classes.
        if not self.folder or not (folder := download.data_folder(self.folder)):
            raise UsageError(f"the task {FOLDER} needs --data-dir, the folder of your images")
        return folder

    def has_affnist(self) -> bool:
        path = download.find(("test.mat", AFFNIST.name), "affnist", data_dir=self.folder)
        return path is not None or (download.cache_folder("affnist") / AFFNIST.name).is_file()


class _SplitFiles:
    """Finds the files of one split, and notes whether they are the published ones."""

    def __init__(self, dataset: str, source: Source) -> None:
        self.dataset, self.folder, self.custom = dataset, source.folder, source.custom
        self.paths: list[Path] = []
        self.is_custom = False

    def get(self, remote: Remote, *other_names: str) -> Path:
        path = download.find((remote.name, *other_names), self.dataset, data_dir=self.folder)
        if path is None and self.custom:  # never mix the user's files with downloaded ones
            raise UsageError(f"{download.data_folder(self.folder)} holds no {remote.name}")
        self.paths.append(path or download.fetch(remote, self.dataset, data_dir=self.folder))
        return self.paths[-1]

    def check(self, published: bool, name: object, fault: str = "the checksum differs") -> None:
        if not published and not self.custom:
            raise UsageError(
                f"{name} is not the published {self.dataset}: {fault}; get it again, or pass "
                "--custom-data to use it, with the results marked as custom"
            )
        self.is_custom |= not published

    def check_class_counts(self, labels: np.ndarray, classes: int, per_class: int) -> None:
        """Check unpacked files by their labels, since nobody has published their checksums."""
        wanted = f"{per_class:,} of each of {classes} classes"
        fault = f"it has {len(labels):,} labels, and should have {wanted}"
        self.check(np.bincount(labels).tolist() == [per_class] * classes, self.names(), fault)

    def names(self) -> str:
        return " + ".join([str(self.paths[0]), *(path.name for path in self.paths[1:])])


def _mnist(files: _SplitFiles, split: str) -> tuple[np.ndarray, np.ndarray]:
    """Read MNIST or Fashion-MNIST, whose files have the same names."""
    mirrors, md5, other_md5, torchvision = (
        (MNIST_MIRRORS, MNIST, FASHION, "MNIST")
        if files.dataset == "mnist"
        else (FASHION_MIRRORS, FASHION, MNIST, "FashionMNIST")
    )
    arrays = []
    for kind, layout in ("images-idx3", formats.IDX_IMAGES), ("labels-idx1", formats.IDX_LABELS):
        name = f"{'train' if split == 'train' else 't10k'}-{kind}-ubyte"
        urls = tuple(f"{mirror}{name}.gz" for mirror in mirrors)
        dotted = name.replace("-idx", ".idx")
        names = [name, f"{name}.gz", dotted, f"{dotted}.gz"]
        names += [f"{torchvision}/raw/{name}" for name in names]
        path = files.get(Remote(f"{name}.gz", urls, md5=md5[f"{name}.gz"]), *names)
        data = formats.read_bytes(path)
        arrays.append(layout.parse(data, str(path)))
        checksum = hashlib.md5(data, usedforsecurity=False).hexdigest()
        if checksum == other_md5[name] and not files.custom:
            raise UsageError(
                f"{path} is not of {files.dataset}: MNIST's and Fashion-MNIST's files have the "
                "same names, so keep them in subfolders named mnist and fashion-mnist"
            )
        files.check(checksum == md5[name], path)
    return arrays[0][:, None], arrays[1]


def _cifar10(files: _SplitFiles, split: str) -> tuple[np.ndarray, np.ndarray]:
    stem, per_class = ("data_batch", 5000) if split == "train" else ("test_batch", 1000)
    root = download.data_folder(files.folder)
    for folder in (root / "cifar10", root) if root else ():
        for place in folder / CIFAR10_FOLDER, folder:
            files.paths = files.paths or sorted(place.glob(f"{stem}*.bin"))
    if files.paths:
        parts = [formats.cifar(path.read_bytes(), str(path)) for path in files.paths]
    else:
        archive = files.get(CIFAR10)
        numbers = [f"_{number}" for number in range(1, 6)] if split == "train" else [""]
        names = [f"{CIFAR10_FOLDER}/{stem}{number}.bin" for number in numbers]
        members = download.read_members(archive, names)
        files.check(CIFAR10.matches(archive), archive)
        parts = [formats.cifar(members[name], f"{archive}: {name}") for name in names]
    pixels, labels = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    files.check_class_counts(labels, 10, per_class)
    return pixels, labels


def _smallnorb(files: _SplitFiles, split: str) -> tuple[np.ndarray, np.ndarray]:
    stem, *checksums = NORB[split]
    kinds = ("dat", formats.NORB_IMAGES), ("cat", formats.NORB_LABELS)
    arrays = []
    for (kind, layout), sha256 in zip(kinds, checksums, strict=True):
        name = f"{stem}-{kind}.mat"
        urls = tuple(f"{mirror}{name}.gz" for mirror in NORB_MIRRORS)
        remote = Remote(f"{name}.gz", urls, sha256=sha256)
        path = files.get(remote, name)
        arrays.append(layout.parse(formats.read_bytes(path), str(path)))
        files.check(path.suffix != ".gz" or remote.matches(path), path)
    pairs, labels = arrays
    files.check_class_counts(labels, 5, 4860)
    halved = np.empty((len(pairs), 2, 48, 48), np.uint8)
    for start in range(0, len(pairs), 512):
        piece = torch.tensor(pairs[start : start + 512], dtype=torch.float32)
        halved[start : start + 512] = F.avg_pool2d(piece, 2).round().numpy()
    return halved, labels


def _svhn(files: _SplitFiles, split: str) -> tuple[np.ndarray, np.ndarray]:
    name = f"{split}_32x32.mat"
    remote = Remote(name, (SVHN_SITE + name,), sha256=SVHN[split])
    path = files.get(remote)
    arrays = formats.svhn(path.read_bytes(), str(path))
    files.check(remote.matches(path), path)
    return arrays


def _affnist(files: _SplitFiles, split: str) -> tuple[np.ndarray, np.ndarray]:
    path = files.get(AFFNIST, "test.mat")
    if path.suffix == ".zip":
        data = download.read_members(path, ["test.mat"])["test.mat"]
    else:
        data = path.read_bytes()
    pixels, labels = formats.affnist(data, str(path))
    # No checksum is published. The test set is 32 transforms of each of MNIST's test digits.
    files.check(len(labels) == 320_000, path, f"it has {len(labels):,} images, not 320,000")
    return pixels, labels


_READERS = {
    "mnist": _mnist,
    "fashion-mnist": _mnist,
    "cifar10": _cifar10,
    "smallnorb": _smallnorb,
    "svhn": _svhn,
    "affnist": _affnist,
}

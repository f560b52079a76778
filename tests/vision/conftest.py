import gzip
import io
import json
import struct
import tarfile
import zipfile

import numpy as np
import pytest
import scipy.io
import torch
from PIL import Image, ImageDraw
from scipy import ndimage

from fairseq_caps import download
from fairseq_caps.cli import main

TINY = "--conv-channels 4 --primary-types 2 --primary-size 4 --class-size 4 --batch-size 8"
# Four shapes, as corners of a line in the unit square, stand in for digits.
SHAPES = [
    [(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)],
    [(0.5, 0), (0.5, 1)],
    [(0, 0), (1, 0), (0, 1), (1, 1)],
    [(0, 0), (0, 1), (1, 1)],
]


@pytest.fixture(autouse=True)
def _offline(monkeypatch, tmp_path):
    """An empty cache, and no download but from this machine."""
    real = download._download

    def local_only(remote, url, path):
        assert url.startswith("http://127.0.0.1:"), f"a test tried to download {url}"
        real(remote, url, path)

    monkeypatch.setattr(download, "_download", local_only)
    monkeypatch.setenv(download.CACHE_VARIABLE, str(tmp_path / "cache"))
    monkeypatch.delenv(download.DATA_VARIABLE, raising=False)
    torch.manual_seed(0)


class Writer:
    """Files in each data set's format, written from the formats' descriptions."""

    @staticmethod
    def shape(label, box, canvas, pen, *, ink=255, paper=0, mode="L"):
        left, top, width, height = box
        image = Image.new(mode, canvas, paper)
        corners = [(left + x * width, top + y * height) for x, y in SHAPES[label]]
        ImageDraw.Draw(image).line(corners, ink, pen)
        return image

    def shapes(self, count, seed=0):
        random = np.random.RandomState(seed)
        labels = np.arange(count) % len(SHAPES)
        boxes = [(*random.randint(5, 8, 2), *random.randint(14, 18, 2)) for _ in labels]
        drawn = [self.shape(n, box, (28, 28), 2) for n, box in zip(labels, boxes, strict=True)]
        drawn = np.stack(drawn)
        moves = [np.round(14 - np.array(ndimage.center_of_mass(each))) for each in drawn]
        return np.stack(list(map(ndimage.shift, drawn, moves))), labels

    @staticmethod
    def idx(array):
        header = struct.pack(f">{1 + array.ndim}i", 2048 + array.ndim, *array.shape)
        return header + array.astype(np.uint8).tobytes()

    def mnist(self, folder, split, images, labels, *, joint="-", packed=False):
        folder.mkdir(parents=True, exist_ok=True)
        for kind, array in (f"images{joint}idx3", images), (f"labels{joint}idx1", labels):
            data = gzip.compress(self.idx(array), mtime=0) if packed else self.idx(array)
            (folder / f"{split}-{kind}-ubyte{'.gz' * packed}").write_bytes(data)

    @staticmethod
    def cifar(images, labels):
        """From `(n, height, width, colour)`."""
        return b"".join(
            bytes([label]) + b"".join(image[:, :, colour].tobytes() for colour in range(3))
            for image, label in zip(images, labels, strict=True)
        )

    @staticmethod
    def norb(array):
        magic = {"uint8": 0x1E3D4C55, "int32": 0x1E3D4C54}[array.dtype.name]
        sizes = [*array.shape, 1, 1][: max(3, array.ndim)]
        return struct.pack(f"<{2 + len(sizes)}i", magic, array.ndim, *sizes) + array.tobytes()

    @staticmethod
    def matlab(**variables):
        scipy.io.savemat(buffer := io.BytesIO(), variables)
        return buffer.getvalue()

    @staticmethod
    def archive(path, members):
        if path.suffix == ".zip":
            with zipfile.ZipFile(path, "w") as archive:
                for name, data in members.items():
                    archive.writestr(name, data)
            return
        with tarfile.open(path, "w:gz") as archive:
            for name, data in members.items():
                info = tarfile.TarInfo(name)
                info.size = len(data)
                archive.addfile(info, io.BytesIO(data))


@pytest.fixture(scope="session")
def write():
    return Writer()


@pytest.fixture(scope="session")
def data(write, tmp_path_factory):
    """A few images in each format, with the splits of different sizes."""
    root = tmp_path_factory.mktemp("images")
    random = np.random.RandomState(0)
    write.mnist(root, "train", *write.shapes(120))
    write.mnist(root, "t10k", *write.shapes(44, seed=1))
    for count, cifar, svhn, norb in (
        (20, "data_batch_1", "train", "5x46789x9x18x6x2x96x96-training"),
        (7, "test_batch", "test", "5x01235x9x18x6x2x96x96-testing"),
    ):
        labels = np.arange(count, dtype=np.int32)
        photos = random.randint(256, size=(count, 32, 32, 3), dtype=np.uint8)
        pairs = random.randint(256, size=(count, 2, 96, 96), dtype=np.uint8)
        for name, content in {
            f"{cifar}.bin": write.cifar(photos, labels % 10),
            f"{svhn}_32x32.mat": write.matlab(
                X=np.moveaxis(photos, 0, 3), y=labels[:, None] % 10 + 1
            ),
            f"smallnorb-{norb}-dat.mat": write.norb(pairs),
            f"smallnorb-{norb}-cat.mat": write.norb(labels % 5),
        }.items():
            (root / name).write_bytes(content)
    return root


class Command:
    """Runs `fairseq-caps vision` in this process. Strings are split at spaces; paths are not."""

    def __init__(self, data, capsys):
        self.data, self.capsys = data, capsys

    def __call__(self, verb, *words):
        flags = [part for word in words for part in (word.split() if type(word) is str else [word])]
        source = [] if verb == "predict" else ["--custom-data", "--data-dir", self.data]
        self.capsys.readouterr()
        main(["vision", verb, "--device", "cpu", *map(str, source + flags)])
        return self.capsys.readouterr().out

    def train(self, folder, *words):
        self("train", TINY, "--steps 2 --out", folder, *words)
        return json.loads((folder / "metrics.json").read_text())

    def json(self, verb, *words):
        return json.loads(self(verb, *words, "--format json"))["results"]


@pytest.fixture
def vision(data, capsys):
    return Command(data, capsys)


@pytest.fixture(scope="session")
def trained(data, tmp_path_factory):
    """A run that has learnt the shapes."""
    folder = tmp_path_factory.mktemp("trained")
    flags = f"{TINY} --preset narrow --steps 80 --warmup 5 --validate-every 40 --device cpu"
    flags += " --cpu-precision fp32"  # so that it learns the same on every processor
    places = ["--custom-data", "--data-dir", str(data), "--out", str(folder)]
    main(["vision", "train", *flags.split(), *places])
    return folder

"""Readers of the image sets' files. Images come back as uint8 `(n, [channels,] height, width)`."""

import contextlib
import gzip
import io
import math
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fairseq_caps.errors import UsageError

CIFAR_RECORD = 1 + 3 * 32 * 32


@contextlib.contextmanager
def failing_as(fault: str) -> Iterator[None]:
    """Report any failure as `fault`. Libraries raise a different error wherever a file is cut."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except (MemoryError, UsageError):
        raise
    except Exception:
        raise UsageError(fault) from None


def read_bytes(path: Path) -> bytes:
    """Read a file, and unzip it if it is gzipped, whatever its name says."""
    data = path.read_bytes()
    with failing_as(f"{path} is a truncated or damaged gzip file; get it again"):
        return gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data


class ArrayFormat(NamedTuple):
    """A header of magic numbers and sizes, then the images or the labels."""

    kind: str
    header: str  # as for `struct`
    magic: tuple[int, ...]
    image: tuple[int, ...] = ()  # the shape of each
    classes: int = 0
    dtype: str = "u1"

    def parse(self, data: bytes, name: str) -> np.ndarray:
        start = struct.calcsize(self.header)
        fields = struct.unpack_from(self.header, data) if len(data) >= start else ()
        if fields[: len(self.magic)] != self.magic:
            fault = f"it begins with {data[:8]!r}" if data else "it is empty"
            raise UsageError(f"{name} is not {self.kind}: {fault}")
        shape = fields[len(self.magic) :]
        if shape[1:] != self.image:
            raise UsageError(f"{name} holds images of shape {shape[1:]}, not {self.image}")
        size = start + math.prod(shape) * np.dtype(self.dtype).itemsize
        if len(data) != size:
            fault = f"{'truncated' if len(data) < size else 'too long'}: {len(data):,} bytes"
            raise UsageError(f"{name} is {fault}, and its header says {size:,}")
        array = np.frombuffer(data, self.dtype, offset=start).reshape(shape)
        return _labels(array, range(self.classes), name) if self.classes else array


IDX_IMAGES = ArrayFormat("an MNIST image file", ">4I", (2051,), image=(28, 28))
IDX_LABELS = ArrayFormat("an MNIST label file", ">2I", (2049,), classes=10)
NORB_IMAGES = ArrayFormat("a smallNORB image (dat) file", "<6I", (0x1E3D4C55, 4), (2, 96, 96))
# The header has room for three sizes even when there is one dimension.
NORB_LABELS = ArrayFormat("a smallNORB label (cat) file", "<3I8x", (0x1E3D4C54, 1), (), 5, "<i4")


def cifar(data: bytes, name: str) -> tuple[np.ndarray, np.ndarray]:
    if not data or len(data) % CIFAR_RECORD:
        raise UsageError(
            f"{name} has {len(data):,} bytes, which are not whole CIFAR-10 records of "
            f"{CIFAR_RECORD:,}: it is truncated, or not the binary version"
        )
    records = np.frombuffer(data, "u1").reshape(-1, CIFAR_RECORD)
    return records[:, 1:].reshape(-1, 3, 32, 32), _labels(records[:, 0], range(10), name)


def svhn(data: bytes, name: str) -> tuple[np.ndarray, np.ndarray]:
    variables = _matlab(data, name)
    images, labels = np.asarray(variables.get("X")), variables.get("y")
    if labels is None or images.ndim != 4 or images.shape[:3] != (32, 32, 3):
        raise UsageError(f"{name} is not SVHN's cropped digits: it needs X (32, 32, 3, n) and y")
    labels = _labels(labels, range(1, 11), name) % 10  # the digit 0 has the label 10
    return _pixels(images.transpose(3, 2, 0, 1), name), labels


def affnist(data: bytes, name: str) -> tuple[np.ndarray, np.ndarray]:
    variables = _matlab(data, name)
    with failing_as(f"{name} is not affNIST: no affNISTdata with image and label_int"):
        record = variables["affNISTdata"][0, 0]
        images, labels = record["image"], record["label_int"]
    if images.ndim != 2 or len(images) != 1600:
        raise UsageError(f"{name} holds images of shape {images.shape}, not affNIST's (1600, n)")
    return _pixels(images.T.reshape(-1, 1, 40, 40), name), _labels(labels, range(10), name)


def _labels(labels: np.ndarray, known: range, name: str) -> np.ndarray:
    if len(unknown := labels[~np.isin(labels, known)]):
        raise UsageError(f"{name} has the label {unknown[0]}, outside {known[0]} to {known[-1]}")
    return labels.ravel().astype(np.int64)


def _pixels(images: np.ndarray, name: str) -> np.ndarray:
    """Convert to uint8 if nothing is lost. MATLAB files often hold bytes as doubles."""
    if images.dtype.kind in "uif":
        with np.errstate(invalid="ignore"):
            pixels = np.ascontiguousarray(images, np.uint8)
        if images.dtype == np.uint8 or np.array_equal(pixels, images):
            return pixels
    raise UsageError(f"{name} has pixels that are not whole numbers from 0 to 255")


def _matlab(data: bytes, name: str) -> dict[str, Any]:
    import scipy.io

    with failing_as(f"{name} is truncated, or not a MATLAB file of version 5 to 7"):
        return scipy.io.loadmat(io.BytesIO(data))

"""Readers of the image sets' files. Images come back as uint8 `(n, channels, height, width)`."""

import gzip
import io
import math
import struct
import warnings
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_caps.errors import UsageError

CIFAR_RECORD = 1 + 3 * 32 * 32


def read_bytes(path: Path) -> bytes:
    """The contents, unzipped if they are gzipped, whatever the name says."""
    data = path.read_bytes()
    if not data.startswith(b"\x1f\x8b"):
        return data
    try:
        return gzip.decompress(data)
    except (EOFError, OSError, zlib.error):
        raise UsageError(f"{path} is a truncated or damaged gzip file; get it again") from None


def idx_images(data: bytes, name: str) -> np.ndarray:
    count, *sides = _header(data, ">4I", (2051,), name, "an MNIST image file")
    if sides != [28, 28]:
        raise UsageError(f"{name} holds images of {sides[0]}x{sides[1]}, not 28x28")
    return _body(data, 16, "u1", (count, 1, 28, 28), name)


def idx_labels(data: bytes, name: str) -> np.ndarray:
    shape = _header(data, ">2I", (2049,), name, "an MNIST label file")
    return _labels(_body(data, 8, "u1", shape, name), range(10), name)


def cifar(data: bytes, name: str) -> tuple[np.ndarray, np.ndarray]:
    if not data or len(data) % CIFAR_RECORD:
        raise UsageError(
            f"{name} has {len(data):,} bytes, which are not whole CIFAR-10 records of "
            f"{CIFAR_RECORD:,}: it is truncated, or not the binary version"
        )
    records = np.frombuffer(data, "u1").reshape(-1, CIFAR_RECORD)
    return records[:, 1:].reshape(-1, 3, 32, 32), _labels(records[:, 0], range(10), name)


def norb_images(data: bytes, name: str) -> np.ndarray:
    count, *rest = _header(data, "<6I", (0x1E3D4C55, 4), name, "a smallNORB image (dat) file")
    if rest != [2, 96, 96]:
        raise UsageError(f"{name} holds images of shape {tuple(rest)}, not pairs of 96x96")
    return _body(data, 24, "u1", (count, *rest), name)


def norb_labels(data: bytes, name: str) -> np.ndarray:
    # The header has room for three sizes even when there is one dimension.
    count, _, _ = _header(data, "<5I", (0x1E3D4C54, 1), name, "a smallNORB label (cat) file")
    return _labels(_body(data, 20, "<i4", (count,), name), range(5), name)


def svhn(data: bytes, name: str) -> tuple[np.ndarray, np.ndarray]:
    found = _matlab(data, name)
    images, labels = np.asarray(found.get("X")), found.get("y")
    if labels is None or images.ndim != 4 or images.shape[:3] != (32, 32, 3):
        raise UsageError(f"{name} is not SVHN's cropped digits: it needs X (32, 32, 3, n) and y")
    labels = _labels(labels, range(1, 11), name) % 10  # the digit 0 has the label 10
    return _pixels(images.transpose(3, 2, 0, 1), name), labels


def affnist(data: bytes, name: str) -> tuple[np.ndarray, np.ndarray]:
    found = _matlab(data, name)
    try:
        record = found["affNISTdata"][0, 0]
        images, labels = record["image"], record["label_int"]
    except (KeyError, IndexError, ValueError):
        raise UsageError(
            f"{name} is not affNIST: no affNISTdata with image and label_int"
        ) from None
    if images.ndim != 2 or len(images) != 1600:
        raise UsageError(f"{name} holds images of shape {images.shape}, not affNIST's (1600, n)")
    return _pixels(images.T.reshape(-1, 1, 40, 40), name), _labels(labels, range(10), name)


def _header(data: bytes, layout: str, magic: tuple[int, ...], name: str, kind: str) -> list[int]:
    fields = struct.unpack_from(layout, data) if len(data) >= struct.calcsize(layout) else ()
    if fields[: len(magic)] != magic:
        start = f"it begins with {data[:8]!r}" if data else "it is empty"
        raise UsageError(f"{name} is not {kind}: {start}")
    return list(fields[len(magic) :])


def _body(data: bytes, start: int, dtype: str, shape: Any, name: str) -> np.ndarray:
    wanted = start + math.prod(shape) * np.dtype(dtype).itemsize
    if len(data) != wanted:
        fault = "truncated" if len(data) < wanted else "too long"
        raise UsageError(f"{name} is {fault}: {len(data):,} bytes, and its header says {wanted:,}")
    return np.frombuffer(data, dtype, offset=start).reshape(shape)


def _labels(labels: np.ndarray, known: range, name: str) -> np.ndarray:
    if len(unknown := labels[~np.isin(labels, known)]):
        raise UsageError(f"{name} has the label {unknown[0]}, outside {known[0]} to {known[-1]}")
    return labels.ravel().astype(np.int64)


def _pixels(images: np.ndarray, name: str) -> np.ndarray:
    """MATLAB files often hold bytes as doubles."""
    if images.dtype.kind in "uif":
        with np.errstate(invalid="ignore"):
            pixels = np.ascontiguousarray(images, np.uint8)
        if images.dtype == np.uint8 or np.array_equal(pixels, images):
            return pixels
    raise UsageError(f"{name} has pixels that are not whole numbers from 0 to 255")


def _matlab(data: bytes, name: str) -> dict[str, Any]:
    import scipy.io

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return scipy.io.loadmat(io.BytesIO(data))
    except MemoryError:
        raise
    except Exception:  # scipy raises a different kind for each place where a file can end
        raise UsageError(f"{name} is truncated, or not a MATLAB file of version 5 to 7") from None

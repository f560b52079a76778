"""From stored images to what a model is shown.

Every batch is a function of a seed and its number, so a resumed run sees what an unbroken one
would have. The generator is numpy's `RandomState`, whose stream is the same in every release.
"""

import functools
import hashlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import RandomState
from torch import Tensor

from fairseq_caps.errors import UsageError
from fairseq_caps.vision.presets import Task

# Independent streams. Changing one of these, or FIXED_BATCH, changes the test sets.
SPLIT, ORDER, TRAINING, EVALUATION, AFFINE = range(5)
FIXED_BATCH = 100


@dataclass(frozen=True)
class Images:
    pixels: np.ndarray  # uint8 (n, channels, height, width)
    labels: np.ndarray  # int64 (n,)
    custom: bool = False  # not the published set
    classes: tuple[str, ...] = ()  # of a user's folder

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, indices: np.ndarray) -> "Images":
        return Images(self.pixels[indices], self.labels[indices], self.custom, self.classes)

    def digest(self) -> str:
        digest = hashlib.sha256(np.ascontiguousarray(self.pixels).data)
        digest.update(self.labels.astype("<i8").tobytes())
        return digest.hexdigest()[:16]


class Batch(NamedTuple):
    images: Tensor  # (n, channels, size, size), from 0 to 1
    labels: Tensor  # (n, objects)
    parts: Tensor  # (n, objects, channels, size, size): each object alone


def split(images: Images, validation_size: int) -> tuple[Images, Images]:
    """Split off the validation images. They are the same for every seed, so runs are comparable."""
    order = RandomState([SPLIT]).permutation(len(images))
    return images.take(order[validation_size:]), images.take(order[:validation_size])


def training_batch(task: Task, images: Images, size: int, seed: int, step: int) -> Batch:
    """Make batch number `step`, counted from 0, of an endless run of shuffled epochs."""
    epochs, places = np.divmod(np.arange(step * size, (step + 1) * size), len(images))
    indices = [
        _epoch_order(len(images), seed, epoch)[places[epochs == epoch]]
        for epoch in np.unique(epochs)
    ]
    return _compose(task, images, np.concatenate(indices), RandomState([TRAINING, seed, step]))


def fixed_batches(task: Task, images: Images, repeats: int = 1) -> Iterator[Batch]:
    """Yield an evaluation set: each image in order, `repeats` times, the same on every call."""
    for repeat, start in itertools.product(range(repeats), range(0, len(images), FIXED_BATCH)):
        indices = np.arange(start, min(start + FIXED_BATCH, len(images)))
        if task.distorted:
            digits = torch.from_numpy(images.pixels[indices]) / 255
            moved = _distort(digits, RandomState([AFFINE, repeat, start]), task.size)
            yield Batch(moved, torch.from_numpy(images.labels[indices, None]), moved[:, None])
        else:
            random = RandomState([EVALUATION, repeat, start]) if task.scattered else None
            yield _compose(task, images, indices, random)


@functools.lru_cache(maxsize=2)
def _epoch_order(count: int, seed: int, epoch: int) -> np.ndarray:
    return RandomState([ORDER, seed, epoch]).permutation(count)


def _compose(task: Task, images: Images, indices: np.ndarray, random: RandomState | None) -> Batch:
    by_object = [indices]
    if task.objects == 2:
        assert random is not None
        by_object.append(_partners(images.labels, indices, random))
    windows = np.stack([window(task, images.pixels[rows], random) for rows in by_object], axis=1)
    parts = torch.from_numpy(windows) / 255
    labels = torch.from_numpy(images.labels[np.stack(by_object, axis=1)])
    return Batch(parts.sum(1).clamp_(max=1), labels, parts)


def _partners(labels: np.ndarray, indices: np.ndarray, random: RandomState) -> np.ndarray:
    """Draw for each image another of a different class."""
    if labels.min() == labels.max():
        raise UsageError(f"MultiMNIST needs two classes, but all {len(labels):,} images are of one")
    partners = indices.copy()
    while (same := labels[partners] == labels[indices]).any():
        partners[same] = random.randint(len(labels), size=same.sum())
    return partners


def window(task: Task, pixels: np.ndarray, random: RandomState | None = None) -> np.ndarray:
    """Pad each image and cut a window from it: anywhere, or in the middle if `random` is None."""
    padded = np.pad(pixels, [(0, 0), (0, 0), (task.margin,) * 2, (task.margin,) * 2])
    slack = padded.shape[-1] - task.size
    shape = (2, len(pixels))
    top, left = (
        np.full(shape, slack // 2) if random is None else random.randint(0, slack + 1, shape)
    )
    windows = np.lib.stride_tricks.sliding_window_view(padded, (task.size,) * 2, axis=(2, 3))
    return windows[np.arange(len(pixels)), :, top, left]


def _distort(digits: Tensor, random: RandomState, size: int) -> Tensor:
    """Turn, shear, stretch and move each digit at random, keeping all its ink in view."""
    count, side = len(digits), digits.shape[-1]
    angle = np.radians(random.uniform(-20, 20, count))
    shear, stretch = random.uniform(-0.2, 0.2, count), random.uniform(0.8, 1.2, (count, 2, 1))
    cos, sin, ones = np.cos(angle), np.sin(angle), np.ones(count)
    turn = np.array([[cos, -sin], [sin, cos]]).transpose(2, 0, 1)
    slant = np.array([[ones, shear], [np.zeros(count), ones]]).transpose(2, 0, 1)
    matrix = torch.from_numpy(stretch * (slant @ turn))  # (n, 2, 2), on (x, y) from the centre

    moved = _pixel_coordinates(side) @ matrix.mT  # (n, side², 2)
    blank = (digits.amax(1).flatten(1) == 0)[..., None]
    # Interpolation smears a pixel's ink by up to two pixels, once it is stretched and turned.
    reach = (size - 1) / 2 - 1
    least = -reach - moved.masked_fill(blank, reach).amin(1)
    most = reach - moved.masked_fill(blank, -reach).amax(1)
    shift = least + (most - least) * torch.from_numpy(random.uniform(size=(count, 2)))
    sources = (_pixel_coordinates(size) - shift[:, None]) @ matrix.inverse().mT
    grid = (sources / (side / 2)).view(count, size, size, 2).float()
    return F.grid_sample(digits, grid, align_corners=False)


def _pixel_coordinates(side: int) -> Tensor:
    """List each pixel's `(x, y)` from the image's centre, row by row."""
    line = torch.arange(side, dtype=torch.float64) - (side - 1) / 2
    return torch.cartesian_prod(line, line).flip(1)

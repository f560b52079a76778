"""Users' own image files, made to look like the training images, and classified."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from scipy import ndimage

from fairseq_caps.display import progress
from fairseq_caps.errors import UsageError
from fairseq_caps.vision import batches, checkpoints, listing, networks, pictures
from fairseq_caps.vision.presets import DRAWN_ON_BLACK, Task

# MNIST's digits fit a box of 20 pixels, and hardly any has strokes thinner than this.
DIGIT_BOX, THINNEST = 20, 1.8
PAIR_BOX = 24  # the usual extent of two overlapping digits
FAINTEST = 0.05  # of the way from black to white


@dataclass(frozen=True)
class Prediction:
    image: str
    classes: list[str]  # as many as the task has objects in an image, the likeliest first
    scores: dict[str, float]  # of every class


def predict(checkpoint: Path, paths: Sequence[Path], ink: str, device: str) -> list[Prediction]:
    """Classify image files. A folder stands for all the images under it."""
    model = checkpoints.load(checkpoint)
    task = model.settings.resolved_task
    if ink != "auto" and task.dataset != "mnist":
        raise UsageError(f"--ink is for handwritten digits, and {model.path} is for {task.dataset}")
    if task.dataset == "smallnorb" and any(path.is_dir() for path in paths):
        raise UsageError(
            "a folder does not say which files are stereo pairs; name left, then right"
        )
    paths = [
        file for path in paths for file in (listing.image_files(path) if path.is_dir() else [path])
    ]
    per_image = 2 if task.dataset == "smallnorb" else 1
    if len(paths) % per_image:
        raise UsageError(f"smallNORB takes stereo pairs, left then right; got {len(paths)} files")
    groups = [paths[start : start + per_image] for start in range(0, len(paths), per_image)]
    network = model.network.to(networks.pick_device(device))
    all_scores: list[torch.Tensor] = []
    with progress.task("classifying", len(groups)) as show:
        for start in range(0, len(groups), batches.FIXED_BATCH):
            pixels = [
                np.concatenate([prepare(path, task, ink) for path in group])
                for group in groups[start : start + batches.FIXED_BATCH]
            ]
            all_scores += networks.scores(network, torch.from_numpy(np.stack(pixels)), task.objects)
            show(len(all_scores))
    return [
        Prediction(
            " + ".join(map(str, group)),
            [task.classes[index] for index in scores.topk(task.objects).indices],
            dict(zip(task.classes, scores.tolist(), strict=True)),
        )
        for group, scores in zip(groups, all_scores, strict=True)
    ]


def prepare(path: Path, task: Task, ink: str = "auto") -> np.ndarray:
    """Make a file look like the task's images: float32 `(channels, size, size)`, from 0 to 1."""
    colours = pictures.read(path, is_digit=task.dataset == "mnist")
    if task.dataset not in DRAWN_ON_BLACK:
        return batches.window(task, pictures.middle_square(colours, task)[None])[0]
    grey = pictures.to_grey(colours)
    if task.dataset == "fashion-mnist":
        return _garment(grey, task.size)[None]
    strokes = _strokes(_without_frame(grey), ink)
    if strokes is None:
        raise UsageError(f"{path} shows no digit: it is blank, or too faint")
    if task.objects > 1 and strokes.shape == (task.size, task.size):
        return strokes[None]
    return _centre(_fit(strokes, DIGIT_BOX if task.objects == 1 else PAIR_BOX), task.size)[None]


def _garment(grey: np.ndarray, size: int) -> np.ndarray:
    """Fit the whole garment into the square, light on black, as Fashion-MNIST's are."""
    light = 1 - grey if np.median(_border(grey)) > 0.5 else grey
    return np.asarray(ImageOps.pad(Image.fromarray(light), (size, size))).clip(0, 1)


def _border(grey: np.ndarray) -> np.ndarray:
    return np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]])


def _without_frame(grey: np.ndarray) -> np.ndarray:
    """Cut off a thin line on all four sides, such as a form's box or a screenshot's border."""
    inked = np.abs(grey - np.median(grey)) > np.ptp(grey) / 2
    cuts = []
    for shares in (inked.mean(1), inked.mean(0)):
        band = max(2, len(shares) // 10)
        for edge in (shares[:band], shares[::-1][:band]):
            lines = np.flatnonzero(edge > 0.8)
            if not len(lines) or lines[-1] == band - 1:  # none, or too thick for a frame
                return grey
            cuts.append(lines[-1] + 2)  # with its blurred side
    top, bottom, left, right = cuts
    inside = slice(top, -bottom), slice(left, -right)
    return grey[inside] if inked[inside].any() else grey  # an empty frame is a square zero


def _strokes(grey: np.ndarray, ink: str) -> np.ndarray | None:
    """Separate the ink, as 1, from the paper, as 0. Return None if there is no ink."""
    # An opening removes all that is thinner than its window, and leaves the paper and its shadows.
    window = max(3, max(grey.shape) // 2)
    if ink == "auto":
        level = grey - _uneven_light(grey)
        ink = "dark" if np.median(_border(level)) > (level.min() + level.max()) / 2 else "light"
    bright = 1 - grey if ink == "dark" else grey
    strokes = bright - ndimage.grey_opening(bright, size=(window, window))
    floor = np.median(strokes[strokes <= strokes.max() / 2])  # the paper's grain
    if strokes.max() - floor < FAINTEST:
        return None
    return ((strokes - floor) / (strokes.max() - floor)).clip(0, 1)


def _uneven_light(grey: np.ndarray) -> np.ndarray:
    """Estimate the light that falls off evenly from one side."""
    down, across = (np.linspace(0, 1, side) for side in grey.shape)
    rows, columns = np.median(grey[-1] - grey[0]), np.median(grey[:, -1] - grey[:, 0])
    return rows * down[:, None] + columns * across


def _fit(strokes: np.ndarray, box: int) -> np.ndarray:
    """Remove specks, crop, thicken a thin pen, and scale the digit to fit the box."""
    blobs, _ = ndimage.label(strokes > 0.35, np.ones((3, 3)))
    areas = np.bincount(blobs.ravel())
    areas[0] = 0
    kept = (areas >= areas.max() / 20)[blobs]
    strokes = strokes * ndimage.binary_dilation(kept, np.ones((3, 3))) * (strokes > 0.05)
    strokes = _crop(strokes)
    outline = np.hypot(*np.gradient(np.pad(strokes, 2))).sum()
    missing = THINNEST * max(strokes.shape) / box - 2 * strokes.sum() / outline
    if (radius := round(missing / 2)) > 0:
        near = ndimage.distance_transform_edt(np.pad(strokes <= 0.35, radius, constant_values=True))
        strokes = _crop((near <= radius).astype(np.float32))
    height, width = (max(1, round(side * box / max(strokes.shape))) for side in strokes.shape)
    image = Image.fromarray(strokes.astype(np.float32))
    small = np.asarray(image.resize((width, height), Image.Resampling.LANCZOS)).clip(0, 1)
    return small / small.max()


def _crop(strokes: np.ndarray) -> np.ndarray:
    return strokes[ndimage.find_objects((strokes > 0).astype(np.uint8))[0]]


def _centre(digit: np.ndarray, size: int) -> np.ndarray:
    """Place the digit's centre of mass in the middle, as MNIST does."""
    canvas = np.zeros((size, size), np.float32)
    top, left = (
        min(max(round(size / 2 - centre), 0), size - side)
        for centre, side in zip(ndimage.center_of_mass(digit), digit.shape, strict=True)
    )
    canvas[top : top + digit.shape[0], left : left + digit.shape[1]] = digit
    return canvas

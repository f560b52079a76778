"""Reading a user's image file, whatever its format, depth and size."""

import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from fairseq_caps.errors import UsageError
from fairseq_caps.vision import formats
from fairseq_caps.vision.presets import Task

WORKING_SIDE = 1024  # larger images are first shrunk to this
_STORED_SIDE = {"cifar10": 32, "svhn": 32, "smallnorb": 48, "folder": 36}


def middle_square(path: Path, task: Task) -> np.ndarray:
    """Crop and scale an image to the data set's size: `(channels, side, side)`, from 0 to 1."""
    colours, side = read(path), _STORED_SIDE[task.dataset]
    planes = colours.transpose(2, 0, 1) if task.channels == 3 else [to_grey(colours)]
    fitted = [np.asarray(ImageOps.fit(Image.fromarray(plane), (side, side))) for plane in planes]
    return np.stack(fitted).clip(0, 1)


def read(path: Path) -> np.ndarray:
    """Read an image as `(height, width, 3)`, turned upright and made opaque."""
    fault = f"{path} is truncated, or not an image (PNG, JPEG, TIFF, BMP, GIF or WebP)"
    with open(path, "rb") as file, formats.failing_as(fault):
        try:
            image = ImageOps.exif_transpose(Image.open(file))
        except Image.DecompressionBombError:
            raise UsageError(f"{path} has too many pixels; shrink it first") from None
        is_deep = image.mode.startswith(("I", "F"))  # over 8 bits, which RGBA would clip at 255
        image = image.convert("F" if is_deep else "RGBA")
    if (factor := math.ceil(max(image.size) / WORKING_SIDE)) > 1:
        image = image.reduce(factor)
    pixels = np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)
    if is_deep:
        return np.dstack([(pixels - pixels.min()) / (np.ptp(pixels) or 1)] * 3)
    colours, alpha = pixels[..., :3] / 255, pixels[..., 3:] / 255
    visible = colours[alpha[..., 0] >= alpha.max() / 2]
    paper = np.median(visible, axis=0)
    if len(visible) < alpha.size / 2:  # what shows is the ink, so put its opposite behind it
        paper = np.full_like(paper, paper.mean() < 0.5)
    return alpha * colours + (1 - alpha) * paper


def to_grey(colours: np.ndarray) -> np.ndarray:
    return colours @ np.array([0.299, 0.587, 0.114], np.float32)

"""Reading a user's image file, so that a picture gives the same pixels however it was saved."""

import io
import math
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps

from fairseq_caps.errors import UsageError
from fairseq_caps.vision import formats
from fairseq_caps.vision.presets import Task

WORKING_SIDE = 1024  # larger images are first shrunk to this
_STORED_SIDE = {"cifar10": 32, "svhn": 32, "smallnorb": 48}
_NEARLY_WHITE = 230  # of 255
_WHITE, _BLACK = (255, 255, 255), (0, 0, 0)
_PROFILE_SPACES = {"1": "GRAY", "L": "GRAY", "LA": "GRAY", "CMYK": "CMYK"}  # by mode; else RGB
_SRGB_GAMMA = 1 / 2.2


def middle_square(colours: np.ndarray, task: Task) -> np.ndarray:
    """Crop and scale an image to the data set's size: `(channels, side, side)`, from 0 to 1."""
    # A folder's images leave a sixteenth on each side for training to shift its window in.
    side = _STORED_SIDE.get(task.dataset, task.size + 2 * (task.size // 16))
    planes = colours.transpose(2, 0, 1) if task.channels == 3 else [to_grey(colours)]
    fitted = [np.asarray(ImageOps.fit(Image.fromarray(plane), (side, side))) for plane in planes]
    return np.stack(fitted).clip(0, 1)


def read(path: Path, *, is_digit: bool = False) -> np.ndarray:
    """Read an image as a viewer shows it: upright, opaque and in sRGB, `(height, width, 3)`."""
    image, tiff_tags = _open(path)
    info = image.info
    if image.mode.startswith(("I", "F")):  # which Pillow would clip at 255
        image = _to_eight_bits(image, tiff_tags, path)
    with formats.failing_as(f"{path} has a damaged colour profile or mode; save it as sRGB"):
        rgba = image.convert("RGBA")
        rgba = Image.merge("RGBA", (*_to_srgb(image, info).split(), rgba.getchannel("A")))
    if image.has_transparency_data:
        background = _background(np.asarray(rgba), is_digit=is_digit)
        rgba = Image.alpha_composite(Image.new("RGBA", rgba.size, background), rgba)
    return _shrunk(rgba)[..., :3] / 255


def read_as_in_version_1(path: Path) -> np.ndarray:
    """Read an image as the models of checkpoint version 1 saw their folder, faults and all.

    Other pixels would change which images such a run holds out, and so test it on seen ones.
    """
    image, _ = _open(path)
    if image.mode.startswith(("I", "F")):
        grey = np.nan_to_num(_shrunk(image.convert("F")), posinf=0, neginf=0)
        return np.dstack([(grey - grey.min()) / (np.ptp(grey) or 1)] * 3)
    pixels = _shrunk(image.convert("RGBA")) / 255
    colours, alpha = pixels[..., :3], pixels[..., 3:]
    visible = colours[alpha[..., 0] >= alpha.max() / 2]
    paper = np.median(visible, axis=0)
    if len(visible) < alpha.size / 2:
        paper = np.full_like(paper, paper.mean() < 0.5)
    return alpha * colours + (1 - alpha) * paper


def _open(path: Path) -> tuple[Image.Image, dict[int, Any]]:
    """Decode an image and turn it upright. A TIFF comes with its tags."""
    fault = f"{path} is truncated, or not an image (PNG, JPEG, TIFF, BMP, GIF or WebP)"
    with open(path, "rb") as file, formats.failing_as(fault):
        try:
            image = Image.open(file)
        except Image.DecompressionBombError:
            raise UsageError(f"{path} has too many pixels; shrink it first") from None
        return ImageOps.exif_transpose(image), dict(getattr(image, "tag_v2", {}))


def _shrunk(image: Image.Image) -> np.ndarray:
    factor = math.ceil(max(image.size) / WORKING_SIDE)
    return np.asarray(image.reduce(factor), np.float32)


def _to_eight_bits(image: Image.Image, tiff_tags: dict[int, Any], path: Path) -> Image.Image:
    """Scale a deep grey image by its format's white, never by its own contrast."""
    bits = tiff_tags.get(ExifTags.Base.BitsPerSample, (16,))[0]
    is_signed = tiff_tags.get(ExifTags.Base.SampleFormat, (1,))[0] == 2
    values = np.asarray(image, np.float64)
    # Integers keep their highest bits, as Pillow does for deep colour.
    levels = np.round(255 * values) if image.mode == "F" else values // 2 ** (bits - 8)
    is_agreed = image.mode == "F" or (bits <= 16 and not is_signed)
    if not is_agreed or not ((levels >= 0) & (levels <= 255)).all():
        raise UsageError(
            f"{path} has no agreed level for white, since its pixels are signed or 32-bit "
            "integers, or floats outside 0 to 1; save it with 8 or 16 bits"
        )
    if levels.max() < 16 and len(np.unique(values)) > 2 * len(np.unique(levels)):
        raise UsageError(
            f"{path} uses only the darkest sixteenth of its levels, as a 12-bit camera's files do, "
            "and its detail would be lost; scale all your images alike to the full range"
        )
    if tiff_tags.get(ExifTags.Base.PhotometricInterpretation) == 0:  # white is zero
        levels = 255 - levels
    grey = Image.fromarray(levels.astype(np.uint8))
    if (clear := image.info.get("transparency")) is not None:
        grey.putalpha(Image.fromarray(values != clear))
    return grey


def _to_srgb(image: Image.Image, info: dict[Any, Any]) -> Image.Image:
    """Apply the file's colour profile, or else a PNG's gamma."""
    if info.get("icc_profile"):
        source = ImageCms.ImageCmsProfile(io.BytesIO(info["icc_profile"]))
        space = source.profile.xcolor_space.strip()
        # Converters leave behind profiles of another space, which viewers ignore.
        if space == _PROFILE_SPACES.get(image.mode, "RGB") and image.mode != "LAB":
            mode, srgb = "L" if space == "GRAY" else space, ImageCms.createProfile("sRGB")
            return ImageCms.buildTransform(source, srgb, mode, "RGB").point(image.convert(mode))
    rgb = image.convert("RGBA").convert("RGB")
    if "srgb" in info or not info.get("gamma"):
        return rgb
    return rgb.point(lambda level: round(255 * (level / 255) ** (_SRGB_GAMMA / info["gamma"])))


def _background(rgba: np.ndarray, *, is_digit: bool) -> tuple[int, ...]:
    """Choose what shows through: white, unless the picture would be lost on it."""
    alpha = rgba[..., 3]
    is_visible = alpha >= alpha.max() / 2
    visible = rgba[is_visible, :3]
    box = is_visible.any(0).sum() * is_visible.any(1).sum()
    # A sheet with a digit on it, such as a window's screenshot, whose corners must not be ink.
    if is_digit and len(visible) > 0.95 * box and np.ptp(visible, axis=0).max() > 64:
        return tuple(np.median(visible, axis=0).astype(int))
    is_lost = alpha.any() and np.percentile(to_grey(visible), 1) >= _NEARLY_WHITE
    return _BLACK if is_lost else _WHITE


def to_grey(colours: np.ndarray) -> np.ndarray:
    return colours @ np.array([0.299, 0.587, 0.114], np.float32)

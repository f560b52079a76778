"""Reading a user's image file, so that a picture gives the same pixels however it was saved."""

import io
import math
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps

from fairseq_caps.errors import UsageError
from fairseq_caps.vision import formats
from fairseq_caps.vision.presets import FOLDER, Task

WORKING_SIDE = 1024  # larger images are first shrunk to this
_STORED_SIDE = {"cifar10": 32, "svhn": 32, "smallnorb": 48}
_NEARLY_WHITE = 230  # of 255
_WHITE, _BLACK = (255, 255, 255), (0, 0, 0)
_PROFILE_MODES = {"GRAY": "L", "CMYK": "CMYK"}  # by a profile's colour space; else RGB


def middle_square(path: Path, task: Task) -> np.ndarray:
    """Crop and scale an image to the data set's size: `(channels, side, side)`, from 0 to 1."""
    # A folder's images leave a sixteenth on each side for training to shift its window in.
    side = (
        task.size + 2 * (task.size // 16) if task.dataset == FOLDER else _STORED_SIDE[task.dataset]
    )
    colours = read(path, task)
    planes = colours.transpose(2, 0, 1) if task.channels == 3 else [to_grey(colours)]
    fitted = [np.asarray(ImageOps.fit(Image.fromarray(plane), (side, side))) for plane in planes]
    return np.stack(fitted).clip(0, 1)


def read(path: Path, task: Task) -> np.ndarray:
    """Read an image as a viewer shows it: upright, opaque and in sRGB, `(height, width, 3)`."""
    fault = f"{path} is truncated, or not an image (PNG, JPEG, TIFF, BMP, GIF or WebP)"
    with open(path, "rb") as file, formats.failing_as(fault):
        try:
            opened = Image.open(file)
        except Image.DecompressionBombError:
            raise UsageError(f"{path} has too many pixels; shrink it first") from None
        image = ImageOps.exif_transpose(opened)
        if image.mode.startswith(("I", "F")):  # which Pillow would clip at 255
            image = _to_eight_bits(image, getattr(opened, "tag_v2", {}), path)
        rgba = image.convert("RGBA")
    if task.color_profiles and (profile := opened.info.get("icc_profile")):
        with formats.failing_as(f"{path} has a damaged colour profile; save it again as sRGB"):
            rgba = Image.merge("RGBA", (*_to_srgb(image, profile).split(), rgba.getchannel("A")))
    if image.has_transparency_data:
        background = _background(np.asarray(rgba), is_digit=task.dataset == "mnist")
        rgba = Image.alpha_composite(Image.new("RGBA", rgba.size, background), rgba)
    small = rgba.reduce(math.ceil(max(rgba.size) / WORKING_SIDE))
    return np.asarray(small, np.float32)[..., :3] / 255


def _to_eight_bits(image: Image.Image, tiff_tags: dict[int, Any], path: Path) -> Image.Image:
    """Scale a deep grey image by its format's white, never by its own contrast."""
    bits = tiff_tags.get(ExifTags.Base.BitsPerSample, (16,))[0]
    is_signed = tiff_tags.get(ExifTags.Base.SampleFormat, (1,))[0] == 2
    values = np.asarray(image, np.float64)
    levels = np.round(255 * values / (1 if image.mode == "F" else 2**bits - 1))
    is_agreed = image.mode == "F" or (bits <= 16 and not is_signed)
    if not is_agreed or not ((levels >= 0) & (levels <= 255)).all():
        raise UsageError(
            f"{path} has no agreed level for white, since its pixels are signed or 32-bit "
            "integers, or floats outside 0 to 1; save it with 8 or 16 bits"
        )
    if tiff_tags.get(ExifTags.Base.PhotometricInterpretation) == 0:  # white is zero
        levels = 255 - levels
    grey = Image.fromarray(levels.astype(np.uint8))
    if (clear := image.info.get("transparency")) is not None:
        grey.putalpha(Image.fromarray(values != clear))
    return grey


def _to_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
    mode = _PROFILE_MODES.get(source.profile.xcolor_space.strip(), "RGB")
    if (mode == "CMYK") != (image.mode == "CMYK"):  # a converter left the profile behind
        return image.convert("RGB")
    srgb = ImageCms.createProfile("sRGB")
    return ImageCms.buildTransform(source, srgb, mode, "RGB").point(image.convert(mode))


def _background(rgba: np.ndarray, *, is_digit: bool) -> tuple[int, ...]:
    """Choose what shows through: white, unless the picture would be lost on it."""
    alpha = rgba[..., 3]
    is_visible = alpha >= alpha.max() / 2
    visible = rgba[is_visible, :3]
    box = is_visible.any(0).sum() * is_visible.any(1).sum()
    # A sheet with a digit on it, such as a window's screenshot, whose corners must not be ink.
    if is_digit and len(visible) > 0.95 * box and np.ptp(visible, axis=0).max() > 64:
        return tuple(np.median(visible, axis=0).astype(int))
    return _BLACK if alpha.any() and visible.min() >= _NEARLY_WHITE else _WHITE


def to_grey(colours: np.ndarray) -> np.ndarray:
    return colours @ np.array([0.299, 0.587, 0.114], np.float32)

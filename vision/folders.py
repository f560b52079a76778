"""A user's own images: one subfolder a class, under `train` and `test` or with no such split."""

import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fairseq_caps.display import progress
from fairseq_caps.errors import UsageError
from fairseq_caps.vision import pictures
from fairseq_caps.vision.batches import Images
from fairseq_caps.vision.presets import FOLDER, TASKS

_TEST_ONE_IN = 10
# What systems and archivers leave in a folder, besides names that start with a dot.
_JUNK = ("__macosx", "thumbs.db", "desktop.ini")
_OTHER_SPLITS = ("val", "valid", "validation", "dev", "training", "testing")


def training_images(root: Path) -> Images:
    splits = _split_folders(root)
    if splits and "train" not in splits:
        raise UsageError(f"{root} has a folder test, but none named train")
    images = _read(splits["train"]) if splits else _split_by_checksum(root)[0]
    if len(images.classes) < 2:
        raise UsageError(f"{splits.get('train', root)} needs two subfolders or more, one a class")
    if missing := set(range(len(images.classes))) - set(images.labels.tolist()):
        raise UsageError(f"{root}: {images.classes[min(missing)]} has too few images to train on")
    return images


def test_images(root: Path, classes: Sequence[str], trained_on: str) -> Images:
    """Read the test images for a model of these classes. `trained_on` is its images' digest."""
    if not (splits := _split_folders(root)):
        training, test = _split_by_checksum(root)
        if (training.digest(), training.classes) != (trained_on, tuple(classes)):
            raise UsageError(
                f"the model was not trained on {root} as it is now; to test on all of its images, "
                "put its classes in a subfolder named test"
            )
        if not len(test):
            raise UsageError(f"{root} has too few images for any to be held out for a test")
        return test
    if "test" not in splits:
        raise UsageError(f"{root} has no folder test; add one, or use --on validation")
    test = _read(splits["test"], classes)
    if "train" in splits:
        seen = {image.tobytes() for image in _read(splits["train"]).pixels}
        if copies := sum(image.tobytes() in seen for image in test.pixels):
            progress.say(f"warning: {copies:,} of {len(test):,} test images are also under train")
    return test


def _split_folders(root: Path) -> dict[str, Path]:
    """Find the folders train and test. One with no subfolders is a class, such as of trains."""
    nested = {path.name.lower(): path for path in _subfolders(root) if _subfolders(path)}
    splits = {name: path for name, path in nested.items() if name in ("train", "test")}
    if not splits and (names := nested.keys() & set(_OTHER_SPLITS)):
        raise UsageError(f"{nested[min(names)]} looks like a split; name the splits train and test")
    return splits


def _split_by_checksum(root: Path) -> tuple[Images, Images]:
    """Split into training and test images by their pixels, so that copies stay on one side."""
    images = _read(root)
    is_test = np.array([zlib.crc32(image.tobytes()) % _TEST_ONE_IN == 0 for image in images.pixels])
    return images.take(np.flatnonzero(~is_test)), images.take(np.flatnonzero(is_test))


def _read(root: Path, classes: Sequence[str] = ()) -> Images:
    if not (folders := _subfolders(root)):
        raise UsageError(f"{root} has no subfolders; put each class's images in one")
    classes = tuple(classes or (folder.name for folder in folders))
    labelled = []
    for folder in folders:
        if folder.name not in classes:
            raise UsageError(f"{folder} is none of the model's classes, {', '.join(classes)}")
        if not (paths := _files(folder)):
            raise UsageError(f"{folder} holds no images")
        labelled += [(path, classes.index(folder.name)) for path in paths]
    pixels = []
    with progress.task("reading images", len(labelled)) as show:
        for path, _ in labelled:
            pixels.append((255 * pictures.middle_square(path, TASKS[FOLDER])).round().astype("u1"))
            show(len(pixels))
    labels = np.array([label for _, label in labelled], np.int64)
    return Images(np.stack(pixels), labels, classes=classes)


def _files(path: Path) -> list[Path]:
    return [file for entry in _entries(path) for file in _files(entry)] if path.is_dir() else [path]


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in _entries(folder) if path.is_dir()]


def _entries(folder: Path) -> list[Path]:
    paths = sorted(folder.iterdir())
    return [path for path in paths if path.name[0] != "." and path.name.lower() not in _JUNK]

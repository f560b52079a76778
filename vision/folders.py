"""A user's own images: one subfolder a class, under `train` and `test` or with no such split."""

import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fairseq_caps.display import progress
from fairseq_caps.errors import UsageError
from fairseq_caps.vision import pictures
from fairseq_caps.vision.batches import Images
from fairseq_caps.vision.listing import image_files, subfolders
from fairseq_caps.vision.presets import Task

_TEST_ONE_IN = 10
_OTHER_SPLITS = ("val", "valid", "validation", "dev", "training", "testing")


def training_images(root: Path, task: Task) -> Images:
    splits = _split_folders(root)
    if splits and "train" not in splits:
        raise UsageError(f"{root} has a folder test, but none named train")
    images = _read(splits["train"], task) if splits else _split_by_checksum(root, task)[0]
    if len(images.classes) < 2:
        raise UsageError(f"{splits.get('train', root)} needs two subfolders or more, one a class")
    if missing := set(range(len(images.classes))) - set(images.labels.tolist()):
        raise UsageError(f"{root}: {images.classes[min(missing)]} has too few images to train on")
    return images


def test_images(root: Path, task: Task, trained_on: str) -> Images:
    """Read the test images for a model of this task. `trained_on` is its images' digest."""
    if not (splits := _split_folders(root)):
        training, test = _split_by_checksum(root, task)
        if (training.digest(), training.classes) != (trained_on, task.classes):
            raise UsageError(
                f"the model was not trained on {root} as it is now; to test on all of its images, "
                "put its classes in a subfolder named test"
            )
        if not len(test):
            raise UsageError(f"{root} has too few images for any to be held out for a test")
        return test
    if "test" not in splits:
        raise UsageError(f"{root} has no folder test; add one, or use --on validation")
    test = _read(splits["test"], task, task.classes)
    if "train" in splits:
        seen = {image.tobytes() for image in _read(splits["train"], task).pixels}
        if copies := sum(image.tobytes() in seen for image in test.pixels):
            progress.say(f"warning: {copies:,} of {len(test):,} test images are also under train")
    return test


def _split_folders(root: Path) -> dict[str, Path]:
    """Find the folders train and test. One with no subfolders is a class, such as of trains."""
    nested = {path.name.lower(): path for path in subfolders(root) if subfolders(path)}
    splits = {name: path for name, path in nested.items() if name in ("train", "test")}
    if not splits and (names := nested.keys() & set(_OTHER_SPLITS)):
        raise UsageError(f"{nested[min(names)]} looks like a split; name the splits train and test")
    return splits


def _split_by_checksum(root: Path, task: Task) -> tuple[Images, Images]:
    """Split into training and test images by their pixels, so that copies stay on one side."""
    images = _read(root, task)
    is_test = np.array([zlib.crc32(image.tobytes()) % _TEST_ONE_IN == 0 for image in images.pixels])
    return images.take(np.flatnonzero(~is_test)), images.take(np.flatnonzero(is_test))


def _read(root: Path, task: Task, classes: Sequence[str] = ()) -> Images:
    if not (folders := subfolders(root)):
        raise UsageError(f"{root} has no subfolders; put each class's images in one")
    classes = tuple(classes or (folder.name for folder in folders))
    labelled = []
    for folder in folders:
        if folder.name not in classes:
            raise UsageError(f"{folder} is none of the model's classes, {', '.join(classes)}")
        labelled += [(path, classes.index(folder.name)) for path in image_files(folder)]
    pixels = []
    with progress.task("reading images", len(labelled)) as show:
        for path, _ in labelled:
            pixels.append((255 * pictures.middle_square(path, task)).round().astype("u1"))
            show(len(pixels))
    labels = np.array([label for _, label in labelled], np.int64)
    return Images(np.stack(pixels), labels, classes=classes)

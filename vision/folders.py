"""A user's own images: one subfolder a class, under `train` and `test` or with no such split."""

import os
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fairseq_caps.display import progress
from fairseq_caps.errors import UsageError
from fairseq_caps.vision import pictures
from fairseq_caps.vision.batches import Images
from fairseq_caps.vision.listing import image_files, subfolders
from fairseq_caps.vision.presets import FOLDER, TASKS, Task

_TEST_ONE_IN = 10
_USUAL = TASKS[FOLDER]
_OTHER_SPLITS = ("val", "valid", "validation", "dev", "training", "testing")


def training_images(root: Path, task: Task) -> Images:
    splits = _split_folders(root)
    if splits and "train" not in splits:
        raise UsageError(f"{root} has a folder test, but none named train")
    images = _read(splits["train"], task)[0] if splits else _split_by_checksum(root, task)[0]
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
    test, _ = _read(splits["test"], task, task.classes)
    if "train" in splits:
        seen = {image.tobytes() for image in _read(splits["train"], task)[0].pixels}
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
    images, checksums = _read(root, task)
    is_test = checksums % _TEST_ONE_IN == 0
    return images.take(np.flatnonzero(~is_test)), images.take(np.flatnonzero(is_test))


def _read(root: Path, task: Task, classes: Sequence[str] = ()) -> tuple[Images, np.ndarray]:
    """Read the images, with a checksum of each that does not depend on the task's size."""
    if not (folders := subfolders(root)):
        raise UsageError(f"{root} has no subfolders; put each class's images in one")
    classes = tuple(classes or (folder.name for folder in folders))
    labelled = []
    for folder in folders:
        if folder.name not in classes:
            raise UsageError(f"{folder} is none of the model's classes, {', '.join(classes)}")
        if folder.name.encode(errors="replace").decode() != folder.name:
            raise UsageError(f"the name {os.fsencode(folder)!r} is not UTF-8; rename the folder")
        labelled += [(path, classes.index(folder.name)) for path in image_files(folder)]
    read = pictures.read_as_in_version_1 if task.read_as_in_version_1 else pictures.read
    pixels, checksums = [], []
    with progress.task("reading images", len(labelled)) as show:
        for path, _ in labelled:
            colours = read(path)
            pixels.append(_square(colours, task))
            usual = pixels[-1] if task.size == _USUAL.size else _square(colours, _USUAL)
            checksums.append(zlib.crc32(usual.tobytes()))
            show(len(pixels))
    labels = np.array([label for _, label in labelled], np.int64)
    return Images(np.stack(pixels), labels, classes=classes), np.array(checksums)


def _square(colours: np.ndarray, task: Task) -> np.ndarray:
    return (255 * pictures.middle_square(colours, task)).round().astype(np.uint8)

"""The error of trained models, alone and as an ensemble."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from fairseq_caps.display import progress
from fairseq_caps.errors import UsageError
from fairseq_caps.vision import batches, checkpoints, networks
from fairseq_caps.vision.checkpoints import Checkpoint
from fairseq_caps.vision.datasets import Source
from fairseq_caps.vision.presets import FOLDER, TASKS, TRANSFER_SETS, Task, mark_custom
from fairseq_caps.vision.settings import Settings

AFFNIST_COPIES = 32  # of each digit
ImageSet = tuple[str, Task, batches.Images]  # with its name, and how the images are shown


@dataclass(frozen=True)
class ClassResult:
    name: str
    images: int  # that show this class
    errors: int  # in which it was not found
    # In percent, like the 95% interval. Both are None if the set has no image of the class.
    error_percent: float | None
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class Result:
    model: str
    step: int | None  # None for an ensemble
    set: str
    images: int
    errors: int
    error_percent: float
    interval: tuple[float, float]  # 95%, in percent
    classes: list[ClassResult]
    # Counts, with a row for each true class. None where an image has two objects, since two
    # misread digits do not say which was taken for which.
    confusion: list[list[int]] | None
    is_wrong: np.ndarray = field(repr=False, compare=False)  # for each image, in the set's order


def evaluate(
    paths: Sequence[Path],
    source: Source,
    device: str,
    on: Sequence[str] | None,
    ensemble: bool,
    repeats: int,
) -> list[Result]:
    """Measure each model's error on each set. All models see the same images."""
    torch_device = networks.pick_device(device)
    models = [checkpoints.load(path) for path in paths]
    settings = models[0].settings
    if on is None:
        on = ["test"]
        if settings.task == "mnist-placed":
            on += TRANSFER_SETS if source.has_affnist() else ["mnist-affine"]
    _check_request(models, on, ensemble, repeats)
    sets = [load_set(name, settings, source) for name in dict.fromkeys(on)]
    for model in models:
        model.network.to(torch_device)
        if shortfall := model.progress.describe_shortfall(model.settings.stop_at):
            progress.say(f"warning: {model.path} {shortfall}")
    return [result for test_set in sets for result in measure(models, test_set, repeats, ensemble)]


def wilson(share: float, count: int) -> tuple[float, float]:
    """Compute Wilson's 95% interval for a share of `count` independent trials."""
    spread = 1.959964**2 / count
    half = math.sqrt(spread * share * (1 - share) + spread**2 / 4)
    low, high = ((share + spread / 2 + side * half) / (1 + spread) for side in (-1, 1))
    return max(0.0, low), min(1.0, high)


def _check_request(
    models: Sequence[Checkpoint], on: Sequence[str], ensemble: bool, repeats: int
) -> None:
    first = models[0]
    for other in models[1:]:
        a, b = first.settings, other.settings
        if a.task != b.task:
            raise UsageError(f"{first.path} is for {a.task} but {other.path} is for {b.task}")
        if a.task == FOLDER and (a.data, a.classes) != (b.data, b.classes):
            raise UsageError(
                f"{first.path} and {other.path} were trained on different images or sizes"
            )
        if a.task == FOLDER and a.resolved_task != b.resolved_task:
            raise UsageError(
                f"{first.path} and {other.path} read images differently; test each alone"
            )
        if "validation" in on and (a.data, a.validation_size) != (b.data, b.validation_size):
            raise UsageError(f"{first.path} and {other.path} have different validation images")
    distinct = {model.path.resolve() for model in models}
    if ensemble and len(distinct) < max(2, len(models)):
        raise UsageError("--ensemble needs two or more runs, each named once")
    task = first.settings.task
    for name in on:
        if name in TRANSFER_SETS and task != "mnist-placed":
            raise UsageError(
                f"--on {name} needs a model of the task mnist-placed (--preset affnist); "
                f"{first.path} is for {task}"
            )
    if repeats > 1 and not TASKS[task].scattered:
        raise UsageError(f"--repeats is for sets that are made on the fly, and {task} is not")


def load_set(name: str, settings: Settings, source: Source) -> ImageSet:
    task = TRANSFER_SETS.get(name, settings.resolved_task)
    if name != "validation":
        images = source.test_images(task, settings.data)
    else:
        images = source.training_images(task)
        if images.digest() != settings.data:
            raise UsageError(
                f"these {task.dataset} training images are not the ones that the model was trained "
                "on, so they do not hold its validation images; check --data-dir"
            )
        images = batches.split(images, settings.validation_size)[1]
    label = name if name in TRANSFER_SETS else f"{settings.task} {name}"
    return mark_custom(label, images.custom), task, images


def measure(
    models: Sequence[Checkpoint], image_set: ImageSet, repeats: int = 1, ensemble: bool = False
) -> Iterator[Result]:
    name, task, images = image_set
    repeats = repeats if task.scattered else 1
    rows: list[tuple[str, int | None]] = [
        (mark_custom(model.path, model.settings.custom_data), model.progress.step)
        for model in models
    ]
    if ensemble:
        is_custom = any(model.settings.custom_data for model in models)
        rows.append((mark_custom(f"ensemble of {len(models)}", is_custom), None))
    tallies, done = [_Tally(task, len(images) * repeats) for _ in rows], 0
    with progress.task(name, len(images) * repeats) as show:
        for pixels, labels, _ in batches.fixed_batches(task, images, repeats):
            scores = [networks.scores(model.network, pixels, task.objects) for model in models]
            if ensemble:
                scores.append(sum(scores[1:], scores[0]))
            for tally, row_scores in zip(tallies, scores, strict=True):
                tally.add(done, row_scores, labels)
            show(done := done + len(pixels))
    # Images that are made from the same digit are not independent trials.
    copies = AFFNIST_COPIES if task.dataset == "affnist" else repeats
    for (label, step), tally in zip(rows, tallies, strict=True):
        total, errors = len(tally.is_wrong), int(tally.is_wrong.sum())
        classes = [
            ClassResult(name, shown, missed, *_error(missed, shown, copies))
            if shown
            else ClassResult(name, 0, 0, None, None)
            for name, shown, missed in zip(task.classes, *tally.by_class.tolist(), strict=True)
        ]
        confusion = tally.confusion.tolist() if task.objects == 1 else None
        error = _error(errors, total, copies)
        yield Result(label, step, name, total, errors, *error, classes, confusion, tally.is_wrong)


def _error(errors: int, images: int, copies: int) -> tuple[float, tuple[float, float]]:
    """Give the error and its interval in percent, counting `copies` images as one trial."""
    low, high = wilson(errors / images, math.ceil(images / copies))
    return 100 * errors / images, (100 * low, 100 * high)


class _Tally:
    """One model's mistakes on a set, by image and by class."""

    def __init__(self, task: Task, images: int) -> None:
        classes = len(task.classes)
        self.is_wrong = np.zeros(images, bool)
        self.by_class = np.zeros((2, classes), int)  # times shown, and times missed
        self.confusion = np.zeros((classes, classes), int)

    def add(self, start: int, scores: torch.Tensor, labels: torch.Tensor) -> None:
        is_missed, truth = ~networks.is_found(scores, labels).numpy(), labels.numpy()
        self.is_wrong[start : start + len(truth)] = is_missed.any(1)
        np.add.at(self.by_class[0], truth, 1)
        np.add.at(self.by_class[1], truth, is_missed)
        np.add.at(self.confusion, (truth[:, 0], scores.topk(1).indices[:, 0].numpy()), 1)

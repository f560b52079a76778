"""The error of trained models, alone and as an ensemble."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fairseq_caps.display import progress
from fairseq_caps.errors import UsageError
from fairseq_caps.vision import batches, checkpoints, networks
from fairseq_caps.vision.checkpoints import Checkpoint
from fairseq_caps.vision.datasets import Source
from fairseq_caps.vision.presets import FOLDER, TASKS, TRANSFER_SETS, Task, mark_custom
from fairseq_caps.vision.settings import Settings

AFFNIST_COPIES = 32  # of each digit
_TestSet = tuple[str, Task, batches.Images]  # with its name, and how the images are shown


@dataclass(frozen=True)
class Result:
    model: str
    step: int | None  # None for an ensemble
    set: str
    images: int
    errors: int
    error_percent: float
    interval: tuple[float, float]  # 95%, in percent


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
    sets = [_load_set(name, settings, source) for name in dict.fromkeys(on)]
    for model in models:
        model.network.to(torch_device)
        if shortfall := model.progress.describe_shortfall(model.settings.stop_at):
            progress.say(f"warning: {model.path} {shortfall}")
    return [result for test_set in sets for result in _measure(models, test_set, repeats, ensemble)]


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
            raise UsageError(f"{first.path} and {other.path} were trained on different images")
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


def _load_set(name: str, settings: Settings, source: Source) -> _TestSet:
    task = TRANSFER_SETS.get(name, settings.resolved_task)
    if name != "validation":
        images = source.test_images(settings, task.dataset)
    else:
        images = source.load(task.dataset, "train")
        if images.digest() != settings.data:
            raise UsageError(
                f"these {task.dataset} training images are not the ones that the model was trained "
                "on, so they do not hold its validation images; check --data-dir"
            )
        images = batches.split(images, settings.validation_size)[1]
    label = name if name in TRANSFER_SETS else f"{settings.task} {name}"
    return mark_custom(label, images.custom), task, images


def _measure(
    models: Sequence[Checkpoint], test_set: _TestSet, repeats: int, ensemble: bool
) -> Iterator[Result]:
    name, task, images = test_set
    repeats = repeats if task.scattered else 1
    rows: list[tuple[str, int | None]] = [
        (mark_custom(model.path, model.settings.custom_data), model.progress.step)
        for model in models
    ]
    if ensemble:
        is_custom = any(model.settings.custom_data for model in models)
        rows.append((mark_custom(f"ensemble of {len(models)}", is_custom), None))
    errors, done, total = [0] * len(rows), 0, len(images) * repeats
    with progress.task(name, total) as show:
        for pixels, labels, _ in batches.fixed_batches(task, images, repeats):
            scores = [networks.scores(model.network, pixels, task.objects) for model in models]
            if ensemble:
                scores.append(sum(scores[1:], scores[0]))
            for row, row_scores in enumerate(scores):
                errors[row] += networks.count_errors(row_scores, labels)
            show(done := done + len(pixels))
    # Images that are made from the same digit are not independent trials.
    originals = math.ceil(len(images) / (AFFNIST_COPIES if task.dataset == "affnist" else 1))
    for (label, step), count in zip(rows, errors, strict=True):
        low, high = wilson(count / total, originals)
        yield Result(label, step, name, total, count, 100 * count / total, (100 * low, 100 * high))

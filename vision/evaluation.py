"""The error of trained models, alone and as an ensemble."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fairseq_caps.display import progress
from fairseq_caps.download import Folder
from fairseq_caps.errors import UsageError
from fairseq_caps.vision import batches, checkpoints, datasets, networks
from fairseq_caps.vision.checkpoints import Checkpoint
from fairseq_caps.vision.presets import CUSTOM, TASKS, TRANSFER_SETS, Task
from fairseq_caps.vision.settings import Settings

AFFNIST_COPIES = 32  # of each digit


@dataclass(frozen=True)
class Result:
    model: str
    step: int | None  # None for an ensemble
    set: str
    images: int
    errors: int
    error_percent: float
    interval: tuple[float, float]  # 95%, in percent


@dataclass(frozen=True)
class _TestSet:
    name: str
    batches: Iterator[batches.Batch]
    images: int
    originals: int  # the independent images that it was made from


def evaluate(
    paths: Sequence[Path],
    *,
    on: Sequence[str] | None = None,
    ensemble: bool = False,
    repeats: int = 1,
    data_dir: Folder = None,
    custom_data: bool = False,
    device: str = "auto",
) -> list[Result]:
    """One result for each set and model. All models see the same images."""
    chosen = networks.pick_device(device)
    models = [checkpoints.load(path) for path in paths]
    settings = models[0].settings
    if on is None:
        on = ["test"]
        if settings.task == "mnist-placed":
            on += TRANSFER_SETS if datasets.has_affnist(data_dir) else TRANSFER_SETS[:1]
    _check_request(models, on, ensemble, repeats)
    sets = [_load_set(name, settings, repeats, data_dir, custom_data) for name in dict.fromkeys(on)]
    for model in models:
        model.network.to(chosen)
        if miss := model.progress.describe_miss(model.settings.stop_at):
            progress.say(f"warning: {model.path} {miss}")
    return [result for each in sets for result in _measure(models, each, ensemble)]


def wilson(share: float, count: int) -> tuple[float, float]:
    """Wilson's 95% interval for a share of `count` independent trials."""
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
        if "validation" in on and (a.data, a.validation_size) != (b.data, b.validation_size):
            raise UsageError(f"{first.path} and {other.path} have different validation images")
    if ensemble and not 1 < len({model.path.resolve() for model in models}) == len(models):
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


def _load_set(
    name: str, settings: Settings, repeats: int, data_dir: Folder, custom: bool
) -> _TestSet:
    task = TASKS[settings.task]
    dataset = "affnist" if name == "affnist" else task.dataset
    split = "train" if name == "validation" else "test"
    images = datasets.load(dataset, split, data_dir=data_dir, custom_data=custom)
    if name == "validation":
        if images.digest() != settings.data:
            raise UsageError(
                f"these {dataset} training images are not the ones that the model was trained on, "
                "so they do not hold its validation images; check --data-dir"
            )
        images = batches.split(images, settings.validation_size)[1]
    label = name if name in TRANSFER_SETS else f"{settings.task} {name}"
    label += CUSTOM * images.custom
    count = len(images)
    if name == "affnist":
        whole = batches.fixed_batches(Task(dataset, task.size), images)
        return _TestSet(label, whole, count, math.ceil(count / AFFNIST_COPIES))
    if name == "mnist-affine":
        return _TestSet(label, batches.affine_batches(images, repeats), count * repeats, count)
    return _TestSet(label, batches.fixed_batches(task, images, repeats), count * repeats, count)


def _measure(models: Sequence[Checkpoint], data: _TestSet, ensemble: bool) -> Iterator[Result]:
    errors, done = [0] * (len(models) + 1), 0
    with progress.task(data.name, data.images) as show:
        for images, labels, _ in data.batches:
            found = [networks.scores(model.network, images, labels.shape[1]) for model in models]
            for index, each in enumerate([*found, sum(found[1:], found[0])]):
                errors[index] += networks.count_errors(each, labels)
            show(done := done + len(images))
    rows: list[tuple[str, int | None]] = [
        (f"{each.path}{CUSTOM * each.settings.custom_data}", each.progress.step) for each in models
    ]
    if ensemble:
        custom = any(each.settings.custom_data for each in models)
        rows.append((f"ensemble of {len(models)}{CUSTOM * custom}", None))
    for (name, step), count in zip(rows, errors, strict=False):
        low, high = wilson(count / data.images, data.originals)
        percent = 100 * count / data.images
        yield Result(name, step, data.name, data.images, count, percent, (100 * low, 100 * high))

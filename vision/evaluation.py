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
from fairseq_caps.vision.presets import CUSTOM, FOLDER, TASKS, TRANSFER_SETS, Task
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
    """One result for each set and model. All models see the same images."""
    chosen = networks.pick_device(device)
    models = [checkpoints.load(path) for path in paths]
    settings = models[0].settings
    if on is None:
        on = ["test"]
        if settings.task == "mnist-placed":
            on += TRANSFER_SETS if source.has_affnist() else ["mnist-affine"]
    _check_request(models, on, ensemble, repeats)
    sets = [_load_set(name, settings, source) for name in dict.fromkeys(on)]
    for model in models:
        model.network.to(chosen)
        if miss := model.progress.describe_miss(model.settings.stop_at):
            progress.say(f"warning: {model.path} {miss}")
    return [result for each in sets for result in _measure(models, each, repeats, ensemble)]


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
        if a.task == FOLDER and (a.data, a.classes) != (b.data, b.classes):
            raise UsageError(f"{first.path} and {other.path} were trained on different images")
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


def _load_set(name: str, settings: Settings, source: Source) -> _TestSet:
    task = TRANSFER_SETS.get(name, settings.shown)
    if name != "validation":
        images = source.unseen_by(settings, task.dataset)
    else:
        images = source.load(task.dataset, "train")
        if images.digest() != settings.data:
            raise UsageError(
                f"these {task.dataset} training images are not the ones that the model was trained "
                "on, so they do not hold its validation images; check --data-dir"
            )
        images = batches.split(images, settings.validation_size)[1]
    label = name if name in TRANSFER_SETS else f"{settings.task} {name}"
    return label + CUSTOM * images.custom, task, images


def _measure(
    models: Sequence[Checkpoint], test_set: _TestSet, repeats: int, ensemble: bool
) -> Iterator[Result]:
    name, task, images = test_set
    repeats = repeats if task.scattered else 1
    errors, done, total = [0] * (len(models) + 1), 0, len(images) * repeats
    with progress.task(name, total) as show:
        for shown, labels, _ in batches.fixed_batches(task, images, repeats):
            found = [networks.scores(model.network, shown, task.objects) for model in models]
            for index, each in enumerate([*found, sum(found[1:], found[0])]):
                errors[index] += networks.count_errors(each, labels)
            show(done := done + len(shown))
    rows: list[tuple[str, int | None]] = [
        (f"{each.path}{CUSTOM * each.settings.custom_data}", each.progress.step) for each in models
    ]
    if ensemble:
        custom = any(each.settings.custom_data for each in models)
        rows.append((f"ensemble of {len(models)}{CUSTOM * custom}", None))
    originals = math.ceil(len(images) / (AFFNIST_COPIES if task.dataset == "affnist" else 1))
    for (model, step), count in zip(rows, errors, strict=False):
        low, high = wilson(count / total, originals)
        yield Result(model, step, name, total, count, 100 * count / total, (100 * low, 100 * high))

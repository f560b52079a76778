"""The paper's experiments, as data. Imports no torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

DIGITS = tuple("0123456789")
FOLDER = "folder"  # the task, and the data set, of a user's own image files
DRAWN_ON_BLACK = ("mnist", "fashion-mnist")  # the other sets are standardised image by image


def mark_custom(name: object, is_custom: bool) -> str:
    """Label a set that is not the published one, or a model that was trained on such a set."""
    return f"{name} (custom data)" if is_custom else str(name)


@dataclass(frozen=True)
class Task:
    """What a model is shown. Training takes any window of an image, and evaluation the middle."""

    dataset: str
    size: int  # of the window
    margin: int = 0  # black pixels around the image
    channels: int = 1
    classes: tuple[str, ...] = DIGITS
    objects: int = 1  # in each image
    scattered: bool = False  # evaluation, too, takes any window, by a fixed seed
    distorted: bool = False  # evaluation takes affine transforms in place of windows
    read_as_in_version_1: bool = False  # the folder, for a model that was trained on it so


TASKS = {
    "mnist": Task("mnist", 28, margin=2),
    "multimnist": Task("mnist", 36, margin=8, objects=2, scattered=True),
    "mnist-placed": Task("mnist", 40, margin=12, scattered=True),
    "fashion-mnist": Task(
        "fashion-mnist",
        28,
        margin=2,
        classes=(
            *("top", "trouser", "pullover", "dress", "coat"),
            *("sandal", "shirt", "sneaker", "bag", "boot"),
        ),
    ),
    "cifar10": Task(
        "cifar10",
        24,
        channels=3,
        classes=(
            *("airplane", "automobile", "bird", "cat", "deer"),
            *("dog", "frog", "horse", "ship", "truck"),
        ),
    ),
    "smallnorb": Task(
        "smallnorb", 32, channels=2, classes=("animal", "human", "airplane", "truck", "car")
    ),
    "svhn": Task("svhn", 32, channels=3),
    FOLDER: Task(FOLDER, 32, channels=3, classes=()),  # a run's settings have the classes
}
# What a model of the task `mnist-placed` is also tested on.
TRANSFER_SETS = {
    "mnist-affine": Task("mnist", 40, scattered=True, distorted=True),
    "affnist": Task("affnist", 40),
}

MULTIMNIST_CNN: dict[str, Any] = {
    "conv_channels": (512, 256),
    "kernels": (9, 5),
    "pooling": True,
    "dense_sizes": (1024,),
    "dropout": 0.0,
}


@dataclass(frozen=True)
class Preset:
    task: str
    capsnet: Mapping[str, Any] = field(default_factory=dict)
    cnn: Mapping[str, Any] | None = None  # None: a pooling CNN of the CapsNet's size
    steps: int = 300_000
    batch_size: int = 128
    optimizer: str = "adam"
    weight_decay: float = 0.0
    ema_decay: float = 0.0  # 0: the weights are not averaged
    reconstruction_weight: float = 0.0005
    lr: float = 1e-3
    schedule: str = "exponential"
    warmup: int = 0
    validate_every: int | None = None  # None: once an epoch
    stop_at: float | None = None


PRESETS = {
    "mnist": Preset("mnist", cnn={}),
    "mnist-fast": Preset(
        "mnist",
        cnn={},
        steps=5400,
        batch_size=256,
        optimizer="muon",
        weight_decay=0.05,
        ema_decay=0.998,
        reconstruction_weight=0.005,
        lr=0.01,
        schedule="linear",
        warmup=100,
        validate_every=450,
    ),
    "mnist-no-decoder": Preset("mnist", {"reconstruction": False}, cnn={}),
    "mnist-1-round": Preset("mnist", {"iterations": 1}, cnn={}),
    "mnist-1-round-no-decoder": Preset("mnist", {"iterations": 1, "reconstruction": False}, cnn={}),
    "multimnist": Preset("multimnist", cnn=MULTIMNIST_CNN),
    "fashion-mnist": Preset("fashion-mnist"),
    "affnist": Preset("mnist-placed", stop_at=99.2),
    "cifar10": Preset(
        "cifar10",
        {
            "primary_types": 64,
            "none_of_the_above": True,
            "padding": "same",
            "reconstruction": False,
        },
    ),
    "smallnorb": Preset("smallnorb"),
    "svhn": Preset(
        "svhn", {"conv_channels": 64, "primary_types": 16, "primary_size": 6, "class_size": 8}
    ),
    "narrow": Preset(
        "mnist",
        {"conv_channels": 32, "primary_types": 4},
        steps=800,
        optimizer="muon",
        weight_decay=0.1,
        lr=0.02,
        schedule="cosine",
        warmup=30,
    ),
}

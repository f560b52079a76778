"""All that decides a training's result: a preset, with the user's changes, for certain images."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fairseq_caps.errors import UsageError
from fairseq_caps.vision import networks
from fairseq_caps.vision.batches import Images
from fairseq_caps.vision.presets import TASKS, Preset, Task

VALIDATION_SIZE = 5000


@dataclass(frozen=True)
class Settings:
    """A training's settings, as every checkpoint stores them."""

    task: str
    model: str  # capsnet or cnn
    network: dict[str, Any]  # every argument of CapsNet or ConvNet but the back end
    steps: int
    batch_size: int
    optimizer: str  # adam or muon
    weight_decay: float
    ema_decay: float  # 0: the weights are not averaged
    lr: float
    schedule: str
    warmup: int
    cpu_precision: str  # of the products in a training step on a CPU: fp32 or bf16
    reconstruction_weight: float
    validation_size: int
    validate_every: int
    stop_at: float | None
    seed: int
    data: str  # a digest of the training file's images and labels
    custom_data: bool  # they are not the published ones
    classes: Sequence[str] = ()  # of a user's folder
    began_in_version_1: bool = False  # of the checkpoint, so it keeps the defaults of that time

    @property
    def resolved_task(self) -> Task:
        task = TASKS[self.task]
        return replace(
            task,
            size=self.network["image_size"],
            classes=tuple(self.classes) or task.classes,
            read_as_in_version_1=self.began_in_version_1,
        )

    @classmethod
    def from_preset(
        cls,
        preset: Preset,
        task: Task,
        images: Images,
        changes: Mapping[str, Any],
    ) -> "Settings":
        """Apply `changes` to the preset's fields, and their `network` to its CapsNet's arguments.

        They may give `epochs` in place of `steps`.
        """
        values = {
            **{name: value for name, value in vars(preset).items() if name in cls.__annotations__},
            "model": "capsnet",
            "cpu_precision": "fp32",
            "validation_size": min(VALIDATION_SIZE, math.ceil(len(images) / 10)),
            "seed": 1,
            **changes,
        }
        training_size = len(images) - values["validation_size"]
        if training_size < 1:
            raise UsageError(
                f"--validation-size {values['validation_size']} leaves none of the "
                f"{len(images):,} images to train on"
            )
        if epochs := values.pop("epochs", None):
            values["steps"] = math.ceil(epochs * training_size / values["batch_size"])
        epoch = math.ceil(training_size / values["batch_size"])
        values["validate_every"] = values["validate_every"] or epoch
        task = replace(task, classes=images.classes or task.classes)
        arguments = networks.constructor_arguments(
            values["model"], preset, task, changes.get("network", {})
        )
        if "reconstruction_weight" in changes and not arguments.get("reconstruction"):
            raise UsageError("--reconstruction-weight would do nothing: this model has no decoder")
        values |= {"data": images.digest(), "custom_data": images.custom, "classes": images.classes}
        values["network"] = arguments
        return cls(**values)

    def learning_rate(self, step: int) -> float:
        """Compute the rate of update `step`, counted from 0."""
        if self.schedule == "cosine":
            decay = (1 + math.cos(math.pi * step / self.steps)) / 2
        elif self.schedule == "linear":
            decay = 1 - step / self.steps
        else:
            decay = 0.96 ** (step / 2000)
        return self.lr * decay * min(1, (step + 1) / max(1, self.warmup))

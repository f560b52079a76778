"""All that decides a training's result: a preset, with the user's changes, for certain images."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fairseq_caps.errors import UsageError
from fairseq_caps.vision import networks
from fairseq_caps.vision.batches import Images
from fairseq_caps.vision.presets import PRESETS, TASKS, Task

VALIDATION_SIZE = 5000
_FROM_PRESET = ("task", "steps", "lr", "schedule", "warmup", "stop_at")


@dataclass(frozen=True)
class Settings:
    """A training's settings, as every checkpoint stores them."""

    task: str
    model: str  # capsnet or cnn
    network: dict[str, Any]  # every argument of CapsNet or ConvNet but the back end
    steps: int
    batch_size: int
    lr: float
    schedule: str
    warmup: int
    reconstruction_weight: float
    validation_size: int
    validate_every: int
    stop_at: float | None
    seed: int
    data: str  # a digest of the training file's images and labels
    custom_data: bool  # they are not the published ones
    classes: Sequence[str] = ()  # of a user's folder

    @property
    def resolved_task(self) -> Task:
        return _resolve_task(self.task, self.classes)

    @classmethod
    def from_preset(
        cls,
        preset: str,
        images: Images,
        *,
        network: Mapping[str, Any] | None = None,
        epochs: float | None = None,
        **changes: Any,
    ) -> "Settings":
        """Apply `changes` to the preset's fields, and `network` to its CapsNet's arguments."""
        base = PRESETS[preset]
        values = {
            **{name: getattr(base, name) for name in _FROM_PRESET},
            "model": "capsnet",
            "batch_size": 128,
            "reconstruction_weight": 0.0005,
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
        if epochs is not None:
            values["steps"] = math.ceil(epochs * training_size / values["batch_size"])
        values.setdefault("validate_every", math.ceil(training_size / values["batch_size"]))
        task = _resolve_task(values["task"], images.classes)
        arguments = networks.constructor_arguments(values["model"], base, task, network or {})
        if "reconstruction_weight" in changes and not arguments.get("reconstruction"):
            raise UsageError("--reconstruction-weight would do nothing: this model has no decoder")
        values |= {"data": images.digest(), "custom_data": images.custom, "classes": images.classes}
        return cls(network=arguments, **values)

    def learning_rate(self, step: int) -> float:
        """Compute the rate of update `step`, counted from 0."""
        if self.schedule == "cosine":
            decay = (1 + math.cos(math.pi * step / self.steps)) / 2
        else:
            decay = 0.96 ** (step / 2000)
        return self.lr * decay * min(1, (step + 1) / max(1, self.warmup))


def _resolve_task(name: str, folder_classes: Sequence[str]) -> Task:
    return replace(TASKS[name], classes=tuple(folder_classes) or TASKS[name].classes)

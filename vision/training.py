"""The training loop. The same command again goes on from where it was stopped."""

import dataclasses
import math
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from fairseq_caps import files
from fairseq_caps.errors import UsageError
from fairseq_caps.vision import batches, checkpoints, networks
from fairseq_caps.vision.checkpoints import BEST, LAST, Progress
from fairseq_caps.vision.datasets import Images
from fairseq_caps.vision.presets import PRESETS, TASKS, Settings

METRICS = "metrics.json"
SAVE_SECONDS = 120.0
VALIDATION_SIZE = 5000


def settle(
    preset: str,
    images: Images,
    *,
    task: str | None = None,
    model: str = "capsnet",
    network: Mapping[str, Any] | None = None,
    epochs: float | None = None,
    **given: Any,
) -> Settings:
    """A preset's settings for these training images, with every given one that is not None."""
    base = PRESETS[preset]
    task = task or base.task
    values = {
        **{name: getattr(base, name) for name in ("steps", "lr", "schedule", "warmup", "stop_at")},
        "batch_size": 128,
        "reconstruction_weight": 0.0005,
        "validation_size": min(VALIDATION_SIZE, math.ceil(len(images) / 10)),
        "seed": 1,
        **{name: value for name, value in given.items() if value is not None},
    }
    left = len(images) - values["validation_size"]
    if left < 1:
        raise UsageError(
            f"--validation-size {values['validation_size']} leaves none of the "
            f"{len(images):,} images to train on"
        )
    if epochs is not None:
        values["steps"] = math.ceil(epochs * left / values["batch_size"])
    values.setdefault("validate_every", math.ceil(left / values["batch_size"]))
    arguments = networks.arguments(model, base, TASKS[task], network or {})
    if given.get("reconstruction_weight") and not arguments.get("reconstruction"):
        raise UsageError("--reconstruction-weight would do nothing: this model has no decoder")
    return Settings(
        task=task,
        model=model,
        network=arguments,
        data=images.digest(),
        custom_data=images.custom,
        **values,
    )


def learning_rate(settings: Settings, step: int) -> float:
    """The rate of update `step`, from 0."""
    if settings.schedule == "cosine":
        decay = (1 + math.cos(math.pi * step / settings.steps)) / 2
    else:
        decay = 0.96 ** (step / 2000)
    return settings.lr * decay * min(1, (step + 1) / max(1, settings.warmup))


def best(progress: Progress) -> dict[str, Any] | None:
    """The validation with the fewest errors; of equals, the last."""
    return min(reversed(progress.history), key=lambda entry: entry["errors"], default=None)


def shortfall(settings: Settings, progress: Progress) -> str | None:
    """In words, if the best validation is short of `stop_at`; comparisons rest on reaching it."""
    entry = best(progress)
    accuracy = 100 * (entry["images"] - entry["errors"]) / entry["images"] if entry else 0
    if settings.stop_at is None or accuracy >= settings.stop_at:
        return None
    return f"reached {accuracy:.2f}% on validation, short of its --stop-at {settings.stop_at:g}"


class Run:
    """One training, in its folder. The caller holds the folder's lock."""

    def __init__(self, folder: Path, settings: Settings, images: Images, device: torch.device):
        self.folder, self.settings, self.device = folder, settings, device
        self.task = TASKS[settings.task]
        self.training, self.validation = batches.split(images, settings.validation_size)
        saved = checkpoints.load(folder / LAST) if (folder / LAST).exists() else None
        if saved and saved.progress.step == 0 and not (folder / BEST).exists():
            saved = None  # a false start holds nothing to keep, so the settings may change
        if saved:
            _check_same(saved, settings)
            self.network, self.progress = saved.network, saved.progress
        else:
            for name in BEST, METRICS:
                if (folder / name).exists() and not (folder / LAST).exists():
                    raise UsageError(
                        f"{folder} holds {name} but no {LAST} to go on from; choose another --out"
                    )
            torch.manual_seed(settings.seed)
            self.network = networks.KINDS[settings.model](**settings.network)
            self.progress = Progress()
        self.network.to(device)
        self.optimizer = torch.optim.Adam(self.network.parameters(), fused=True)
        if saved and saved.optimizer:
            self.optimizer.load_state_dict(saved.optimizer)
        # Also after a resume: a kill may have come between the checkpoint and the metrics.
        self._save()

    @property
    def finished(self) -> bool:
        stop_at, history = self.settings.stop_at, self.progress.history
        if stop_at is not None and history:
            right = history[-1]["images"] - history[-1]["errors"]
            if 100 * right / history[-1]["images"] >= stop_at:
                return True
        return self.progress.step >= self.settings.steps

    def train(
        self, on_step: Callable[[float], None], on_validation: Callable[[dict[str, Any]], None]
    ) -> None:
        settings, progress = self.settings, self.progress
        saved_at = time.monotonic()
        while not self.finished:
            start = time.monotonic()
            on_step(self._step())
            due = progress.step % settings.validate_every == 0 or progress.step == settings.steps
            if due:
                progress.history.append(self._validate())
                progress.loss_sum = 0.0
            progress.seconds += time.monotonic() - start
            if due and best(progress) is progress.history[-1]:
                checkpoints.save(self.folder / BEST, settings, progress, self.network)
            if due or time.monotonic() - saved_at >= SAVE_SECONDS:
                self._save()
                saved_at = time.monotonic()
            if due:
                on_validation(progress.history[-1])

    def _step(self) -> float:
        settings, step = self.settings, self.progress.step
        batch = batches.training_batch(
            self.task, self.training, settings.batch_size, settings.seed, step
        )
        batch = batches.Batch(*(tensor.to(self.device) for tensor in batch))
        # For dropout. The CPU's generator reads only the low 32 bits.
        torch.manual_seed((settings.seed * 1_000_003 + step + 1) % 2**32)
        self.optimizer.param_groups[0]["lr"] = learning_rate(settings, step)
        self.optimizer.zero_grad()
        loss = networks.loss(self.network.train(), batch, settings.reconstruction_weight)
        loss.backward()
        if not math.isfinite(value := loss.item()):
            raise UsageError(
                f"the loss is {value} at step {step + 1}; start anew with a lower --lr"
            )
        self.optimizer.step()
        self.progress.step += 1
        self.progress.loss_sum += value
        return value

    def _validate(self) -> dict[str, Any]:
        self.network.eval()
        errors = 0
        for batch in batches.fixed_batches(self.task, self.validation):
            found = networks.scores(self.network, batch.images, self.task.objects)
            errors += networks.mistakes(found, batch.labels)
        step, history = self.progress.step, self.progress.history
        return {
            "step": step,
            "epoch": step * self.settings.batch_size / len(self.training),
            "lr": learning_rate(self.settings, step - 1),
            "training_loss": self.progress.loss_sum
            / (step - (history[-1]["step"] if history else 0)),
            "images": len(self.validation),
            "errors": errors,
            "error_percent": 100 * errors / len(self.validation),
        }

    def _save(self) -> None:
        checkpoints.save(
            self.folder / LAST, self.settings, self.progress, self.network, self.optimizer
        )
        report = {
            "format_version": 1,
            "settings": dataclasses.asdict(self.settings),
            "parameters": networks.parameters(self.network),
            "training_images": len(self.training),
            "step": self.progress.step,
            "seconds": round(self.progress.seconds, 1),
            "finished": self.finished,
            "best": best(self.progress),
            "validations": self.progress.history,
        }
        files.write_json(self.folder / METRICS, report)


def _check_same(saved: checkpoints.Checkpoint, settings: Settings) -> None:
    old, new = ({**vars(each), **each.network} for each in (saved.settings, settings))
    if saved.optimizer is None:
        raise UsageError(f"{saved.path} holds no optimizer, so training cannot go on from it")
    if old["data"] != new["data"] and old["task"] == new["task"]:
        raise UsageError(f"{saved.path} was trained on other images; choose another --out")
    free = {"network", "stop_at"}
    if settings.schedule == "exponential" and settings.steps > saved.settings.steps:
        free.add("steps")  # this rate does not depend on where the run ends
    # A change of task or model brings many others with it, which need no mention.
    names = [name for name in ("task", "model") if old[name] != new[name]]
    names = names or [name for name in new if name not in free and old.get(name) != new[name]]
    if names:
        changes = "; ".join(f"{name} {old.get(name)}, not {new[name]}" for name in names)
        raise UsageError(
            f"{saved.path} was trained with {changes}: repeat its settings to go on, "
            "or choose another --out"
        )

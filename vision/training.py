"""The training loop. The same command again resumes where it was stopped."""

import contextlib
import copy
import dataclasses
import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from fairseq_caps import files
from fairseq_caps.display.progress import task
from fairseq_caps.errors import UsageError
from fairseq_caps.training.precision import cpu_has_bf16
from fairseq_caps.vision import batches, checkpoints, networks, optimizers
from fairseq_caps.vision.batches import Images
from fairseq_caps.vision.checkpoints import (
    BEST,
    LAST,
    Checkpoint,
    Progress,
    Validation,
    accuracy_percent,
)
from fairseq_caps.vision.datasets import Source
from fairseq_caps.vision.presets import FOLDER, PRESETS, TASKS, Preset
from fairseq_caps.vision.settings import Settings

METRICS = "metrics.json"
SAVE_SECONDS = 120.0
# What a run keeps when it resumes: the processor's default, and those that version 2 changed.
_KEPT = ("cpu_precision",)
_KEPT_FROM_VERSION_1 = (*_KEPT, "began_in_version_1", "optimizer", "lr", "weight_decay")


@contextlib.contextmanager
def open_run(
    folder: Path,
    preset: str,
    source: Source,
    device: str,
    image_size: int | None = None,
    **changes: Any,
) -> Iterator["Run"]:
    """Lock `folder`, and start or resume the run in it. `changes` go to `Settings.from_preset`."""
    files.refuse_file(folder, "--out")
    torch_device = networks.pick_device(device)
    try:
        settings, images = _resolve(PRESETS[preset], source, _saved(folder), image_size, changes)
        folder.mkdir(parents=True, exist_ok=True)
        with files.exclusive(folder):
            yield Run(folder, settings, images, torch_device)
    except RuntimeError as error:  # on a CPU, torch has no class for running out of memory
        if isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error):
            raise UsageError("out of memory; lower --batch-size, or the model's sizes") from None
        raise


def _saved(folder: Path) -> Checkpoint | None:
    saved = checkpoints.load(folder / LAST) if (folder / LAST).exists() else None
    if saved and saved.progress.step == 0 and not (folder / BEST).exists():
        return None  # a false start holds nothing to keep, so the settings may change
    return saved


def _resolve(
    preset: Preset,
    source: Source,
    saved: Checkpoint | None,
    image_size: int | None,
    changes: dict[str, Any],
) -> tuple[Settings, Images]:
    """Read the images, and settle the settings. A begun run keeps the defaults that it had."""
    task = TASKS[changes.get("task", preset.task)]
    if image_size and task.dataset != FOLDER:
        raise UsageError(f"--image-size is for --task {FOLDER}; this task's is {task.size}")
    task = dataclasses.replace(task, size=image_size or task.size)
    defaults = {"cpu_precision": "bf16" if cpu_has_bf16() else "fp32"}
    if saved:
        task = dataclasses.replace(task, read_as_in_version_1=saved.settings.began_in_version_1)
        kept = _KEPT_FROM_VERSION_1 if saved.settings.began_in_version_1 else _KEPT
        defaults = {name: getattr(saved.settings, name) for name in kept}
    images = source.training_images(task)
    return Settings.from_preset(preset, task, images, defaults | changes), images


class Run:
    """One training, in its folder. The caller holds the folder's lock."""

    def __init__(self, folder: Path, settings: Settings, images: Images, device: torch.device):
        self.folder, self.settings, self.device = folder, settings, device
        self.task = settings.resolved_task
        self.training, self.validation = batches.split(images, settings.validation_size)
        if saved := _saved(folder):
            _check_resumable(saved, settings)
            self.result, self.progress = saved.network, saved.progress
        else:
            for name in BEST, METRICS:
                if (folder / name).exists() and not (folder / LAST).exists():
                    raise UsageError(
                        f"{folder} holds {name} but no {LAST} to resume from; choose another --out"
                    )
            torch.manual_seed(settings.seed)
            self.result = networks.KINDS[settings.model](**settings.network)
            self.progress = Progress()
        # `result` is validated and stored: the network that is trained, or its moving average.
        self.result.to(device)
        self.network = copy.deepcopy(self.result) if settings.ema_decay else self.result
        self.optimizer = optimizers.build(self.network, settings)
        if saved and saved.trained_weights:
            self.network.load_state_dict(saved.trained_weights)
        if saved and saved.optimizer:
            self.optimizer.load_state_dict(saved.optimizer)
        # Also after a resume: a kill may have come between the checkpoint and the metrics.
        self._save()

    @property
    def precision(self) -> str:
        return self.settings.cpu_precision if self.device.type == "cpu" else "fp32"

    @property
    def finished(self) -> bool:
        stop_at, history = self.settings.stop_at, self.progress.history
        if stop_at is not None and history and accuracy_percent(history[-1]) >= stop_at:
            return True
        return self.progress.step >= self.settings.steps

    def train(self, on_validation: Callable[[Validation], None]) -> None:
        settings, progress = self.settings, self.progress
        saved_at = time.monotonic()
        with task("training", settings.steps) as show:
            while not self.finished:
                start = time.monotonic()
                loss, step = self._step(), progress.step
                show(step, f"step {step:,} of {settings.steps:,}, loss {loss:.4f}")
                validates = step % settings.validate_every == 0 or step == settings.steps
                if validates:
                    progress.history.append(self._validate())
                    progress.loss_sum = 0.0
                progress.seconds += time.monotonic() - start
                if validates and progress.best is progress.history[-1]:
                    checkpoints.save(self.folder / BEST, settings, progress, self.result)
                if validates or time.monotonic() - saved_at >= SAVE_SECONDS:
                    self._save()
                    saved_at = time.monotonic()
                if validates:
                    on_validation(progress.history[-1])

    def _step(self) -> float:
        settings, step = self.settings, self.progress.step
        batch = batches.training_batch(
            self.task, self.training, settings.batch_size, settings.seed, step
        )
        batch = batches.Batch(*(tensor.to(self.device) for tensor in batch))
        # For dropout. The CPU's generator reads only the low 32 bits.
        torch.manual_seed((settings.seed * 1_000_003 + step + 1) % 2**32)
        for group in self.optimizer.param_groups:
            group["lr"] = settings.learning_rate(step)
        self.optimizer.zero_grad()
        autocast = torch.autocast("cpu", torch.bfloat16, enabled=self.precision == "bf16")
        with autocast:
            loss = networks.loss(self.network.train(), batch, settings.reconstruction_weight)
        loss.backward()
        if not math.isfinite(value := loss.item()):
            raise UsageError(f"the loss is {value} at step {step + 1}; restart with a lower --lr")
        with autocast:  # for the products of Muon
            self.optimizer.step()
        if settings.ema_decay:
            optimizers.update_average(self.result, self.network, settings.ema_decay, step + 1)
        self.progress.step += 1
        self.progress.loss_sum += value
        return value

    def _validate(self) -> Validation:
        self.result.eval()
        errors = 0
        for batch in batches.fixed_batches(self.task, self.validation):
            scores = networks.scores(self.result, batch.images, self.task.objects)
            errors += networks.count_errors(scores, batch.labels)
        step, history = self.progress.step, self.progress.history
        previous = history[-1]["step"] if history else 0
        return {
            "step": step,
            "epoch": step * self.settings.batch_size / len(self.training),
            "lr": self.settings.learning_rate(step - 1),
            "training_loss": self.progress.loss_sum / (step - previous),
            "images": len(self.validation),
            "errors": errors,
            "error_percent": 100 * errors / len(self.validation),
        }

    def _save(self) -> None:
        trained = self.network if self.settings.ema_decay else None
        checkpoints.save(
            self.folder / LAST, self.settings, self.progress, self.result, self.optimizer, trained
        )
        report = {
            "format_version": 1,
            "settings": dataclasses.asdict(self.settings),
            "parameters": networks.count_parameters(self.network),
            "training_images": len(self.training),
            "step": self.progress.step,
            "seconds": round(self.progress.seconds, 1),
            "finished": self.finished,
            "best": self.progress.best,
            "validations": self.progress.history,
        }
        files.write_json(self.folder / METRICS, report)


def _check_resumable(saved: Checkpoint, settings: Settings) -> None:
    old, new = vars(saved.settings) | saved.settings.network, vars(settings) | settings.network
    if saved.optimizer is None:
        raise UsageError(f"{saved.path} holds no optimizer, so training cannot resume from it")
    # A change of one of these brings many others with it, which need no mention.
    names = [name for name in ("task", "model") if old[name] != new[name]]
    names = names or [name for name in ("image_size",) if old[name] != new[name]]
    if old["data"] != new["data"] and not names:
        raise UsageError(f"{saved.path} was trained on other images; choose another --out")
    may_differ = {"network", "stop_at"}
    if settings.schedule == "exponential" and settings.steps > saved.settings.steps:
        may_differ.add("steps")  # this rate does not depend on where the run ends
    names = names or [name for name in new if name not in may_differ and old.get(name) != new[name]]
    if names:
        changes = "; ".join(f"{name} {old.get(name)}, not {new[name]}" for name in names)
        raise UsageError(
            f"{saved.path} was trained with {changes}: repeat its settings to resume, "
            "or choose another --out"
        )

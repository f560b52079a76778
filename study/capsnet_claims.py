#!/usr/bin/env python3
"""The paper's claims for its CapsNet: on MNIST, on overlapping digits and on distorted ones.

The same command resumes where it stopped. The method and the results are in study/capsnet.md.
"""

import argparse
import base64
import functools
import itertools
import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_caps import files
from fairseq_caps.cli.arguments import at_least
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.launch import hardware, process
from fairseq_caps.experiment.launch.jobs import Job, side_by_side
from fairseq_caps.scoring import significance
from fairseq_caps.vision import evaluation
from fairseq_caps.vision.datasets import Source

SYSTEMS = {"capsnet": "", "one-round": "--iterations 1", "cnn": "--model cnn"}
NARROW = "--preset narrow --batch-size 64 --schedule linear"
TASKS = {
    "mnist": "--preset mnist-fast",
    "multimnist": f"{NARROW} --task multimnist --steps 3000 --validate-every 1000",
    "mnist-placed": f"{NARROW} --task mnist-placed --steps 3000 --validate-every 100 --stop-at 98",
}
TEST_SETS = {"mnist": ["test"], "multimnist": ["test"], "mnist-placed": ["test", "mnist-affine"]}
FIRST_RATES = (0.02, 0.01)
TUNING_SEED = 1  # of the narrow models; not among the tested ones, which it would flatter
SEEDS = (2, 3, 4)
RESAMPLES = 2000


@dataclass(frozen=True)
class Training:
    task: str
    system: str
    seed: int
    rate: float | None = None  # None: the preset's

    def __str__(self) -> str:
        return f"{self.task}-{self.system}{f'-{self.rate}' if self.rate else ''}-seed{self.seed}"

    @property
    def flags(self) -> list[str]:
        rate = f"--lr {self.rate}" if self.rate else ""
        return f"{TASKS[self.task]} {SYSTEMS[self.system]} --seed {self.seed} {rate}".split()

    @property
    def is_tested(self) -> bool:
        return self.rate is None or self.seed != TUNING_SEED


def measure(out: Path, training: Training, job: Job) -> None:
    """Train once, and keep the validation curve and the misread test images in a file."""
    folder, log = out / str(training), out / f"{training}.log"
    argv = ["fairseq-caps", "vision", "train", *training.flags, "--out", str(folder)]
    environment = job.slot.environment()
    process.run(
        process.Command(argv, environment), log, f"training {training}", job.check_interrupt
    )
    results = []
    if training.is_tested:
        sets = TEST_SETS[training.task]
        test = functools.partial(evaluation.evaluate, [folder], Source(), "auto", sets, False, 1)
        results = process.call(test, environment, log, f"testing {training}", job.check_interrupt)
    metrics = json.loads((folder / "metrics.json").read_text())
    stop_at = metrics["settings"]["stop_at"]
    if stop_at and metrics["best"]["error_percent"] > 100 - stop_at:
        raise UsageError(f"{training} missed its --stop-at {stop_at:g}, so it cannot be compared")
    scores = {
        "format_version": 2,
        "flags": " ".join(training.flags),
        "hardware": job.slot.with_gpu_name(),
        "precision": "fp32" if job.slot.gpus else metrics["settings"]["cpu_precision"],
        "seconds": round(metrics["seconds"]),
        "validation": {entry["step"]: entry["error_percent"] for entry in metrics["validations"]},
        "test": {result.set: _pack(result.is_wrong) for result in results},
    }
    files.write_json(out / f"{training}.json", scores)


def _pack(is_wrong: np.ndarray) -> dict[str, Any]:
    bits = base64.b64encode(np.packbits(is_wrong).tobytes()).decode()
    return {"images": len(is_wrong), "errors": int(is_wrong.sum()), "is_wrong": bits}


def _unpack(stored: dict[str, Any]) -> np.ndarray:
    bits = np.frombuffer(base64.b64decode(stored["is_wrong"]), np.uint8)
    return np.unpackbits(bits, count=stored["images"]).astype(np.int64)


def scores_of(out: Path, trainings: Sequence[Training], jobs: int) -> dict[Training, Any]:
    """Read each training's scores, after running those that have none."""
    paths = {training: out / f"{training}.json" for training in trainings}
    if missing := [training for training, path in paths.items() if not path.exists()]:
        out.mkdir(parents=True, exist_ok=True)
        slots = [slot.first_device() for slot in hardware.share_out(hardware.visible_gpus(), jobs)]
        side_by_side(functools.partial(measure, out), missing, slots)
    scores = {training: json.loads(path.read_text()) for training, path in paths.items()}
    for training, stored in scores.items():
        if stored.get("flags", "").split() != training.flags:
            raise UsageError(f"{paths[training]} was trained with other flags; use another folder")
    return scores


def compare(scores: dict[Training, Any]) -> dict[str, Any]:
    """Give the errors in percent on each test set, and the CapsNet's less each other system's."""
    wrong: dict[str, dict[str, list[np.ndarray]]] = {}  # by set, system and seed
    for training, stored in scores.items():
        for name, result in stored["test"].items():
            wrong.setdefault(name, {}).setdefault(training.system, []).append(_unpack(result))
    return {
        name: {
            "errors": {system: 100 * np.mean(seeds, 1) for system, seeds in systems.items()},
            "differences": {
                f"capsnet - {system}": difference(np.array(systems["capsnet"]), np.array(seeds))
                for system, seeds in systems.items()
                if system != "capsnet"
            },
        }
        for name, systems in wrong.items()
    }


def difference(first: np.ndarray, second: np.ndarray) -> dict[str, Any]:
    """Test two systems' mistakes, `(seeds, images)`, as `compare` tests their sentences."""
    changes = (first - second)[..., None]
    images, by_seed = changes.shape[1], 100 * changes.mean((1, 2))
    resampled = significance.bootstrap(
        changes, lambda sums: 100 * sums[..., 0] / images, RESAMPLES, np.random.default_rng(0)
    )
    if len(by_seed) == 1:
        return significance.sentence_test(by_seed[0], resampled[:, 0])._asdict()
    return significance.paired_seed_test(by_seed, resampled)._asdict()


def mnist(out: Path, jobs: int) -> dict[str, Any]:
    trainings = [Training("mnist", system, seed=1) for system in ("capsnet", "one-round")]
    scores = scores_of(out, trainings, jobs)
    curves = {training.system: stored["validation"] for training, stored in scores.items()}
    return {"validation": curves, "test": compare(scores)}


def try_rates(out: Path, jobs: int) -> dict[str, dict[float, float]]:
    """Double or halve each system's rate until its best has a worse one on either side.

    These are whole trainings on MultiMNIST, since short ones favour too high a rate.
    """
    tried: dict[str, dict[Any, float]] = {system: {} for system in SYSTEMS}
    wanted = list(itertools.product(SYSTEMS, FIRST_RATES))
    while wanted:
        trials = [Training("multimnist", system, TUNING_SEED, rate) for system, rate in wanted]
        for training, stored in scores_of(out, trials, jobs).items():
            tried[training.system][training.rate] = min(stored["validation"].values())
        wanted = [
            (system, rate)
            for system, errors in tried.items()
            for rate in (_best(errors) / 2, _best(errors) * 2)
            if rate not in errors
        ]
    return tried


def _best(errors: dict[float, float]) -> float:
    return min(errors, key=errors.__getitem__)


def narrow(out: Path, jobs: int) -> dict[str, Any]:
    tried = try_rates(out, jobs)
    rates = {system: _best(errors) for system, errors in tried.items()}
    trainings = [
        Training(task, system, seed, rates[system])
        for task, seed, system in itertools.product(("multimnist", "mnist-placed"), SEEDS, SYSTEMS)
    ]
    test = compare(scores_of(out, trainings, jobs))
    return {"rates": rates, "validation_by_rate": tried, "test": test}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("mnist", "narrow"))
    parser.add_argument("out", type=Path, help="for the runs, or the folder of stored scores")
    parser.add_argument("--jobs", type=at_least(1), default=2, help="trainings at a time")
    args = parser.parse_args()
    try:
        report = {"mnist": mnist, "narrow": narrow}[args.part](args.out, args.jobs)
    except (UsageError, OSError) as error:
        sys.exit(f"error: {error}")
    print(json.dumps({"format_version": 2, **report}, indent=1, default=np.ndarray.tolist))

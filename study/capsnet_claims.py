#!/usr/bin/env python3
"""The narrow CapsNet, the same with one round, and their CNN: overlapping and distorted digits.

study/capsnet_claims.py OUT > scores.json

See docs/vision.md. The same command goes on where it stopped.
"""

import itertools
import json
import sys
from pathlib import Path
from typing import Any

from scipy import stats

from fairseq_caps.errors import UsageError
from fairseq_caps.vision import evaluation, training
from fairseq_caps.vision.datasets import Source

SYSTEMS: dict[str, dict[str, Any]] = {
    "capsnet": {},
    "one-round": {"network": {"iterations": 1}},
    "cnn": {"model": "cnn"},
}
TASKS: dict[str, dict[str, Any]] = {
    "multimnist": {"steps": 10_000, "validate_every": 500},
    "mnist-placed": {"steps": 3000, "validate_every": 100, "stop_at": 98.0},
}
SEARCH: dict[str, Any] = {"task": "multimnist", "steps": 1000, "validate_every": 1000, "seed": 0}
LOWEST_RATE = 0.005  # the preset's
SEEDS = (1, 2, 3)


def train(folder: Path, system: str, **settings: Any) -> dict[str, Any]:
    """The run's metrics."""
    settings |= {**SYSTEMS[system], "batch_size": 64}
    with training.open_run(folder, "narrow", Source(None), "auto", **settings) as run:
        run.train(lambda validation: None)
    return dict(json.loads((folder / training.METRICS).read_text()))


def search(out: Path, system: str) -> dict[float, float]:
    """Validation error by rate, which doubles until the error rises."""
    errors: dict[float, float] = {}
    rate = LOWEST_RATE
    while not errors or errors[rate / 2] == min(errors.values()):
        metrics = train(out / f"rates/{system}-{rate}", system, lr=rate, **SEARCH)
        errors[rate] = metrics["best"]["error_percent"]
        rate *= 2
    return errors


def measure(out: Path, task: str, system: str, seed: int) -> dict[str, Any]:
    errors, folder = search(out, system), out / f"{task}-{system}-{seed}"
    rate = min(errors, key=errors.__getitem__)
    metrics = train(folder, system, task=task, lr=rate, seed=seed, **TASKS[task])
    sets = ["test", *["mnist-affine"] * (task == "mnist-placed")]
    results = evaluation.evaluate([folder], Source(None), "auto", sets, ensemble=False, repeats=1)
    return {
        **{"task": task, "system": system, "seed": seed, "rate": rate},
        **{"step": metrics["best"]["step"], "seconds": metrics["seconds"]},
        "validation": {one["step"]: one["error_percent"] for one in metrics["validations"]},
        "test": {one.set: one.error_percent for one in results},
    }


def differences(runs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Of mean errors, with Welch's 95% interval over the seeds."""
    errors: dict[str, dict[str, list[float]]] = {}
    for run in runs:
        for name, error in run["test"].items():
            errors.setdefault(name, {}).setdefault(run["system"], []).append(error)
    found = []
    for name, (one, other) in itertools.product(errors, itertools.combinations(SYSTEMS, 2)):
        test = stats.ttest_ind(errors[name][one], errors[name][other], equal_var=False)
        low, high = test.confidence_interval()
        found.append(
            {"set": name, "of": f"{one} - {other}", "mean": (low + high) / 2}
            | {"interval": [low, high], "p": test.pvalue}
        )
    return found


def main(out: Path) -> None:
    runs = [measure(out, *one) for one in itertools.product(TASKS, SYSTEMS, SEEDS)]
    rates = {system: search(out, system) for system in SYSTEMS}
    scores = {"format_version": 1, "rates": rates, "runs": runs, "differences": differences(runs)}
    print(json.dumps(scores, indent=1))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(f"usage: {sys.argv[0]} OUT")
    try:
        main(Path(sys.argv[1]))
    except (UsageError, OSError) as error:
        sys.exit(f"error: {error}")

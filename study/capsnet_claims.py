#!/usr/bin/env python3
"""The narrow CapsNet, the same with one round, and their CNN: overlapping and distorted digits.

study/capsnet_claims.py OUT

The same command resumes where it stopped. The method and the results are in study/capsnet.md.
"""

import itertools
import json
import sys
from collections.abc import Iterable
from pathlib import Path
from statistics import mean
from typing import Any

from scipy import stats

from fairseq_caps import files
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
    "mnist-placed": {"steps": 6000, "validate_every": 100, "stop_at": 98.0},
    "multimnist-longer": {"task": "multimnist", "steps": 30_000, "validate_every": 1500},
}
TEST_SETS = {"multimnist": ["test"], "mnist-placed": ["test", "mnist-affine"]}  # by task
RATES = (0.01, 0.003, 0.001, 0.0003)  # in turn, until the error rises
TUNING_SEED = 1  # not among the tested ones, which it would flatter
SEEDS = (2, 3, 4)

Errors = dict[str, dict[str, list[float]]]  # by test set, system and seed


def measure(out: Path, task: str, system: str, rate: float, seed: int) -> dict[str, Any]:
    """Train once and return the errors in percent. A file beside the folder keeps them."""
    name = f"{task}-{system}-{rate}-seed{seed}"
    folder, path = out / name, out / f"{name}.json"
    if not path.exists():
        settings = {"task": task, **TASKS[task], **SYSTEMS[system], "lr": rate, "seed": seed}
        with training.open_run(
            folder, "narrow", Source(None), "auto", batch_size=64, **settings
        ) as run:
            run.train(lambda validation: None)
        sets = [] if seed == TUNING_SEED else TEST_SETS[task]
        results = evaluation.evaluate(
            [folder], Source(None), "auto", sets, ensemble=False, repeats=1
        )
        scores = {
            "format_version": 1,
            "seconds": round(run.progress.seconds),
            "validation": {entry["step"]: entry["error_percent"] for entry in run.progress.history},
            "test": {result.set: result.error_percent for result in results},
        }
        files.write_json(path, scores)
    return {"system": system, **json.loads(path.read_text())}


def tuning_error(out: Path, task: str, system: str, rate: float) -> float:
    return float(min(measure(out, task, system, rate, TUNING_SEED)["validation"].values()))


def try_rates(out: Path, system: str) -> dict[float, float]:
    """Try rates in whole trainings on MultiMNIST, since short ones favour too high a rate."""
    errors: dict[float, float] = {}
    for rate in RATES:
        errors[rate] = tuning_error(out, "multimnist", system, rate)
        if errors[rate] > min(errors.values()):
            break
    return errors


def by_set(runs: Iterable[dict[str, Any]]) -> Errors:
    errors: Errors = {}
    for run in runs:
        for name, error in run["test"].items():
            errors.setdefault(name, {}).setdefault(run["system"], []).append(error)
    return errors


def differences(errors: Errors) -> list[dict[str, Any]]:
    """Compare each two systems' mean errors, with Welch's 95% interval over the seeds."""
    rows = []
    for name, (first, second) in itertools.product(errors, itertools.combinations(SYSTEMS, 2)):
        test = stats.ttest_ind(errors[name][first], errors[name][second], equal_var=False)
        low, high = test.confidence_interval()
        row = {"set": name, "of": f"{first} - {second}", "mean": (low + high) / 2}
        rows.append({**row, "interval": [low, high], "p": test.pvalue})
    return rows


def study(out: Path) -> dict[str, Any]:
    tried = {system: try_rates(out, system) for system in SYSTEMS}
    rates = {system: min(errors, key=errors.__getitem__) for system, errors in tried.items()}
    errors = by_set(
        measure(out, task, system, rates[system], seed)
        for task, system, seed in itertools.product(TEST_SETS, SYSTEMS, SEEDS)
    )
    return {
        "format_version": 1,
        "rates": rates,
        "validation_by_rate": tried,
        "validation_after_longer": {
            system: tuning_error(out, "multimnist-longer", system, rates[system])
            for system in ("capsnet", "cnn")
        },
        "test": {
            name: {system: {"mean": mean(seeds), "seeds": seeds} for system, seeds in table.items()}
            for name, table in errors.items()
        },
        "differences": differences(errors),
    }


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(f"usage: {sys.argv[0]} OUT")
    try:
        print(json.dumps(study(Path(sys.argv[1])), indent=1))
    except (UsageError, OSError) as error:
        sys.exit(f"error: {error}")

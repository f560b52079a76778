"""study/capsnet_claims.py"""

import importlib
import json
from pathlib import Path

import pytest

from fairseq_caps.vision.datasets import Source


@pytest.fixture
def study(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "study")
    return importlib.import_module("capsnet_claims")


def test_the_rate_falls_until_the_error_rises(study, tmp_path):
    for rate, error in {0.01: 30, 0.003: 20, 0.001: 25, 0.0003: 10}.items():
        scores = {"validation": {1: 90, 2: error, 3: 50}}
        (tmp_path / f"multimnist-cnn-{rate}-seed1.json").write_text(json.dumps(scores))
    assert study.try_rates(tmp_path, "cnn") == {0.01: 30, 0.003: 20, 0.001: 25}


def test_a_difference_has_welchs_interval_over_the_seeds(study):
    errors = {"capsnet": (1, 2, 3), "one-round": (2, 3, 4), "cnn": (6, 7, 8)}
    runs = [{"system": name, "test": {"a": error}} for name in errors for error in errors[name]]
    differences = study.differences(study.by_set(runs))
    (found,) = [one for one in differences if one["of"] == "capsnet - cnn"]
    half = 2.7764 * (2 / 3) ** 0.5  # Student's t with four degrees of freedom
    assert found["mean"] == pytest.approx(-5)
    assert found["interval"] == pytest.approx([-5 - half, -5 + half], abs=1e-3)


@pytest.mark.parametrize(("seed", "sets"), [(1, []), (2, ["mnist-placed", "mnist-affine"])])
def test_only_seeds_that_choose_nothing_are_tested(study, data, monkeypatch, tmp_path, seed, sets):
    monkeypatch.setattr(study, "Source", lambda _: Source(data, custom=True))
    monkeypatch.setitem(study.TASKS["mnist-placed"], "steps", 2)
    found = study.measure(tmp_path, "mnist-placed", "one-round", 0.01, seed)
    assert [name.split()[0] for name in found["test"]] == sets
    metrics = tmp_path / f"mnist-placed-one-round-0.01-seed{seed}/metrics.json"
    settings = json.loads(metrics.read_text())["settings"]
    assert (settings["lr"], settings["seed"], settings["network"]["iterations"]) == (0.01, seed, 1)


def test_each_system_is_tested_at_its_own_best_rate(study, monkeypatch, tmp_path):
    best = {"capsnet": 0.003, "one-round": 0.01, "cnn": 0.001}

    def measure(out, task, system, rate, seed):
        error = 1000 * abs(rate - best[system]) + seed
        return {"system": system, "validation": {1: error}, "test": {task: error}}

    monkeypatch.setattr(study, "measure", measure)
    found = study.study(tmp_path)
    assert found["rates"] == best
    assert found["validation_after_longer"] == {"capsnet": 1, "cnn": 1}
    at_best = {system: {"mean": 3, "seeds": [2, 3, 4]} for system in best}
    assert found["test"] == {"multimnist": at_best, "mnist-placed": at_best}

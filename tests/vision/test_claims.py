"""study/capsnet_claims.py"""

import functools
import importlib
import json
from pathlib import Path

import pytest

from fairseq_caps.vision.datasets import Source


@pytest.fixture
def study(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "study")
    return importlib.import_module("capsnet_claims")


def test_the_rate_doubles_until_the_error_rises(study, monkeypatch, tmp_path):
    errors = {0.005: 30, 0.01: 20, 0.02: 25, 0.04: 10}
    monkeypatch.setattr(
        study, "train", lambda *_, lr, **__: {"best": {"error_percent": errors[lr]}}
    )
    assert study.search(tmp_path, "cnn") == {0.005: 30, 0.01: 20, 0.02: 25}


def test_a_difference_has_welchs_interval_over_the_seeds(study):
    errors = {"capsnet": (1, 2, 3), "one-round": (2, 3, 4), "cnn": (6, 7, 8)}
    runs = [{"system": name, "test": {"a": error}} for name in errors for error in errors[name]]
    (found,) = [one for one in study.differences(runs) if one["of"] == "capsnet - cnn"]
    half = 2.7764 * (2 / 3) ** 0.5  # Student's t with four degrees of freedom
    assert found["mean"] == pytest.approx(-5)
    assert found["interval"] == pytest.approx([-5 - half, -5 + half], abs=1e-3)


def test_a_run_takes_the_best_rate_and_is_tested_on_both_sets(study, data, monkeypatch, tmp_path):
    monkeypatch.setattr(study, "Source", lambda _: Source(data, custom=True))
    monkeypatch.setattr(study, "search", lambda *_: {0.005: 30, 0.01: 20, 0.02: 25})
    monkeypatch.setitem(study.TASKS["mnist-placed"], "steps", 2)
    measure = functools.partial(study.measure, tmp_path, "mnist-placed", "one-round", 2)
    found = measure()
    settings = json.loads((tmp_path / "mnist-placed-one-round-2/metrics.json").read_text())[
        "settings"
    ]
    assert (settings["lr"], settings["seed"], settings["network"]["iterations"]) == (0.01, 2, 1)
    assert [name.split()[0] for name in found["test"]] == ["mnist-placed", "mnist-affine"]
    assert measure() == found

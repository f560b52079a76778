"""study/capsnet_claims.py"""

import importlib
import json
from pathlib import Path

import numpy as np
import pytest

from fairseq_caps.vision.datasets import Source


@pytest.fixture
def study(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "study")
    return importlib.import_module("capsnet_claims")


def test_an_interval_counts_the_images_and_the_seeds(study):
    none, wrong = np.zeros((3, 1000), int), np.zeros((3, 1000), int)
    wrong[:, :100] = 1
    of_images = 100 * 1.96 * (0.1 * 0.9 / 1000) ** 0.5
    for seeds in 1, 3:
        found = study.difference(wrong[:seeds], none[:seeds])
        assert found["delta"] == pytest.approx(10)
        assert found["ci"] == pytest.approx((10 - of_images, 10 + of_images), abs=0.15)
    wrong[0, 50:], wrong[2, :150] = 0, 1
    of_seeds = 4.303 * 5 / 3**0.5  # Student's t with two degrees of freedom
    assert study.difference(wrong, none)["ci"][1] == pytest.approx(10 + of_seeds, abs=0.6)


@pytest.mark.slow
def test_only_seeds_that_choose_nothing_are_tested(study, data, monkeypatch, tmp_path):
    monkeypatch.setattr(study, "Source", lambda: Source(data, custom=True))
    flags = f"{study.NARROW} --task mnist-placed --steps 2 --custom-data --data-dir {data}"
    monkeypatch.setitem(study.TASKS, "mnist-placed", flags)
    trainings = [study.Training("mnist-placed", "one-round", seed, 0.01) for seed in (1, 2)]
    tuned, tested = study.scores_of(tmp_path, trainings, jobs=2).values()
    assert tuned["test"] == {}
    assert [name.split()[0] for name in tested["test"]] == ["mnist-placed", "mnist-affine"]
    metrics = tmp_path / "mnist-placed-one-round-0.01-seed2/metrics.json"
    settings = json.loads(metrics.read_text())["settings"]
    assert (settings["lr"], settings["seed"], settings["network"]["iterations"]) == (0.01, 2, 1)
    monkeypatch.setitem(study.TASKS, "mnist-placed", f"{flags} --stop-at 100")
    with pytest.raises(ValueError, match="missed its --stop-at 100"):
        study.scores_of(tmp_path / "short", trainings[:1], jobs=1)


def test_each_system_is_tested_at_its_own_best_rate(study, monkeypatch, tmp_path):
    best = {"capsnet": 0.08, "one-round": 0.01, "cnn": 0.005}

    def measure(out, training, job):
        errors = training.seed + round(10 * abs(np.log2(training.rate / best[training.system])))
        test = {training.task: study._pack(np.arange(100) < errors)}
        curve = {1: 90, 2: errors, 3: 50}
        scores = {"flags": " ".join(training.flags), "validation": curve, "test": test}
        (out / f"{training}.json").write_text(json.dumps(scores))

    monkeypatch.setattr(study, "measure", measure)
    found = study.narrow(tmp_path, jobs=2)
    assert found["rates"] == best
    assert sorted(found["validation_by_rate"]["cnn"]) == [0.0025, 0.005, 0.01, 0.02]
    assert list(found["test"]) == ["multimnist", "mnist-placed"]
    for results in found["test"].values():
        np.testing.assert_allclose(list(results["errors"].values()), [study.SEEDS] * 3)
    monkeypatch.setitem(study.SYSTEMS, "cnn", "--model cnn --warmup 1")
    with pytest.raises(ValueError, match=r"cnn-0.02-seed1.json was trained with other flags"):
        study.narrow(tmp_path, jobs=2)

"""A run keeps the defaults, the recipe and the precision with which it was begun."""

import json
import re
import shutil

import pytest

from fairseq_caps.cli import main
from fairseq_caps.experiment import request

pytestmark = pytest.mark.slow


def make_earlier(lab, **changes):
    record = json.loads((lab.out / "run.json").read_text())
    del record["defaults"], record["batch"]["cpu_precision"]
    (lab.out / "run.json").write_text(json.dumps(record | changes))
    lab.forget_settings()


def test_a_new_seed_of_an_earlier_run_has_the_former_temperature(lab, cases):
    shutil.copytree(cases.with_name("fixtures") / "run1", lab.out)
    lab.recipe = lab.out / "recipe.toml"
    lab.run("--systems", "em", "--seeds", "2")
    log = (lab.training("em", 2) / "train.log").read_text()
    block = dict(re.findall(r"(\w+)=([\d.]+)", re.search("merger at .*", log)[0]))
    assert float(block["em_temperature"]) == int(block["embed_dim"]) / int(block["num_output"])
    assert json.loads((lab.out / "run.json").read_text())["defaults"] == 1


def test_an_earlier_runs_em_is_not_reused_for_todays(finished, lab):
    make_earlier(finished)
    started = lab.run("--reuse", str(finished.out))
    assert [stage for stage in started if "training" in stage] == ["training em seed 1"]


def test_an_earlier_run_keeps_its_version_of_a_shipped_recipe(finished, capsys):
    make_earlier(finished, recipe_name="demo")
    finished.recipe = "demo"
    before = (finished.out / "recipe.toml").read_text()
    assert finished.run("--seeds", "2", "--systems", "stock")[0] == "training stock seed 2"
    assert "demo has changed since" in capsys.readouterr().err
    assert "optimizer='adam'" in (finished.training("stock", 2) / "train.log").read_text()
    assert (finished.out / "recipe.toml").read_text() == before


def test_a_run_has_one_precision_on_any_processor(lab, monkeypatch, capsys):
    lab.edit("--optimizer adam", "--optimizer muon --task fast_translation")
    lab.edit("--max-update 94", "--max-update 4 --lr-scheduler polynomial_decay --log-interval 1")
    for seed, has_bf16 in ((1, True), (2, False)):
        monkeypatch.setattr(request, "cpu_has_bf16", lambda has=has_bf16: has)
        lab.run("--systems", "em", "--seeds", str(seed))
        assert ("emulates slowly" in capsys.readouterr().err) != has_bf16
        log = (lab.training("em", seed) / "train.log").read_text()
        assert "cpu_precision='bf16'" in log
    # The schedule needs no length but --max-update.
    assert re.findall(r'train_inner.*"lr": "(.*?)"', log) == ["0.0075", "0.005", "0.0025", "0"]
    assert {one["precision"] for one in lab.report()["trainings"]} == {"fp32 with bf16 products"}
    assert "fp32 with bf16 products, for em" in (lab.out / "report.md").read_text()
    main(["export", str(lab.out), "--out", str(lab.root / "model")])
    assert (lab.root / "model/model.pt").exists()

import dataclasses
import json
import shutil
from pathlib import Path

import pytest

from fairseq_caps.cli import main
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment import Translator, extension
from fairseq_caps.experiment.store.run import Run

pytestmark = pytest.mark.slow


def test_a_run_made_longer_twice_is_the_unbroken_one(lab, original, same_weights, monkeypatch):
    lab.run("--", "--max-update", "58")  # at a regular checkpoint
    first = lab.lines("em", "news")
    assert sorted(path.name for path in lab.training("em").rglob("*.pt")) == [
        "model.pt",
        "resume.pt",
    ]
    (lab.training("em") / "translations/mine.txt").write_text("mine")

    with monkeypatch.context() as patch:  # stopped just before the new length is stored
        patch.setattr(Run, "save", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            lab.run("--", "--max-update", "90")
    lab.run("--systems", "em", "--", "--max-update", "90")  # between two, and for all systems alike
    assert lab.summary("stock")["updates"] == 90
    lab.run()
    for system in ("stock", "em"):
        assert same_weights(
            lab.training(system) / "model.pt", original.training(system) / "model.pt"
        )
        assert lab.lines(system, "news") == original.lines(system, "news")
        assert lab.summary(system)["valid_curve"] == original.summary(system)["valid_curve"]
    assert (lab.training("em") / "translations/mine.txt").read_text() == "mine"

    warnings = "\n".join(lab.report()["warnings"])
    assert "made longer, from --max-update 58" in warnings
    assert "no longer blind" in warnings
    earlier = lab.out / "earlier/max-update-58"
    main(["report", str(earlier)])
    report = json.loads((earlier / "report.json").read_text())
    assert {one["updates"] for one in report["trainings"]} == {58}
    assert report["comparisons"][0]["by_frequency"]
    sources = (lab.root / "text/news.en").read_text().splitlines()
    assert Translator(earlier, system="em").translate(sources) == first

    assert lab.run("--drop-checkpoints") == []
    assert not list(lab.out.rglob("resume.pt"))
    before = lab.snapshot()
    assert "kept no checkpoint" in lab.refused("--", "--max-update", "100")
    assert lab.snapshot() == before


@pytest.mark.parametrize("weights", ["last", "ema", "best"])
def test_more_epochs(tmp_path, new_lab, same_weights, weights):
    labs = []
    for name, lengths in {"whole": [2], "parts": [1, 2]}.items():
        (tmp_path / name).mkdir()
        labs.append(lab := new_lab(tmp_path / name))
        lab.edit(
            "--max-update 94 --save-interval-updates 29",
            "--ema-decay 0.9 --ema-update-freq 5" * (weights == "ema"),
        )
        lab.edit("average = 3", f'weights = "{weights}"')
        lab.edit('endpoint = ["news"]', 'endpoint = ["dev"]')
        for epochs in lengths:
            lab.run("--systems", "em", "--", "--max-epoch", str(epochs))
    assert "Loaded checkpoint" in (lab.training("em") / "train.log").read_text()
    assert same_weights(*(one.training("em") / "model.pt" for one in labs))


def test_a_graft_is_made_longer_and_its_start_is_not(lab, original):
    lab.graft()
    lab.run("--systems", "em", "--reuse", str(original.out))
    assert "lengthen [graft] flags" in lab.refused("--systems", "em", "--", "--max-update", "100")
    lab.edit("--max-update 4 ", "--max-update 7 ")
    assert lab.run("--systems", "em")[0] == "training em seed 1"
    assert lab.summary("em")["averaged_updates"] == [4, 6, 7]


def test_results_behind_a_link_are_kept_and_a_typo_can_be_mended(lab, original, monkeypatch):
    lab.run("--systems", "em", "--reuse", str(original.out))
    (lab.out / "systems").symlink_to(shutil.move(lab.out / "systems", lab.root / "scratch"))
    with monkeypatch.context() as patch:
        patch.setattr(lab, "_fork", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            lab.run("--systems", "em", "--", "--max-update", "9600")
    assert (lab.out / "earlier/max-update-94/systems/em/seed1/model.pt").is_file()
    assert json.loads((lab.out / "report.json").read_text())["verdict"].startswith("No verdict yet")
    assert "was 9600, and is now 90" in lab.refused("--systems", "em", "--", "--max-update", "90")
    lab.edit('["news"]', '["talks"]')
    assert "[score] endpoint was" in lab.refused("--systems", "em", "--", "--max-update", "96")
    lab.edit('["talks"]', '["news"]')
    lab.run("--systems", "em", "--", "--max-update", "96")
    assert lab.summary("em")["averaged_updates"] == [58, 87, 96]


def test_what_cannot_be_made_longer_is_left_as_it_is(finished, damage):
    before = finished.snapshot()
    assert "--max-update was 94, and is now 90" in finished.refused("--", "--max-update", "90")
    assert "--lr was 1e-2" in finished.refused("--", "--max-update", "99", "--lr", "1")
    assert finished.snapshot() == before

    record = finished.out / "run.json"
    schedule = "--lr 1e-2 --lr-scheduler polynomial_decay --total-num-update 94"
    record.write_text(before[record].decode().replace("--lr 1e-2", schedule))
    finished.edit("--lr 1e-2", schedule)
    for more in ([], ["--total-num-update", "99"]):
        refusal = finished.refused("--", "--max-update", "99", *more)
        assert "polynomial_decay depends on the total" in refusal

    record.write_bytes(before[record])
    finished.edit(schedule, "--lr 1e-2")
    training = finished.training("em")
    damage(shutil.move(training / "checkpoints/checkpoint_last.pt", training / "resume.pt"))
    shutil.rmtree(training / "checkpoints")
    assert "resume.pt is missing or damaged" in finished.refused("--", "--max-update", "99")
    assert not (finished.out / "earlier").exists()


def test_a_folder_of_the_first_release_says_that_it_kept_none():
    run = Run.open(Path(__file__).parents[1] / "fixtures/run1")
    longer = {**run.config.extra_flags, "--max-update": ("100000",)}
    with pytest.raises(UsageError, match=r"kept no checkpoint .* an earlier release"):
        extension.check(run, dataclasses.replace(run.config, extra_flags=longer))

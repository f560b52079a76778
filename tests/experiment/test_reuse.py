import pytest

pytestmark = pytest.mark.slow


def test_reuse_takes_what_is_alike_and_trains_the_rest(original, lab, same_weights):
    lab.edit("stock.flags", "plain.flags")
    lab.edit('"--caps-routing em"', '"--caps-routing em --max-update 2"')
    assert {stage.split()[-3] for stage in lab.run("--reuse", str(original.out))} == {"em"}
    assert same_weights(lab.training("plain") / "model.pt", original.training("stock") / "model.pt")
    assert [one["reused"] for one in lab.report()["trainings"]] == [True, False]


def test_reuse_translates_again_with_other_flags(original, lab):
    lab.edit("--beam 2", "--beam 1")
    stages = lab.run("--systems", "stock", "--reuse", str(original.out))
    assert stages == ["translating dev, news, talks with stock seed 1"]


def test_a_graft_can_start_from_the_baseline_of_another_run(original, lab):
    lab.graft()
    stages = lab.run("--systems", "stock", "--reuse", str(original.out))
    assert [stage for stage in stages if stage.startswith("training")] == ["training stock seed 1"]
    assert lab.summary("stock")["updates"] == 4

    # What started from it can be reused in turn, since the start is the same.
    first, lab.out = lab.out, lab.root / "second"
    assert lab.run("--systems", "stock", "--reuse", str(first)) == []
    assert lab.summary("stock")["updates"] == 4


def test_a_scan_takes_no_test_translation_and_says_that_there_was_one(original, lab, monkeypatch):
    monkeypatch.setattr("fairseq_caps.experiment.runner._complete", lambda *_: None)
    lab.edit("seeds = [1]", "seeds = [1]\nscan = true")
    lab.edit("em.flags", 'dynamic.flags = "--caps-routing dynamic"\nem.flags')
    lab.run("--reuse", str(original.out))
    assert [path.name for path in lab.training("em").rglob("*.txt")] == ["dev.txt"]
    assert "Models of em come from a run in which" in " ".join(lab.report()["warnings"])


def test_reuse_needs_the_same_data(original, lab):
    lab.edit("vocab_size = 60", "vocab_size = 61")
    assert "it was run on other data" in lab.refused("--reuse", str(original.out))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("seeds = [1]", "seeds = [2]"),
        ("average = 3", "average = 2"),
        ("tokens_per_update = 400", "tokens_per_update = 600"),
        ("--lr 1e-2", "--lr 2e-2"),
    ],
)
def test_reuse_takes_nothing_that_differs(original, lab, old, new, monkeypatch, capsys):
    monkeypatch.setattr("fairseq_caps.experiment.runner._complete", lambda *_: None)
    lab.edit(old, new)
    lab.run("--reuse", str(original.out))
    assert "no finished training" in capsys.readouterr().err
    assert not list(lab.out.rglob("model.pt"))

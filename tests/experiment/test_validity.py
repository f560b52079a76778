import json
import shutil

import pytest

pytestmark = pytest.mark.slow


def test_a_new_seed_or_system_runs_alone_and_old_ones_stay_in_the_report(finished):
    brief = 'uniform.flags = "--caps-routing uniform --max-update 4"'
    finished.edit('em.flags = "--caps-routing em"', brief)
    started = finished.run("--systems", "uniform", "--seeds", "2", "5", "--jobs", "2")
    assert not list(finished.out.glob("systems/uniform/*/checkpoints"))
    assert len(started) == 2 * 2
    assert all("uniform seed" in stage for stage in started)
    report = finished.report()
    seeds = {system["name"]: system["tested_seeds"] for system in report["systems"]}
    assert seeds == {"stock": [1], "uniform": [2, 5], "em": [1]}
    assert report["comparisons"][1]["against"] == "uniform"
    assert len({finished.summary("uniform", seed)["valid_loss"] for seed in (2, 5)}) == 2


@pytest.mark.parametrize("is_recorded", [True, False])
@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("--lr 1e-2", "--lr 2e-2", "--lr was 1e-2, and is now 2e-2"),
        ("--dropout 0.1", "", "--dropout was 0.1, and is now not given"),
        ("= 400", "= 800", "tokens per update was 400, and is now 800"),
        ("average = 3", "average = 2", "[train] average was 3"),
        ("vocab_size = 60", "vocab_size = 70", "[data] vocab_size was 60"),
        ("routing em", "routing dynamic", "--caps-routing was em"),
        ("--beam 2", "--beam 3", "[decode] --beam was 2"),
        ('["news"]', '["talks"]', '[score] endpoint was ["news"]'),
        ("[score]", "[score]\nlowercase = true", "[score] lowercase was false"),
        ("[systems]", '[systems]\nnew.flags = ""', "(the first system) was stock"),
    ],
)
def test_a_changed_setting_is_refused_by_name(finished, old, new, named, is_recorded):
    if not is_recorded:
        finished.forget_settings()
    before = {name: (finished.out / name).read_bytes() for name in ("run.json", "recipe.toml")}
    finished.edit(old, new)
    assert named in finished.refused("--seeds", "2")
    assert before == {name: (finished.out / name).read_bytes() for name in before}


def test_changed_flags_and_changed_text_are_refused_but_other_spellings_are_not(finished):
    assert "--max-update was 94, and is now 30" in finished.refused("--", "--max-update", "30")
    assert finished.run("--", "--lr", "0.01", "--log-interval", "3") == []
    source = finished.root / "text/train.en"
    source.write_text(source.read_text().replace("dog", "hound"))
    assert "train.en" in finished.refused()
    shutil.rmtree(finished.root / "text")
    assert finished.run() == []


def test_each_result_is_held_to_its_own_record(finished):
    """As when a training is copied in from another run, under another system's name."""
    shutil.copytree(finished.training("em"), finished.training("dynamic"))
    finished.edit("em.flags", 'dynamic.flags = "--caps-routing dynamic"\nem.flags')
    assert "--caps-routing was em, and is now dynamic" in finished.refused()
    shutil.rmtree(finished.training("dynamic"))

    record = finished.training("em") / "translations/news.json"
    record.write_text(record.read_text().replace('--beam": "2"', '--beam": "9"'))
    assert "[decode] --beam was 9, and is now 2" in finished.refused("--systems", "em")


def test_a_flag_may_move_between_tables_if_no_training_gets_other_flags(finished):
    finished.edit("--dropout 0.1", "")
    finished.edit('"--caps-routing em"', '"--caps-routing em --dropout 0.1"')
    assert "--dropout was 0.1, and is now not given" in finished.refused()
    finished.edit('"--caps-positions none"', '"--caps-positions none --dropout 0.1"')
    assert finished.run() == []


def test_settings_are_free_until_a_result_depends_on_them(lab):
    with pytest.raises(SystemExit, match="training stock seed 1 failed"):
        lab.run("--", "--max-tokens", "2")
    assert lab.commands == ["training stock seed 1"]
    assert json.loads((lab.out / "report.json").read_text())["verdict"].startswith("No verdict yet")
    lab.edit("vocab_size = 60", "vocab_size = 50")
    lab.edit("--max-update 94 --save-interval-updates 29", "--max-epoch 2")
    lab.run("--systems", "em")
    first, second = lab.summary("em")["averaged_updates"]
    assert second == 2 * first
    assert "Only 2 checkpoint(s) could be averaged, not 3." in lab.report()["warnings"]

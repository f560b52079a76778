import json
import shutil

import pytest
import sacrebleu

from fairseq_caps import files
from fairseq_caps.errors import UsageError


def lines(path):
    return path.read_text("utf-8").split("\n")[:-1]


def test_a_run_scores_plain_text_against_the_raw_references(finished):
    report = finished.report()
    assert [one["kind"] for one in report["comparisons"]] == ["endpoint", "set", "set", "all"]
    references = lines(finished.root / "text/news.de")
    for row in report["comparisons"][0]["systems"]:
        output = lines(finished.training(row["name"]) / "translations/news.txt")
        assert len(output) == 75
        assert "@@" not in "".join(output)
        assert row["chrf"] == pytest.approx(sacrebleu.corpus_chrf(output, [references]).score)
        assert row["chrf"] > 0
    stock, em = report["systems"]
    # Two blocks: votes, two FFN layers and two betas a capsule, less the projection.
    assert em["parameters_added"] == 2 * (16 * 16 + 2 * (16 * 16 + 16) + 2 * 4 - (16 * 16 + 16))
    assert min(stock["tokens_per_second"], stock["sentences_per_second"], stock["valid_loss"]) > 0
    assert json.loads((finished.out / "run.json").read_text())["format_version"] == 1
    assert (finished.out / "recipe.toml").read_text() == finished.recipe.read_text()


def test_disk_use_is_bounded_and_the_final_update_is_averaged(finished):
    assert finished.summary("em")["averaged_updates"] == [58, 87, 94]
    assert len(list(finished.training("em").glob("checkpoints/*"))) == 3 + 2  # with best and last
    assert finished.run() == []
    assert len(list(finished.out.glob("systems/*/*/checkpoints"))) == 2  # as was asked at first


def test_a_new_seed_or_system_runs_alone_and_old_ones_stay_in_the_report(finished):
    finished.edit('em.flags = "--caps-routing em"', 'uniform.flags = "--caps-routing uniform"')
    started = finished.run("--systems", "uniform", "--seeds", "2", "5", "--jobs", "2")
    assert not list(finished.out.glob("systems/uniform/*/checkpoints"))
    assert len(started) == 2 * 4
    assert all("uniform seed" in stage for stage in started)
    report = finished.report()
    seeds = {system["name"]: system["tested_seeds"] for system in report["systems"]}
    assert seeds == {"stock": [1], "uniform": [2, 5], "em": [1]}
    assert report["comparisons"][1]["against"] == "uniform"
    assert finished.summary("uniform", 2) != finished.summary("uniform", 5)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("--lr 1e-2", "--lr 2e-2", "--lr was 1e-2, and is now 2e-2"),
        ("--dropout 0.1", "", "--dropout was 0.1, and is now not given"),
        ("= 400", "= 800", "tokens an update was 400, and is now 800"),
        ("average = 3", "average = 2", "[train] average was 3"),
        ("vocab_size = 60", "vocab_size = 70", "[data] vocab_size was 60"),
        ("routing em", "routing dynamic", "[systems.em] --caps-routing was em"),
        ("--beam 2", "--beam 3", "[decode] --beam was 2"),
        ('["news"]', '["talks"]', '[score] endpoint was ["news"]'),
        ("[score]", "[score]\nlowercase = true", "[score] lowercase was false"),
        ("[systems]", '[systems]\nnew.flags = ""', "(the first system) was stock"),
    ],
)
def test_a_changed_setting_is_refused_by_name(finished, old, new, named):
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


def test_settings_are_free_until_a_result_depends_on_them(lab):
    with pytest.raises(UsageError, match="training stock seed 1 failed"):
        lab.run("--", "--max-tokens", "2")
    assert lab.commands == ["training stock seed 1"]
    assert json.loads((lab.out / "report.json").read_text())["verdict"].startswith("No verdict yet")
    lab.edit("vocab_size = 60", "vocab_size = 50")
    lab.edit("--max-update 94 --save-interval-updates 29", "--max-epoch 2")
    lab.run("--systems", "em")
    first, second = lab.summary("em")["averaged_updates"]
    assert second == 2 * first
    assert "Only 2 checkpoint(s) could be averaged, not 3." in lab.report()["warnings"]


def test_a_target_without_spaces_needs_its_tokeniser_before_training(lab):
    (lab.root / "text/dev.de").write_text("いぬがねこをみています。\n" * 13, "utf-8")
    assert 'tokenize = "char"' in lab.refused()


def test_a_folder_in_use_or_of_other_files_is_left_alone(finished):
    with files.exclusive(finished.out):
        assert "in use by another" in finished.refused()
    finished.out = finished.root / "text"
    assert "is not a run folder" in finished.refused()
    assert len(list(finished.out.iterdir())) == 8


def test_a_later_format_is_refused(finished):
    record = finished.out / "run.json"
    record.write_text(json.dumps({**json.loads(record.read_text()), "format_version": 2}))
    assert "upgrade fairseq-caps" in finished.refused()


def test_a_prepared_folder_is_used_as_it_is(lab, original, same_weights):
    text = lab.recipe.read_text()
    table = text[text.index('corpus = "custom"') : text.index("[train]")]
    lab.edit(table, f"prepared = {json.dumps(str(original.out / 'data'))}\n")
    lab.run("--systems", "stock")
    assert same_weights(*(one.training("stock") / "model.pt" for one in (lab, original)))


def test_a_scan_chooses_on_validation_and_tests_only_the_baseline_and_the_winner(finished):
    # Three trained candidates, of which `b` is made the best on the validation set.
    for name in "abc":
        shutil.copytree(finished.training("em"), finished.training(name))
    shutil.rmtree(finished.out / "systems/em")
    for name in ("news", "talks"):
        for path in finished.out.glob(f"systems/*/*/translations/{name}.*"):
            path.unlink()
    shutil.copy(finished.root / "text/dev.de", finished.training("b") / "translations/dev.txt")
    finished.edit("seeds = [1]", "seeds = [1]\nscan = true")
    finished.edit('em.flags = "--caps-routing em"', "\n".join(f'{n}.flags = ""' for n in "abc"))
    assert finished.run() == [
        f"translating {name} with {system} seed 1"
        for system in ("stock", "b")
        for name in ("news", "talks")
    ]
    report = finished.report()
    assert report["scan"] == {"winner": "b"}
    assert [row["name"] for row in report["comparisons"][0]["systems"]] == ["stock", "b"]

    shutil.copy(finished.root / "text/dev.de", finished.training("a") / "translations/dev.txt")
    report = finished.report()
    assert any(line.startswith("b won before") for line in report["warnings"])
    assert report["verdict"].startswith("No verdict yet")

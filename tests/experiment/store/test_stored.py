"""Run folders and recipes of format version 1, which every later release must open."""

import json
import shutil
from pathlib import Path

import pytest

from fairseq_caps.experiment import Translator

pytestmark = pytest.mark.slow

STORED = Path(__file__).parents[2] / "fixtures" / "run1"


def test_it_reports_translates_and_takes_another_seed(lab):
    shutil.copytree(STORED, lab.out)
    expected = json.loads((STORED / "expected.json").read_text())
    for row in lab.report()["comparisons"][0]["systems"]:
        assert [row["bleu"], row["chrf"]] == pytest.approx(expected.pop(row["name"]))
    assert not expected

    source = (STORED / "data/raw/news.en").read_text("utf-8").splitlines()
    output = (STORED / "systems/em/seed1/translations/news.txt").read_text("utf-8").splitlines()
    assert Translator(lab.out, system="em", cpu=True).translate(source) == output

    lab.recipe = lab.out / "recipe.toml"
    assert lab.run("--systems", "em", "--seeds", "1", "2")[:2] == [
        "measuring the loss on dev, news with em seed 1",
        "training em seed 2",
    ]
    assert [system["tested_seeds"] for system in lab.report()["systems"]] == [[1], [1, 2]]


def open_stored(lab, name):
    shutil.copytree(STORED.with_name(name), lab.out)
    lab.recipe = lab.out / "recipe.toml"


@pytest.mark.parametrize(
    ("name", "words"), [("extended1", ["--", "--max-update", "60"]), ("grafted1", [])]
)
def test_a_finished_run_keeps_its_results_and_its_settings(lab, name, words):
    open_stored(lab, name)
    assert lab.run(*words) == []
    report, expected = lab.report(), json.loads((lab.out / "expected.json").read_text("utf-8"))
    assert report["extensions"] == expected["extensions"]
    for kind, figures in (("comparisons", ("bleu", "chrf")), ("losses", ("loss",))):
        now, then = (
            [row[key] for table in each[kind] for row in table["systems"] for key in figures]
            for each in (report, expected)
        )
        assert now == pytest.approx(then)
    source = (lab.out / "data/raw/news.en").read_text("utf-8").splitlines()
    assert Translator(lab.out, system="em", cpu=True).translate(source) == lab.lines("em", "news")
    assert "--dropout was 0, and is now 0.1" in lab.refused(*(words or ["--"]), "--dropout", "0.1")


def test_its_translations_and_losses_come_out_the_same_again(lab):
    open_stored(lab, "grafted1")
    folder = lab.training("em") / "translations"
    stored = shutil.move(folder, lab.root)
    assert lab.run() == ["translating dev, news with em seed 1"]
    for name in ("dev", "news"):
        assert lab.lines("em", name) == Path(stored, f"{name}.txt").read_text("utf-8").splitlines()
        now, then = (
            json.loads(Path(place, f"{name}.loss.json").read_text())["sentences"]
            for place in (folder, stored)
        )
        assert now == [pytest.approx(sentence, abs=1e-3) for sentence in then]


def test_an_extended_run_is_extended_again_and_its_earlier_self_opens(lab):
    open_stored(lab, "extended1")
    lab.run("--", "--max-update", "62")
    assert [update for update, _ in lab.summary("em")["valid_curve"]] == [20, 40, 60, 62]
    lengths = [extension["length"] for extension in lab.report()["extensions"]]
    assert lengths == ["--max-update 40", "--max-update 60"]
    lab.out /= "earlier/max-update-40"
    assert {training["updates"] for training in lab.report()["trainings"]} == {40}


def test_a_grafted_run_takes_another_system_onto_its_start(lab):
    open_stored(lab, "grafted1")
    lab.edit("em.flags", 'uniform.flags = "--caps-routing uniform"\nem.flags')
    assert lab.run() == ["training uniform seed 1", "translating dev, news with uniform seed 1"]
    lab.edit("--lr 1e-3", "--lr 2e-3")
    assert "[graft] --lr was 1e-3, and is now 2e-3" in lab.refused()


def test_an_unfinished_run_resumes(lab, capsys):
    open_stored(lab, "unfinished1")
    assert "--lr was 2e-2, and is now 1" in lab.refused("--", "--lr", "1")
    assert lab.run() == ["training em seed 1", "translating dev, news with em seed 1"]
    assert "resuming from update 20" in capsys.readouterr().err
    assert lab.summary("em")["updates"] == 300
    assert lab.report()["unfinished"] == []


def test_an_inspection_of_format_1_is_drawn_in_the_report(lab):
    shutil.copytree(STORED, lab.out)
    shutil.copytree(STORED.with_name("inspection1"), lab.training("em") / "inspection")
    (inspection,) = lab.report()["inspections"]
    page = (lab.out / "report.html").read_text("utf-8")
    assert page.count('alt="The routing of em') == 2 * len(inspection["positions"]) == 4
    assert f"{inspection['positions']['ED1']['by_iteration']['entropy'][-1]:.3f}</td>" in page


def test_a_later_decoding_of_format_1_is_reported(lab):
    shutil.copytree(STORED, lab.out)
    shutil.copytree(STORED.with_name("afterwards1"), lab.out / "afterwards/greedy")
    (later,) = lab.report()["afterwards"]
    expected = json.loads((lab.out / "afterwards/greedy/expected.json").read_text())
    assert (later["flags"], later["comparisons"][0]["sets"]) == ("--beam 1", ["fresh"])
    assert {
        row["name"]: row["chrf"] for row in later["comparisons"][0]["systems"]
    } == pytest.approx(expected)

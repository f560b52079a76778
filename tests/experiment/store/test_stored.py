"""A run folder and a recipe of format version 1, which every later release must open."""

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
    assert lab.run("--systems", "em", "--seeds", "1", "2")[:3] == [
        *(f"scoring {name} with em seed 1" for name in ("dev", "news")),
        "training em seed 2",
    ]
    assert [system["tested_seeds"] for system in lab.report()["systems"]] == [[1], [1, 2]]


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

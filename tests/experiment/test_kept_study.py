"""study/keep_statistics.py, and the verdict that is drawn from what it keeps."""

import importlib
import json
import lzma
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.store import recipe_files

STUDY = Path(__file__).parents[2] / "study"


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(STUDY)
    return importlib.import_module


@pytest.fixture
def stored(tmp_path):
    """The first two seeds of multi30k-fast."""
    for path in STUDY.glob("scores/multi30k-fast/*-seed[12].json.xz"):
        shutil.copy(path, tmp_path)
    return tmp_path


@pytest.fixture
def open_study(script):
    recipe = recipe_files.load(recipe_files.locate("multi30k-fast"))
    return lambda folder: script("kept_study").KeptStudy(recipe, folder)


@pytest.mark.slow
def test_what_is_kept_gives_the_tests_of_the_report_and_holds_no_text(finished, tmp_path, script):
    script("keep_statistics").keep(finished.out, tmp_path / "kept")
    study = script("kept_study").KeptStudy(recipe_files.load(finished.recipe), tmp_path / "kept")
    report = finished.report()
    found = json.loads(study.compare(["stock", "em"]).format("json"))
    for key in "systems", "by_length":
        assert found[key] == report["comparisons"][0][key]
    assert found["systems"][1]["ci"]
    loss = study.compare_losses(["stock", "em"])["em"]
    assert list(loss.ci) == report["losses"][-1]["systems"][1]["ci"]
    for system in study.systems:
        text = lzma.decompress((tmp_path / f"kept/{system}-seed1.json.xz").read_bytes())
        assert max(finished.lines(system, "news"), key=len).encode() not in text
        assert str(tmp_path).encode() not in text


def test_a_seed_counts_only_when_every_system_has_it(stored, open_study):
    assert open_study(stored).seeds == [1, 2]
    (stored / "em-seed1.json.xz").unlink()
    study = open_study(stored)
    assert [kept["seed"] for seeds in study.trainings.values() for kept in seeds] == [2] * 4
    assert study.missing[:2] == [("em", 1), ("stock", 3)]
    (stored / "stock-seed2.json.xz").unlink()
    with pytest.raises(UsageError, match="no seed of multi30k-fast for all of its systems"):
        open_study(stored)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("--max-update 3600", "--max-update 36", "differs from multi30k-fast in --max-update$"),
        ('"seed": 2', '"seed": 1', "holds seed 1 of em"),
        ('"format_version": 1', '"format_version": 2', "has format 2, not 1"),
        ('"source_words": [', '"source_words": [7, ', "did not all translate the same test2016"),
    ],
)
def test_another_training_is_not_taken_for_the_recipes(stored, open_study, old, new, message):
    path = stored / "em-seed2.json.xz"
    text = lzma.decompress(path.read_bytes()).decode()
    path.write_bytes(lzma.compress(text.replace(old, new).encode(), preset=0))
    with pytest.raises(UsageError, match=message):
        open_study(stored).compare(["stock", "em"])


def test_a_routing_that_was_never_inspected_is_named(stored, open_study, script):
    study = open_study(stored)
    study.trainings["em"][1]["inspection"] = None
    with pytest.raises(UsageError, match=r"em-seed2\.json\.xz was stored before .*inspect"):
        list(script("verdict_tables")._routing(SimpleNamespace(study=study)))


@pytest.mark.slow
def test_the_pages_give_the_figures_of_the_stored_trainings(script):
    verdict = script("verdict")
    found = verdict.load()
    tables = script("verdict_tables").tables(found)
    pages = [(verdict.ROOT / page).read_text("utf-8") for page in verdict.PAGES]
    for page in pages:
        assert verdict.with_tables(page, tables) == page, "run study/verdict.py"
    assert all(any(table in page for page in pages) for table in tables.values())
    readme = (verdict.ROOT / "README.md").read_text("utf-8").replace("\N{MINUS SIGN}", "-")
    for routing in "dynamic", "em":
        result = found.result(routing, "stock")
        assert all(f"{figure:+.2f}" in readme for figure in (result.delta, *result.ci))
    baseline = found.study.compare(["stock"], ["test2016"])["stock"]
    assert f"{baseline.bleu:.2f} BLEU on Multi30k's test2016" in readme

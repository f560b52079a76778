import json
import shutil

import pytest
import sacrebleu

pytestmark = pytest.mark.slow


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
    finished.edit(
        'em.flags = "--caps-routing em"',
        "\n".join(f'{n}.flags = "--caps-routing em"' for n in "abc"),
    )
    assert finished.run() == [
        f"translating news, talks with {system} seed 1" for system in ("stock", "b")
    ]
    report = finished.report()
    assert report["scan"] == {"winner": "b"}
    assert [row["name"] for row in report["comparisons"][0]["systems"]] == ["stock", "b"]

    shutil.copy(finished.root / "text/dev.de", finished.training("a") / "translations/dev.txt")
    report = finished.report()
    assert any(line.startswith("b won before") for line in report["warnings"])
    assert report["verdict"].startswith("No verdict yet")

"""Each training's length penalty and losses."""

import json
import shutil

import pytest
import sacrebleu

from fairseq_caps.cli import main
from fairseq_caps.experiment import Translator

pytestmark = pytest.mark.slow


def lines(path):
    return path.read_text("utf-8").splitlines()


def forget_translations(run):
    for folder in run.out.glob("systems/*/*/translations"):
        shutil.rmtree(folder)


def test_the_penalty_is_the_best_of_what_fairseq_gives_with_each(finished, tmp_path):
    finished.edit("--beam 2 --max-len-b 8", "--beam 4 --max-len-b 60")
    forget_translations(finished)
    finished.edit('endpoint = ["news"]', 'endpoint = ["dev"]')
    recipe, folder = finished.recipe.read_text(), finished.training("stock") / "translations"
    direct, references = {}, lines(finished.root / "text/dev.de")
    for penalty in (-3, 6):
        finished.edit("--beam 4", f"--beam 4 --lenpen {penalty}")
        finished.run("--systems", "stock")
        direct[penalty] = lines(folder / "dev.txt")
        finished.recipe.write_text(recipe)
        forget_translations(finished)
    bleu = {one: sacrebleu.corpus_bleu(text, [references]).score for one, text in direct.items()}
    assert bleu[-3] != bleu[6]
    best = max(bleu, key=bleu.get)

    finished.edit('endpoint = ["dev"]', 'endpoint = ["news"]')
    finished.edit("[decode]", "[decode]\nlength_penalties = [6, -3]")
    finished.run("--systems", "stock")
    record = json.loads((folder / "dev.json").read_text())
    assert dict(record["bleu_by_length_penalty"]) == pytest.approx(bleu)
    assert (record["length_penalty"], lines(folder / "dev.txt")) == (best, direct[best])
    source = lines(finished.root / "text/news.en")
    translator = Translator(finished.out, system="stock")
    assert translator.translate(source) == lines(folder / "news.txt")
    other = Translator(finished.out, system="stock", lenpen=({-3, 6} - {best}).pop())
    assert other.translate(source) != lines(folder / "news.txt")
    assert finished.report()["trainings"][0]["length_penalty"] == best

    finished.edit("[6, -3]", "[6, -3, 1]")
    assert "length_penalties was [-3.0, 6.0]" in finished.refused()


def test_a_real_child_process_translates_all_sets_or_names_its_failure(
    finished, original, monkeypatch
):
    folder, model = finished.training("em") / "translations", finished.training("em") / "model.pt"
    shutil.rmtree(folder)
    (finished.root / "pickle.py").write_text("raise SystemExit('a file of the user was imported')")
    monkeypatch.chdir(finished.root)
    main(finished.argv())
    expected = original.training("em") / "translations"
    assert {path.name for path in folder.iterdir()} == {path.name for path in expected.iterdir()}
    for name in ("dev.txt", "news.txt", "talks.txt", "dev.loss.json", "news.loss.json"):
        assert lines(folder / name) == lines(expected / name)

    (folder / "talks.txt").unlink()
    model.write_bytes(b"PK")
    with pytest.raises(SystemExit, match=r"translating talks with em .* cut short .*process\.out"):
        main(finished.argv())


def test_the_losses_are_those_of_fairseq_validate(finished, fairseq):
    model, data = finished.training("em") / "model.pt", finished.out / "data/data-bin"
    flags = "--valid-subset news --max-tokens 200 --log-format json --cpu --num-workers 0 --path"
    logged = fairseq("validate", data, flags, model).stdout
    expected = json.loads(logged[logged.rindex("{") :])["news_loss"]
    validation, endpoint = finished.report()["losses"]
    assert (validation["sets"], endpoint["sets"]) == (["dev"], ["news"])
    stock, em = endpoint["systems"]
    assert em["loss"] == pytest.approx(float(expected), abs=1e-3)
    assert em["ci"][0] < em["delta"] == pytest.approx(em["loss"] - stock["loss"])


def test_a_run_without_losses_gets_them_if_it_still_has_its_models(finished):
    for path in finished.out.glob("systems/*/*/translations/*.loss.json"):
        path.unlink()
    model = (finished.training("stock") / "model.pt").rename(finished.root / "model.pt")
    assert finished.run() == ["measuring the loss on dev, news with em seed 1"]
    assert finished.report()["losses"] == []
    model.rename(finished.training("stock") / "model.pt")
    assert finished.run() == ["measuring the loss on dev, news with stock seed 1"]
    assert len(finished.report()["losses"]) == 2


def test_with_the_validation_set_as_endpoint_no_test_set_is_translated(finished):
    forget_translations(finished)
    finished.edit('endpoint = ["news"]', 'endpoint = ["dev", "news"]')
    assert "goes with neither a test set nor a scan" in finished.refused()
    finished.edit('["dev", "news"]', '["dev"]')
    assert finished.run() == [f"translating dev with {name} seed 1" for name in ("stock", "em")]
    report = finished.report()
    assert [one["sets"] for one in report["comparisons"] + report["losses"]] == [["dev"]] * 2
    assert any("can choose but not confirm" in line for line in report["warnings"])

import json
import shutil

import pytest

from fairseq_caps.corpora import Prepared, options, pipeline
from fairseq_caps.experiment import Translator, runner
from fairseq_caps.experiment.store.data import source_of
from fairseq_caps.experiment.store.run import Run
from fairseq_caps.text.lines import read_lines

pytestmark = pytest.mark.slow


def test_a_target_without_spaces_needs_its_tokeniser_before_training(lab):
    (lab.root / "text/dev.de").write_text("ฉันชอบกินข้าวและดื่มน้ำทุกวัน\n" * 13, "utf-8")
    assert 'tokenize = "char"' in lab.refused()


def test_a_prepared_folder_is_used_as_it_is(lab, original, same_weights):
    text = lab.recipe.read_text()
    table = text[text.index('corpus = "custom"') : text.index("[train]")]
    lab.edit(table, f"prepared = {json.dumps(str(original.out / 'data'))}\n")
    lab.run("--systems", "stock")
    assert same_weights(*(one.training("stock") / "model.pt" for one in (lab, original)))


def test_a_named_tokeniser_is_obeyed(lab, monkeypatch):
    (lab.root / "text/dev.de").write_text("ฉันชอบกินข้าวและดื่มน้ำทุกวัน\n" * 13, "utf-8")
    lab.edit('endpoint = ["news"]', 'endpoint = ["news"]\ntokenize = "13a"')
    monkeypatch.setattr(runner, "_complete", lambda *_: None)
    assert lab.run() == []
    assert (lab.out / "report.json").exists()


def test_the_ceiling_is_under_the_runs_protocol_and_told_before_training(lab, monkeypatch, capsys):
    for name in ("train", "news"):
        path = lab.root / f"text/{name}.de"
        path.write_text("".join(f"„{line}“\n" for line in read_lines(path)), "utf-8")
    monkeypatch.setattr(runner, "_complete", lambda *_: None)
    lab.run()
    assert capsys.readouterr().err.count(" on news, so every system's BLEU is low") == 1
    lab.edit('endpoint = ["news"]', 'endpoint = ["news"]\nprotocol = "tokenized"')
    lab.run()
    assert "perfect translation" not in capsys.readouterr().err


def test_a_run_on_raw_text(lab, capsys):
    lab.edit("moses = true\nvocab_size = 60", "vocab_size = 500")
    lab.run("--systems", "stock", "--", "--max-update", "40")
    report = lab.report()
    assert [one["bleu"] for one in report["data"]["ceilings"]] == [100] * 3
    assert "a perfect translation scores 100.00 on dev" in (lab.out / "report.md").read_text(
        "utf-8"
    )
    output = read_lines(lab.training("stock") / "translations/news.txt")
    assert any(" " in line for line in output)
    assert "\u2581" not in "".join(output)
    assert Translator(lab.out, cpu=True).translate(read_lines(lab.root / "text/news.en")) == output


def test_lost_data_of_an_older_run_is_made_again_by_its_rules(finished):
    record = json.loads((finished.out / "run.json").read_text())
    assert record.pop("text_rules") == 2
    table = source_of(Run.open(finished.out).config, finished.root, finished.out, None).options
    job = options.resolve("custom", **table).remaking(1)
    record["data_fingerprint"] = pipeline.prepare_folder(job, finished.root / "as then").fingerprint
    (finished.out / "run.json").write_text(json.dumps(record))
    shutil.rmtree(finished.out / "data")
    assert finished.run() == []
    assert Prepared(finished.out / "data").fingerprint == record["data_fingerprint"]


def test_a_run_with_the_former_form_of_encoding_opens_and_takes_the_new_one(lab, original):
    source = lab.root / "text/train.de"
    source.write_bytes(source.read_text("utf-8").encode("cp1252"))
    lab.edit("[data]", '[data]\nencoding = "train.de=cp1252"')
    lab.run("--reuse", str(original.out))
    for path in (lab.recipe, lab.out / "run.json", lab.out / "data/manifest.json"):
        path.write_text(path.read_text("utf-8").replace("train.de=cp1252", "cp1252"), "utf-8")
    assert lab.run() == []
    shutil.rmtree(lab.out / "data")
    assert "LANG=cp1252" in lab.refused()
    lab.edit('"cp1252"', '"train.de=cp1252"')
    assert lab.run() == []
    assert Prepared(lab.out / "data").fingerprint == Prepared(original.out / "data").fingerprint

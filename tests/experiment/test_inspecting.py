import json
import re
from xml.etree import ElementTree

import pytest
import torch

from fairseq_caps.cli import main
from fairseq_caps.corpora import Prepared
from fairseq_caps.models import CapsTransformerModel

pytestmark = pytest.mark.slow


def inspect(*words):
    main(["inspect", *map(str, words)])


def read(folder):
    return json.loads((folder / "inspection.json").read_text("utf-8"))


def test_a_run_gets_figures_and_its_report_includes_them(finished, capsys):
    assert not finished.report()["inspections"]
    sentence = "The dog sees <b>$x_1$ & 猫."
    inspect(finished.out, "--sentence", sentence)
    assert re.search(r"em ED1 +1 +[01]\.\d{3}", capsys.readouterr().out)
    folder = finished.training("em") / "inspection"
    names = {f"{at}{kind}" for at in ("Dec1", "ED1") for kind in ("", "-sentence")}
    assert {path.stem for path in folder.glob("*.png")} == names
    for name in names:
        ElementTree.parse(folder / f"{name}.svg")
    assert not (finished.training("stock") / "inspection").exists()

    found = read(folder)
    example, block = found["sentence"], found["positions"]["ED1"]
    couplings = torch.tensor(example["couplings"]["ED1"])
    assert couplings.shape == (len(example["translation"]), 4, 4)
    torch.testing.assert_close(couplings.sum(2), torch.ones(len(couplings), 4), atol=1e-3, rtol=0)
    assert block["by_iteration"]["entropy"][0] == pytest.approx(1)
    assert block["by_iteration"]["entropy"][2] < 0.9999

    report = json.loads((finished.out / "report.json").read_text("utf-8"))
    assert report["inspections"] == [{"system": "em", "seed": 1, **found}]
    page = (finished.out / "report.html").read_text("utf-8")
    assert page.count('alt="The routing of em') == 4
    assert "<b>" not in page
    links = re.findall(r"!\[.*\]\((.*)\)", (finished.out / "report.md").read_text("utf-8"))
    assert [(finished.out / link).is_file() for link in links] == [True] * 4

    inspect(finished.out, "--system", "em")
    assert {path.stem for path in folder.glob("*.svg")} == {"Dec1", "ED1"}


def test_losses_and_token_counts_are_those_of_fairseq_validate(original, fairseq, tmp_path):
    model, data = original.training("em") / "model.pt", original.out / "data" / "data-bin"
    inspect(model, "--data", data, "--out", tmp_path)
    found = read(tmp_path)
    losses = []
    for overrides in ("{}", "{'caps_iterations':1}"):
        flags = f"--cpu --num-workers 0 --log-format json --model-overrides {overrides}"
        done = fairseq("validate", data, "--path", model, flags, "--max-tokens 4000")
        stats = json.loads(re.findall(r'\{.*"valid_loss".*\}', done.stdout + done.stderr)[-1])
        losses.append(float(stats["valid_loss"]))
    assert found["sentences"] == 13
    assert found["positions"]["Dec1"]["tokens"] == float(stats["valid_wpb"])
    assert found["valid_loss"] == pytest.approx(losses[0], abs=6e-4)
    assert found["uniform_loss"]["change"] == pytest.approx(losses[1] - losses[0], abs=1.1e-3)
    assert abs(losses[1] - losses[0]) > 0.005


def test_the_sentence_is_read_as_the_model_reads_it(original, tmp_path):
    sentence, data = "The dog sees the cat.", Prepared(original.out / "data")
    model = original.training("em") / "model.pt"
    inspect(model, "--data", data.folder, "--out", tmp_path, "--sentence", sentence)
    example = read(tmp_path)["sentence"]
    assert example["source"] == [*data.encode(sentence).split(), "</s>"]
    hub = CapsTransformerModel.from_pretrained(str(model.parent), model.name, str(data.data_bin))
    translated = hub.translate(data.encode(sentence), beam=4, max_len_a=2, max_len_b=20)
    assert example["translation"] == [*translated.split(), "</s>"]


def test_training_logs_the_entropy_and_the_report_warns_of_the_extremes(finished):
    assert finished.summary("stock")["entropy_curves"] == {}
    summary = finished.summary("em")
    curves = summary["entropy_curves"]
    assert [len(curves[at]) for at in ("Dec1", "ED1")] == [len(summary["train_curve"])] * 2
    curves["Dec1"][-1][1], curves["ED1"][-1][1] = 0.999, 0.01
    (finished.training("em") / "training.json").write_text(json.dumps(summary))
    warnings = " ".join(finished.report()["warnings"])
    assert "flat in em at Dec1:" in warnings
    assert "frozen in em at ED1:" in warnings


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("RUN --system stock", "stock has no capsule block"),
        ("RUN --seed 9", "has no such model"),
        ("RUN --out OUT", "--out goes with a checkpoint"),
        ("RUN --sentence LONG", "the model takes 1 to 95"),
        ("TEXT", "is not a folder of fairseq-caps run"),
        ("OUT", "does not exist"),
        ("MODEL", "needs --data"),
        ("MODEL --data TEXT", "not a folder of binarised data"),
        ("MODEL --data OTHER", "vocabularies differ"),
        ("STOCK --data DATA", "has no capsule block"),
        ("RECIPE --data DATA", "not a checkpoint"),
        ("MODEL --data DATA --out TEXT", "ED1.png is not from fairseq-caps inspect"),
    ],
)
def test_bad_input_is_refused_in_a_line(finished, data_bin, words, cause):
    places = {
        "RUN": finished.out,
        "OUT": finished.root / "nothing",
        "TEXT": finished.root / "text",
        "DATA": finished.out / "data",
        "OTHER": data_bin,
        "RECIPE": finished.recipe,
        "MODEL": finished.training("em") / "model.pt",
        "STOCK": finished.training("stock") / "model.pt",
        "LONG": "dog " * 200,
    }
    (finished.root / "text" / "ED1.png").write_text("mine")
    with pytest.raises(SystemExit) as error:
        inspect(*(places.get(word, word) for word in words.split()))
    assert cause in str(error.value)
    assert "\n" not in str(error.value)
    assert not list(finished.root.rglob("inspection.json"))


def test_a_damaged_or_later_inspection_is_named(finished):
    folder = finished.training("em") / "inspection"
    folder.mkdir()
    for text, cause in (("{", "is damaged"), ('{"format_version": 2}', "upgrade fairseq-caps")):
        (folder / "inspection.json").write_text(text)
        with pytest.raises(SystemExit, match=cause):
            finished.report()


def test_a_multilingual_task_is_named(original, fairseq, tmp_path):
    data = original.out / "data"
    task = "--task translation_multi_simple_epoch --lang-pairs en-de --max-update 1"
    model = "--arch caps_transformer_tiny --caps-backend eager"
    given = model, fairseq.small, fairseq.training, task, "--save-dir", tmp_path
    fairseq("train", data / "data-bin", *given)
    with pytest.raises(SystemExit, match="is of the task translation_multi_simple_epoch"):
        inspect(tmp_path / "checkpoint_last.pt", "--data", data)

import json
import math

import pytest
import torch

from fairseq_caps.pretrained import attach, inspect, load, record_couplings, save


class Digits:
    """A tokenizer that spells each token by its number."""

    convert_ids_to_tokens = str

    def decode(self, ids, skip_special_tokens):
        return " ".join(map(str, ids.tolist()))


@pytest.mark.parametrize("name", ["t5", "bert", "roberta", "vit", "llama"])
def test_the_losses_are_the_models_own(tiny, tmp_path, name):
    base = tiny(name, initializer_range=0.3)  # large enough for the attention to matter
    model = tiny.trained(attach(base, "dynamic", "all", freeze_base=True, backend="eager"))
    batch = tiny.batch(model)
    found = inspect(model.train(), [batch])
    assert model.training
    save(model, tmp_path)
    config = tmp_path / "caps_config.json"
    config.write_text(config.read_text().replace('"iterations": 3', '"iterations": 1'))
    one_round = load(tiny(name, initializer_range=0.3), tmp_path, backend="eager")
    usual, uniform = (one(**batch).loss.item() / math.log(2) for one in (model.eval(), one_round))
    assert found["valid_loss"] == pytest.approx(usual, abs=1e-5)
    assert abs(uniform - usual) > 1e-4
    assert found["uniform_loss"]["change"] == pytest.approx(uniform - usual, abs=1e-5)


@pytest.mark.parametrize("routing", ["em", "feedback"])
def test_padding_is_left_out_of_the_recorded_couplings_means(tiny, routing):
    model = tiny.trained(attach(tiny("bart"), routing, "Enc1,ED2", backend="eager"))
    batch = tiny.batch(model)
    with record_couplings(model) as couplings:
        model(**batch)
    found = inspect(model, iter([batch, batch]))
    assert found["sentences"] == 6
    masks = {"Enc1": batch["attention_mask"].bool(), "ED2": batch["labels"] >= 0}
    for position, real in masks.items():
        measured = found["positions"][position]
        assert measured["tokens"] == 2 * real.sum()
        mean = couplings[position][real].mean(0)
        torch.testing.assert_close(torch.tensor(measured["mean_coupling"]), mean)


@pytest.mark.parametrize("name", ["t5", "gpt2"])
def test_the_first_example_is_labelled_by_the_tokens_being_predicted(tiny, name):
    model = tiny.trained(attach(tiny(name), "gate", "Dec1"))
    batch = {key: rows[2:] for key, rows in tiny.batch(model).items()}
    example = inspect(model, [batch], tokenizer=Digits())["sentence"]
    labels = [str(label) for label in batch["labels"][0].tolist() if label >= 0]
    assert example["translation"] == (labels if name == "t5" else [*labels[1:], "…"])
    assert len(example["couplings"]["Dec1"]) == len(labels)


def test_figures_need_no_labels(tiny, tmp_path):
    model = attach(tiny("t5-encoder"), backend="eager")
    found = inspect(model, [tiny.batch(model)], tmp_path, tokenizer=Digits())
    assert found["uniform_loss"] is None
    assert json.loads((tmp_path / "inspection.json").read_text()) == found
    assert len(list(tmp_path.glob("Enc2*"))) == 4
    assert "Enc2, em routing<" in (tmp_path / "Enc2.svg").read_text()


@pytest.mark.parametrize(
    ("routing", "expected"),
    [("em", [3, 0.5]), ("dynamic", [3, None]), ("uniform", [1, None])],
)
def test_every_block_stores_the_same_fields_of_its_settings(tiny, routing, expected):
    options = {"em_temperature": 0.5} if routing == "em" else {}
    model = attach(tiny("t5-encoder"), routing, backend="eager", **options)
    settings = inspect(model, [tiny.batch(model)])["positions"]["Enc2"]["settings"]
    assert [settings["iterations"], settings["em_temperature"]] == expected


def test_refusals(tiny):
    with pytest.raises(ValueError, match="routing=gate-control: it has no couplings"):
        inspect(attach(tiny("bert"), "gate-control"), [])
    model = attach(tiny("bert"), "gate")
    with pytest.raises(ValueError, match="nothing to inspect"):
        inspect(model, [])
    with pytest.raises(ValueError, match="not one class for each prediction"):
        inspect(model, [{**tiny.batch(model), "labels": torch.ones(3, 2)}])
    model = attach(tiny("gpt2"), "gate")
    with pytest.raises(ValueError, match="loss is not its labels' cross-entropy"):
        inspect(model, [{**tiny.batch(model), "num_items_in_batch": 1}])

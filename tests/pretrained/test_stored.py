import json
import re
import warnings
from pathlib import Path

import pytest
import safetensors.torch
import torch
import transformers

from fairseq_caps.pretrained import attach, load, save

FIXTURE = Path(__file__).parents[1] / "fixtures" / "adapter1"


@pytest.fixture
def saved(tiny, tmp_path):
    model = attach(tiny("bert"), "em", "Enc2", freeze_base=True, modules_to_save=["classifier"])
    save(tiny.trained(model), tmp_path)
    return tmp_path


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("bart", {"routing": "em", "positions": "all", "iterations": 2, "em_temperature": 0.5}),
        ("vit", {"routing": "feedback", "iterations": 3}),
        ("qwen2", {"routing": "dynamic", "num_output": 2, "target_modules": ("o_proj",)}),
    ],
)
def test_a_loaded_model_computes_the_saved_one(tiny, tmp_path, name, arguments):
    model = tiny.trained(attach(tiny(name), **arguments, freeze_base=True, backend="eager"))
    save(model, str(tmp_path / "new" / "adapter"))
    loaded = load(tiny(name), tmp_path / "new" / "adapter", freeze_base=True, backend="eager")
    assert torch.equal(tiny.output(loaded), tiny.output(model))
    save(loaded, tmp_path / "again")
    for path in (tmp_path / "again").iterdir():
        assert path.read_bytes() == (tmp_path / "new" / "adapter" / path.name).read_bytes()


def test_only_the_mergers_and_the_named_modules_are_trained_and_stored(tiny, saved):
    keys = safetensors.torch.load_file(saved / "caps_model.safetensors")
    block = "vote_weight beta_a beta_u fc1.weight fc1.bias fc2.weight fc2.bias".split()  # noqa: SIM905
    others = ["modules.classifier.weight", "modules.classifier.bias"]
    assert set(keys) == {*(f"Enc2.{name}" for name in block), *others}
    fresh = tiny("bert")
    torch.nn.init.zeros_(fresh.classifier.weight)
    load(fresh, saved, freeze_base=True)
    assert torch.equal(fresh.classifier.weight, tiny("bert").classifier.weight)
    assert sum(weight.requires_grad for weight in fresh.parameters()) == len(keys)


def test_saving_warns_of_trainable_weights_that_it_leaves_out(tiny, tmp_path):
    with pytest.warns(UserWarning, match="not saved, such as classifier.bias"):
        save(attach(tiny("bert")), tmp_path)


def test_loading_warns_of_another_base_model(tiny, tmp_path):
    save(attach(tiny("gpt2", name_or_path="lab/first"), freeze_base=True), tmp_path)
    with warnings.catch_warnings(action="error"):
        load(tiny("gpt2", name_or_path="/models/first"), tmp_path)
    with pytest.warns(UserWarning, match="trained on lab/first, and this is lab/second"):
        load(tiny("gpt2", name_or_path="lab/second"), tmp_path)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("roberta", {}, "is for a bert, not a roberta"),
        ("bert", {"num_hidden_layers": 1}, "has a merger at Enc2, which this model lacks"),
        ("bert", {"num_attention_heads": 2}, "has 4 heads, 24 wide in all, at Enc2; this model"),
        ("bert", {"num_labels": 3}, "modules.classifier.bias is [2] in"),
    ],
)
def test_a_model_that_does_not_fit_is_left_alone(tiny, saved, name, changes, message):
    model = tiny(name, **changes)
    with pytest.raises(ValueError, match=re.escape(message)):
        load(model, saved)
    assert model.state_dict().keys() == tiny(name, **changes).state_dict().keys()


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("caps_config.json", lambda old: old[:40], "is damaged"),
        ("caps_config.json", lambda old: old.replace(b"positions", b"places"), "is damaged"),
        ("caps_config.json", lambda old: old.replace(b'n": 1,', b'n": 2,'), "upgrade fairseq-caps"),
        ("caps_model.safetensors", lambda old: old[:-1] + b"?", "is damaged, or was not saved"),
    ],
)
def test_a_damaged_or_newer_folder_is_refused(tiny, saved, file, change, message):
    (saved / file).write_bytes(change((saved / file).read_bytes()))
    with pytest.raises(ValueError, match=message):
        load(tiny("bert"), saved)


def test_nothing_to_save_or_to_load(tiny, tmp_path):
    with pytest.raises(ValueError, match="the model has no mergers"):
        save(tiny("bert"), tmp_path)
    with pytest.raises(ValueError, match=r"it has no caps_config\.json"):
        load(tiny("bert"), tmp_path)


def test_format_1_still_gives_its_outputs():
    expected = json.loads((FIXTURE / "expected.json").read_text())
    base = transformers.AutoModelForSequenceClassification.from_pretrained(FIXTURE / "base")
    logits = load(base, FIXTURE / "adapter", backend="eager")(torch.tensor(expected["ids"])).logits
    torch.testing.assert_close(logits, torch.tensor(expected["logits"]))

import json
import re
import warnings
from pathlib import Path

import accelerate
import pytest
import safetensors.torch
import torch
import transformers

from fairseq_caps.pretrained import attach, from_pretrained, load, save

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
        ("olmo", {"routing": "dynamic", "num_output": 2, "target_modules": ("o_proj",)}),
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


@pytest.fixture
def published(tiny, tmp_path):
    """Gives a fresh copy of a model that was saved, as one from the hub is."""

    def published(name, kind=None, **options):
        if not (tmp_path / name).exists():
            tiny(name).save_pretrained(tmp_path / name)
        return (kind or type(tiny(name))).from_pretrained(tmp_path / name, **options)

    return published


def step(model, batch):
    model(**batch).loss.backward()
    torch.optim.SGD([one for one in model.parameters() if one.requires_grad], lr=0.1).step()
    return model


def of_base(folder):
    keys = safetensors.torch.load_file(folder / "caps_model.safetensors")
    return {key.removeprefix("base.") for key in keys if key.startswith("base.")}


@pytest.mark.parametrize("name", ["t5", "bert", "vit"])
def test_every_trained_weight_comes_back_with_the_defaults(tiny, published, tmp_path, name):
    model = attach(published(name), backend="eager")
    step(model, tiny.batch(model)).requires_grad_(False)
    save(model, tmp_path / "first")
    loaded = load(published(name), tmp_path / "first", backend="eager")
    assert torch.equal(tiny.output(loaded), tiny.output(model))
    save(loaded, tmp_path / "second")
    assert of_base(tmp_path / "second") == of_base(tmp_path / "first") != set()
    assert str(tmp_path) not in (tmp_path / "first" / "caps_config.json").read_text()


def test_weights_that_nothing_changed_are_not_stored(tiny, published, tmp_path):
    save(tiny.trained(attach(published("t5"))), tmp_path / "adapter")
    assert of_base(tmp_path / "adapter") == set()
    load(published("t5", dtype=torch.bfloat16), tmp_path / "adapter")


def test_new_rows_and_new_heads_come_back_though_frozen(tiny, published, tmp_path):
    def resized():
        model = published("llama")
        model.resize_token_embeddings(44, mean_resizing=False)
        return model

    def with_head():
        return published("t5", transformers.T5ForTokenClassification)

    ids = torch.tensor([[3, 5, 39]])
    for fresh in (resized, with_head):
        model = tiny.trained(attach(fresh(), freeze_base=True, backend="eager"))
        save(model, tmp_path / "adapter")
        torch.manual_seed(7)
        loaded = load(fresh(), tmp_path / "adapter", freeze_base=True, backend="eager")
        assert torch.equal(loaded(ids).logits, model(ids).logits)
        assert len(of_base(tmp_path / "adapter")) == 2


def test_a_base_model_with_other_weights_is_refused(tiny, saved):
    other = tiny("bert")
    torch.nn.init.normal_(other.bert.embeddings.word_embeddings.weight[-2:], std=0.02)
    with pytest.raises(ValueError, match=r"with a different bert\.embeddings\.word_embeddings"):
        load(other, saved)
    load(other, saved, check_base=False)


@pytest.mark.parametrize("freeze_base", [False, True])
@pytest.mark.parametrize("name", ["t5", "vit"])
def test_save_pretrained_never_gives_the_untrained_model(
    tiny, published, tmp_path, name, freeze_base
):
    model = tiny.trained(attach(published(name), freeze_base=freeze_base, backend="eager"))
    step(model, tiny.batch(model)).save_pretrained(folder := tmp_path / "whole")
    for kind in (type(model), transformers.AutoModel):
        with pytest.raises(ValueError, match=r"fairseq_caps\.pretrained\.from_pretrained"):
            kind.from_pretrained(folder)
    opened = from_pretrained(folder, backend="eager")
    assert torch.equal(tiny.output(opened), tiny.output(model))
    loaded = load(published(name), folder, backend="eager")
    assert torch.equal(tiny.output(loaded), tiny.output(model))
    assert of_base(folder) == set()


def test_an_offloaded_layer_takes_a_merger(tiny, published, tmp_path):
    model = tiny.trained(attach(published("llama"), freeze_base=True, backend="eager"))
    save(model, tmp_path / "adapter")
    parts = ["model.embed_tokens", "model.rotary_emb", "model.layers.0", "model.norm", "lm_head"]
    places = dict.fromkeys(parts, "cpu") | {"model.layers.1": "disk"}

    def offloaded():
        return published("llama", device_map=places, offload_folder=tmp_path / "disk")

    loaded = load(offloaded(), tmp_path / "adapter", backend="eager")
    assert torch.equal(tiny.output(loaded), tiny.output(model))
    save(step(attach(published("llama")), tiny.batch(model)), tmp_path / "trained")
    with pytest.raises(ValueError, match=r"layers\.1\..* is offloaded"):
        load(offloaded(), tmp_path / "trained")
    with pytest.raises(ValueError, match="Dec2: the merger was offloaded"):
        tiny.output(accelerate.cpu_offload(model, "cpu"))


def test_a_compiled_wrapper_saves_under_the_plain_names(tiny, tmp_path):
    wrapper = torch.compile(tiny("bert"), backend="eager")
    save(attach(wrapper, freeze_base=True, modules_to_save=["classifier"]), tmp_path)
    assert "_orig_mod" not in (tmp_path / "caps_config.json").read_text()
    load(tiny("bert"), tmp_path)


def test_a_base_model_is_known_by_its_weights_or_in_format_1_by_its_name(tiny, tmp_path):
    save(attach(tiny("gpt2", name_or_path="lab/first"), freeze_base=True), tmp_path)
    with warnings.catch_warnings(action="error"):
        load(tiny("gpt2", name_or_path="lab/second"), tmp_path)
    record = json.loads((tmp_path / "caps_config.json").read_text())
    del record["base_weights"]
    (tmp_path / "caps_config.json").write_text(json.dumps({**record, "format_version": 1}))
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
        ("caps_config.json", lambda old: old.replace(b'n": 2,', b'n": 3,'), "upgrade fairseq-caps"),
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


@pytest.mark.parametrize("version", [1, 2])
def test_each_format_still_gives_its_outputs(version):
    folder = FIXTURE.with_name(f"adapter{version}")
    expected = json.loads((folder / "expected.json").read_text())
    base = transformers.AutoModelForSequenceClassification.from_pretrained(FIXTURE / "base")
    logits = load(base, folder / "adapter", backend="eager")(torch.tensor(expected["ids"])).logits
    torch.testing.assert_close(logits, torch.tensor(expected["logits"]))

"""Mergers under transformers' Trainer, and beside PEFT's LoRA."""

import importlib

import peft
import pytest
import torch
import transformers

from fairseq_caps.pretrained import attach, hooks, load, record_couplings, save, switched_off


def with_lora(model, **more):
    torch.manual_seed(4)
    more = {"target_modules": ["q_proj", "o_proj"], **more}
    return peft.get_peft_model(model, peft.LoraConfig(r=2, init_lora_weights=False, **more))


def train(model, batch, folder, resume=None):
    arguments = transformers.TrainingArguments(
        folder, max_steps=4, save_steps=2, learning_rate=0.01, use_cpu=True, disable_tqdm=True
    )
    examples = [{key: rows[row] for key, rows in batch.items()} for row in range(3)]
    transformers.Trainer(model, arguments, train_dataset=examples).train(resume)
    return model.eval()


@pytest.mark.parametrize("name", ["t5", "bert", "llama"])
def test_trainer_trains_the_mergers_alone_and_resumes(tiny, tmp_path, name):
    def fresh():
        return attach(tiny(name), "em", "all", freeze_base=True, backend="eager")

    stock, batch = tiny(name), tiny.batch(tiny(name))
    model = train(fresh(), batch, tmp_path / "first")
    assert model(**batch).loss < stock(**batch).loss
    with switched_off(model):
        assert torch.equal(tiny.output(model), tiny.output(stock))
    resumed = train(fresh(), batch, tmp_path / "second", str(tmp_path / "first" / "checkpoint-2"))
    torch.testing.assert_close(tiny.output(resumed), tiny.output(model))
    loaded = load(tiny(name), tmp_path / "first" / "checkpoint-4", backend="eager")
    assert torch.equal(tiny.output(loaded), tiny.output(model))


@pytest.mark.parametrize("wrap", [lambda model: model, with_lora], ids=["alone", "lora"])
def test_resuming_with_another_merger_is_refused(tiny, tmp_path, wrap):
    def fresh(**changes):
        return attach(wrap(tiny("llama")), **{"routing": "dynamic", **changes}, backend="eager")

    batch, half = tiny.batch(tiny("llama")), str(tmp_path / "first" / "checkpoint-2")
    model = train(fresh(), batch, tmp_path / "first")
    for change, message in [
        ({"routing": "uniform"}, "routing='dynamic' at Dec2, not 'uniform'"),
        ({"iterations": 2}, "iterations=3 at Dec2, not 2"),
        ({"positions": "Dec1"}, "mergers at Dec2, not Dec1"),
    ]:
        with pytest.raises(ValueError, match=message):
            train(fresh(**change), batch, tmp_path / "second", half)
    resumed = train(fresh(), batch, tmp_path / "second", half)
    torch.testing.assert_close(tiny.output(resumed), tiny.output(model))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "one_layer", "merger", "backend"),
    [
        ("llama", {"num_hidden_layers": 1}, {"routing": "em", "iterations": 2}, "aot_eager"),
        ("t5", {"num_layers": 1}, {"routing": "gate"}, "eager"),
    ],
    ids=["llama", "t5"],
)
def test_compiled_mergers_train_and_decode(tiny, name, one_layer, merger, backend, monkeypatch):
    monkeypatch.setattr(hooks, "_thread", hooks._ThreadState())  # as if no merger had run yet
    stock = tiny(name, **one_layer)
    batch = tiny.batch(stock)
    if name == "llama":  # the stock model's code must not serve the next; one family shows that
        torch.compile(stock, backend=backend)(**batch)
    plain, model = (
        tiny.trained(attach(tiny(name, **one_layer), **merger, backend="eager")) for _ in range(2)
    )
    torch.compile(model, backend=backend, fullgraph=True)(**batch).loss.backward()
    plain(**batch).loss.backward()
    for (key, weight), expected in zip(model.named_parameters(), plain.parameters(), strict=True):
        if "caps_merger" in key:
            assert weight.grad.any()
            torch.testing.assert_close(weight.grad, expected.grad, atol=1e-5, rtol=1e-3)
    model.forward = torch.compile(model.forward, backend="eager")
    given = {"input_ids": batch["input_ids"][:1], "max_new_tokens": 2, "do_sample": False}
    given |= {"output_logits": True, "return_dict_in_generate": True}
    logits = [one.generate(**given).logits for one in (model, plain)]
    torch.testing.assert_close(*logits, atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_layers_that_are_compiled_one_by_one_keep_their_mergers(tiny):
    plain, model = (tiny.trained(attach(tiny("llama"), "gate")) for _ in range(2))
    for layer in model.model.layers:
        layer.compile(backend="eager")
    torch.testing.assert_close(tiny.output(model), tiny.output(plain))


def test_a_replica_of_a_16_bit_model_finds_its_mergers_type(tiny, monkeypatch):
    replicating = importlib.import_module("torch.nn.parallel.replicate")
    monkeypatch.setattr(
        replicating, "_broadcast_coalesced_reshape", lambda ts, *_, **__: [[t.clone() for t in ts]]
    )
    model = tiny.trained(attach(tiny("bert").bfloat16(), backend="eager"))
    (replica,) = replicating.replicate(model, [0])
    assert not list(replica.parameters())
    batch = tiny.batch(model)
    assert torch.equal(replica(**batch).logits, model(**batch).logits)


def test_trainer_trains_and_resumes_a_lora_with_the_mergers(tiny, tmp_path):
    def fresh():
        return with_lora(attach(tiny("llama"), "gate"), modules_to_save=["caps_merger"])

    batch = tiny.batch(tiny("llama"))
    model = train(fresh(), batch, tmp_path / "first")
    with record_couplings(model) as couplings:
        both = tiny.output(model)
    assert (couplings["Dec2"] != 0.5).any()
    with switched_off(model):
        assert not torch.allclose(tiny.output(model), both)
    with model.disable_adapter():
        assert torch.equal(tiny.output(model), tiny.output(tiny("llama")))
    resumed = train(fresh(), batch, tmp_path / "second", str(tmp_path / "first" / "checkpoint-2"))
    torch.testing.assert_close(tiny.output(resumed), both)

    last = tmp_path / "first" / "checkpoint-4"
    loaded = peft.PeftModel.from_pretrained(load(tiny("llama"), last), last)
    assert torch.equal(tiny.output(loaded), both)
    with pytest.raises(ValueError, match=r"open it with PeftModel\.from_pretrained"):
        transformers.AutoModelForCausalLM.from_pretrained(last)
    other = with_lora(attach(tiny("llama"), "gate", "Dec1"), modules_to_save=["caps_merger"])
    with pytest.raises(ValueError, match="mergers at Dec2, not Dec1"):
        train(other, batch, tmp_path / "third", str(last))


def test_the_order_of_a_lora_and_the_mergers_makes_no_difference(tiny):
    mergers_first = with_lora(tiny.trained(attach(tiny("llama"), "feedback"))).eval()
    lora_first = tiny.trained(attach(with_lora(tiny("llama")), "feedback", freeze_base=True))
    expected = tiny.output(mergers_first)
    assert torch.equal(tiny.output(lora_first.eval()), expected)
    for name, weight in lora_first.named_parameters():
        assert weight.requires_grad == ("lora_" in name or "caps_merger" in name)
    torch.testing.assert_close(tiny.output(mergers_first.merge_and_unload()), expected)


def test_untrained_mergers_that_peft_froze_are_refused(tiny, tmp_path):
    model = with_lora(attach(tiny("llama"), "gate")).train()
    with pytest.raises(ValueError, match="the mergers are frozen and untrained"):
        model(**tiny.batch(model))
    save(tiny.trained(attach(tiny("llama"), "gate")), tmp_path)
    assert with_lora(load(tiny("llama"), tmp_path)).train()(**tiny.batch(model)).loss > 0


def test_a_lora_inside_a_merger_is_not_saved_as_if_it_were_none(tiny, tmp_path):
    model = with_lora(attach(tiny("bart")), target_modules=["fc1"])
    with pytest.raises(ValueError, match="another adapter has changed the layers"):
        save(model, tmp_path)

import copy
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

from fairseq_caps.pretrained import attach, hooks, switched_off
from fairseq_caps.routing import CapsuleBlock, Merger

TWO_STACKS = "Dec1 Dec2 Dec3 ED1 ED2 ED3 Enc1 Enc2"
POSITIONS = {
    **dict.fromkeys(("t5", "mt5"), "Dec1 Dec2 ED1 ED2 Enc1 Enc2"),
    **dict.fromkeys(("bart", "mbart", "marian", "m2m"), TWO_STACKS),
    **dict.fromkeys(("t5-encoder", "bert", "roberta", "vit", "dinov2"), "Enc1 Enc2"),
    **dict.fromkeys(("gpt2", "llama", "mistral", "qwen2", "qwen3"), "Dec1 Dec2"),
    **dict.fromkeys(("gemma", "gemma2", "gemma3"), "Dec1 Dec2"),
}
GRAFTING = ["em", "dynamic", "uniform", "gate", "gate-control", "feedback", "feedback-control"]


def positions(model):
    return " ".join(sorted(map(str, hooks.attentions_of(model))))


@pytest.mark.parametrize("name", POSITIONS)
@pytest.mark.parametrize("implementation", ["eager", "sdpa"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_outputs_stay_the_same_until_training_and_when_switched_off(
    tiny, name, implementation, dtype
):
    if (name, implementation) == ("gemma2", "sdpa"):
        pytest.skip("transformers has no sdpa for Gemma 2")
    model = tiny(name, attn_implementation=implementation).to(dtype)
    assert model.config._attn_implementation == implementation
    stock, names = tiny.output(model), set(model.state_dict())
    assert attach(model, positions="all", backend="eager") is model
    assert positions(model) == POSITIONS[name]
    assert {key for key in model.state_dict() if hooks.MERGER not in key} == names
    assert torch.equal(tiny.output(model), stock)
    trained = tiny.output(tiny.trained(model))
    assert not torch.equal(trained, stock)
    with switched_off(model):
        assert torch.equal(tiny.output(model), stock)
    assert torch.equal(tiny.output(model), trained)


@pytest.mark.parametrize("routing", GRAFTING)
def test_each_merger_starts_as_stock_and_gets_a_gradient(tiny, routing):
    model = attach(tiny("t5"), routing, "all", freeze_base=True, backend="eager")
    assert torch.equal(tiny.output(model), tiny.output(tiny("t5")))
    tiny.trained(model)(**tiny.batch(model)).loss.backward()
    learning = {name for name, one in model.named_parameters() if one.grad is not None}
    assert learning == {name for name, _ in model.named_parameters() if hooks.MERGER in name}


@pytest.mark.parametrize(
    ("name", "position", "attention", "projection", "heads"),
    [
        ("t5", "ED2", "decoder.block.1.layer.1.EncDecAttention", "o", 4),
        ("t5", "Dec1", "decoder.block.0.layer.0.SelfAttention", "o", 4),
        ("bart", "Enctop", "model.encoder.layers.1.self_attn", "out_proj", 4),
        ("marian", "EDtop", "model.decoder.layers.2.encoder_attn", "out_proj", 3),
        ("bert", "Enc1", "bert.encoder.layer.0.attention", "output.dense", 4),
        ("gpt2", "Dec2", "transformer.h.1.attn", "c_proj", 4),
        ("llama", "Dec1", "model.layers.0.self_attn", "o_proj", 4),  # of two key-value heads
    ],
)
@pytest.mark.parametrize("routing", ["em", "gate"])
def test_it_computes_the_equation_at_the_named_place(
    tiny, name, position, attention, projection, heads, routing
):
    model = tiny.trained(attach(tiny(name), routing, position, backend="eager"))
    weights = model.get_submodule(f"{attention}.{hooks.MERGER}").state_dict()
    by_hand, inputs = tiny(name), []
    if routing == "em":
        block = CapsuleBlock(24, heads, backend="reference")  # u + FFN(v)
        block.load_state_dict(weights)
    else:

        def block(merged):
            return merged * 2 * torch.sigmoid(inputs[-1] @ weights["from_query.weight"].T)

    by_hand.get_submodule(attention).register_forward_pre_hook(
        lambda _, args, kwargs: inputs.append(args[0] if args else kwargs["hidden_states"]),
        with_kwargs=True,
    )
    by_hand.get_submodule(f"{attention}.{projection}").register_forward_pre_hook(
        lambda _, args: block(args[0])
    )
    assert not torch.allclose(tiny.output(model), tiny.output(tiny(name)), atol=1e-5)
    torch.testing.assert_close(tiny.output(model), tiny.output(by_hand), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "expected"), [("bart", "Dec3 ED3"), ("bert", "Enc2"), ("gpt2", "Dec2")]
)
def test_the_default_is_the_top_layer(tiny, name, expected):
    assert positions(attach(tiny(name))) == expected


@pytest.mark.parametrize("name", ["t5", "marian", "gpt2", "llama"])
@pytest.mark.parametrize("routing", ["em", "feedback"])
def test_generation_is_the_same_with_the_cache_and_without(tiny, name, routing):
    def scores(model, use_cache):
        ids = tiny.batch(model)["input_ids"][:2]
        search = {"num_beams": 2, "min_new_tokens": 4, "max_new_tokens": 4, "use_cache": use_cache}
        found = model.generate(ids, **search, output_logits=True, return_dict_in_generate=True)
        return torch.stack(found.logits)

    model, stock = attach(tiny(name), routing, "all", backend="eager"), scores(tiny(name), True)
    assert torch.equal(scores(model, True), stock)
    cached = scores(tiny.trained(model), True)
    assert not torch.allclose(cached, stock, atol=1e-4)
    torch.testing.assert_close(cached, scores(model, False), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["t5", "bert", "vit", "llama"])
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_gives_the_same_gradients(tiny, name, reentrant):
    def gradients(checkpointing):
        model = tiny.trained(attach(tiny(name), "feedback", "all", freeze_base=True)).train()
        if checkpointing:
            model.gradient_checkpointing_enable({"use_reentrant": reentrant})
        if reentrant and name == "vit":  # transformers does this itself only for text
            model.enable_input_require_grads()
        torch.manual_seed(3)
        model(**tiny.batch(model)).loss.backward()
        return [one.grad for one in model.parameters() if one.requires_grad]

    plain = gradients(False)
    assert all(one.any() for one in plain)
    torch.testing.assert_close(gradients(True), plain)


def test_autocast_trains_mergers_of_full_precision(tiny):
    model = attach(tiny("llama").bfloat16(), freeze_base=True, backend="eager").train()
    with torch.autocast("cpu", torch.bfloat16):
        model(**tiny.batch(model)).loss.backward()
    gradient = model.model.layers[1].self_attn.caps_merger.fc2.weight.grad
    assert gradient.dtype == torch.float32
    assert gradient.any()


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one))])
def test_a_copy_uses_its_own_weights(tiny, copied):
    model = tiny.trained(attach(tiny("gpt2"), "gate"))
    twin, before = copied(model), tiny.output(model)
    for weight in model.parameters():
        nn.init.zeros_(weight)
    with switched_off(model):
        assert torch.equal(tiny.output(twin), before)


def test_threads_share_a_model(tiny):
    model = tiny.trained(attach(tiny("gpt2"), "feedback", "all"))
    inputs = [torch.full((1, length), length) for length in range(1, 25)]
    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(lambda ids: model(ids).logits, inputs))
    torch.testing.assert_close(together, [model(ids).logits for ids in inputs])


def test_heads_may_be_wider_than_the_model_unless_the_merger_reads_the_query(tiny):
    model = attach(tiny("t5", d_kv=8), backend="eager")
    assert torch.equal(tiny.output(model), tiny.output(tiny("t5", d_kv=8)))
    with pytest.raises(ValueError, match=r"routing=gate: .* here 32 and 24"):
        attach(tiny("t5", d_kv=8), "gate")


M2M = {"Enc": r".*encoder\..*\.out_proj", "ED": ["encoder_attn.out_proj"]}


@pytest.mark.parametrize(
    ("name", "targets", "expected"),
    [
        ("olmo", ["o_proj"], "Dec1 Dec2"),
        ("olmo", r".*\.self_attn\.o_proj", "Dec1 Dec2"),
        ("m2m", M2M, "ED1 ED2 ED3 Enc1 Enc2"),
    ],
)
def test_other_models_name_their_projections(tiny, name, targets, expected):
    model = attach(tiny(name), "gate", "all", target_modules=targets)
    assert positions(model) == expected
    assert torch.equal(tiny.output(model), tiny.output(tiny(name)))
    assert not torch.equal(tiny.output(tiny.trained(model)), tiny.output(tiny(name)))


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("bert", {"positions": "Dec1"}, "positions=Dec1: this model has no Dec position, only Enc"),
        ("gpt2", {"positions": "Dec3"}, "the decoder has 2 layers"),
        ("gpt2", {"positions": "none"}, "nothing to attach"),
        ("gpt2", {"positions": ["Dec1"]}, "must be one string"),
        ("gpt2", {"routing": "ema"}, "routing=ema: must be one of"),
        ("gpt2", {"routing": "damped"}, "does not start as the stock model"),
        ("gpt2", {"routing": "scalar"}, "does not start as the stock model"),
        ("gpt2", {"routing": "gate", "iterations": 2}, "the merger's options are none"),
        ("gpt2", {"reconstruction_weight": 1}, "only fairseq-train adds that loss"),
        ("gpt2", {"backend": "fast"}, "fast"),
        ("bart", {"positions": "all", "num_output": 5}, "num_output=5: must divide"),
        ("bert", {"modules_to_save": ["head"]}, "modules_to_save=head: no module has that name"),
        ("olmo", {}, "olmo is none of t5, mt5"),
        ("olmo", {"target_modules": ["proj"]}, "no module of this olmo has that name"),
        ("olmo", {"target_modules": "("}, "is not a regular expression"),
        ("olmo", {"target_modules": ["down_proj"]}, "in no module whose class has Attention"),
        (
            "olmo",
            {"target_modules": {"Decoder": ["o_proj"]}},
            "its keys must be among Enc, Dec, ED",
        ),
        ("gpt2", {"target_modules": ["c_proj"]}, "both transformer.h.N.attn.c_proj and"),
        ("m2m", {"target_modules": ["out_proj"]}, "an encoder-decoder needs a dict"),
        ("m2m", {"target_modules": {**M2M, "Dec": M2M["ED"]}}, "an attention more than once"),
    ],
)
def test_a_refusal_names_the_cause_and_changes_nothing(tiny, name, arguments, message):
    model = tiny(name)
    with pytest.raises(ValueError, match=re.escape(message)):
        attach(model, freeze_base=True, **arguments)
    assert not positions(model)
    assert [w.requires_grad for w in model.parameters()] == [
        w.requires_grad for w in tiny(name).parameters()
    ]


def test_a_second_attach_is_refused(tiny):
    with pytest.raises(ValueError, match="has mergers already, at Dec1"):
        attach(attach(tiny("gpt2"), positions="Dec1"), positions="Dec2")


def test_an_attention_that_would_skip_the_merger_is_refused():
    with pytest.raises(ValueError, match="MultiheadAttention never calls its projection"):
        attach(nn.TransformerEncoderLayer(8, 2), target_modules=["out_proj"])

    class FusedAttention(nn.Module):
        num_heads = 2

        def __init__(self):
            super().__init__()
            self.out = nn.Linear(8, 8)

        def forward(self, tokens):
            return tokens @ self.out.weight.T

    model = attach(nn.Sequential(FusedAttention()), target_modules=["out"])
    with pytest.raises(ValueError, match="Enc1: FusedAttention did not call out"):
        model(torch.ones(1, 3, 8))


def test_a_projection_of_the_input_is_refused(tiny):
    model = attach(tiny("olmo"), target_modules=["q_proj"])
    with pytest.raises(ValueError, match="q_proj reads the attention's input"):
        tiny.output(model)


def test_a_plugin_is_held_to_starting_as_stock(tiny, registry):
    @registry.register_merger("scaled")
    class Scaled(Merger):
        starts_as_stock, start = True, 1.0

        def build(self):
            self.scale = nn.Parameter(torch.full((self.embed_dim,), self.start))

        def forward(self, heads, query):
            return self.projection(heads) * self.scale

    @registry.register_merger("doubled")
    class Doubled(Scaled):
        name, start = "doubled", 2.0

    assert torch.equal(tiny.output(attach(tiny("bert"), "scaled")), tiny.output(tiny("bert")))
    with pytest.raises(ValueError, match="does not start as the stock model"):
        attach(tiny("bert"), "doubled")


@pytest.mark.slow
def test_fairseq_is_not_imported():
    code = "import sys, fairseq_caps.pretrained; sys.exit('fairseq' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0

import math

import pytest
import torch

from fairseq_caps.models.recording import mergers_of
from fairseq_caps.routing import CapsuleBlock
from fairseq_caps.routing.registry import built_in_mergers

ROUTINGS = ["em", "dynamic", "uniform"]
MERGERS = list(built_in_mergers())
EVERYWHERE = "--caps-positions all"


def blocks(model):
    return {name: m for name, m in model.named_modules() if isinstance(m, CapsuleBlock)}


def awake(model):
    """With no weights left at zero, which would hide what a merger does."""
    for merger in mergers_of(model).values():
        for parameter in merger.parameters():
            if not parameter.any():
                torch.nn.init.normal_(parameter, std=0.1)
    return model


def count(model):
    return sum(parameter.numel() for parameter in model.parameters())


@pytest.mark.parametrize(
    ("size", "layers", "width", "ffn", "heads", "dropout"),
    [
        ("base", 6, 512, 2048, 8, 0.1),
        ("big", 6, 1024, 4096, 16, 0.3),
        ("tiny", 4, 128, 256, 4, 0.3),
    ],
)
def test_sizes(build, size, layers, width, ffn, heads, dropout):
    with torch.device("meta"):  # shapes without weights
        model = build(f"--arch caps_transformer_{size}", as_command=True)
    for stack in (model.encoder, model.decoder):
        assert len(stack.layers) == layers
        for layer in stack.layers:
            assert layer.fc1.weight.shape == (ffn, width)
            assert (layer.self_attn.num_heads, layer.dropout_module.p) == (heads, dropout)
            assert not layer.normalize_before
    top = f"decoder.layers.{layers - 1}"
    assert list(blocks(model)) == [f"{top}.self_attn.out_proj", f"{top}.encoder_attn.out_proj"]
    for block in blocks(model).values():
        assert block.vote_weight.shape == (heads, width // heads, heads, width // heads)
        settings = block.settings
        assert (settings.routing, settings.iterations, settings.ffn_dim) == ("em", 3, width)
        assert (settings.em_temperature, block.backend) == (math.sqrt(width / heads), "tuned")


def test_parameter_counts(build):
    with torch.device("meta"):
        stock = build("--arch transformer")
        dynamic = build("--arch caps_transformer_base --caps-routing dynamic")
    assert count(dynamic) - count(stock) == 1_049_600
    # Wu et al. give 2.6M with about 9,700 shared embeddings.
    tiny = build("--arch caps_transformer_tiny --caps-positions none --share-all-embeddings")
    assert round((count(tiny) + (9700 - 40) * 128) / 1e6, 1) == 2.6


def test_none_is_exactly_the_stock_model(build, small, fairseq, batch):
    stock, model = build(f"--arch transformer {fairseq.small}"), small("--caps-positions none")
    assert list(model.state_dict()) == list(stock.state_dict())
    torch.testing.assert_close(list(model.parameters()), list(stock.parameters()), rtol=0, atol=0)
    assert torch.equal(model(*batch)[0], stock(*batch)[0])


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--encoder-normalize-before --decoder-normalize-before --share-all-embeddings",
        "--activation-fn gelu --encoder-learned-pos --decoder-learned-pos --layernorm-embedding",
        "--decoder-embed-dim 36 --decoder-attention-heads 3 --no-scale-embedding",
        "--cross-self-attention",
        "--checkpoint-activations --attention-dropout 0.1",
        "--encoder-layerdrop 0.5 --decoder-layerdrop 0.5",
        "--quant-noise-pq 0.1 --quant-noise-pq-block-size 4",
        "--adaptive-softmax-cutoff 10,20",
    ],
)
def test_with_the_projection_kept_it_starts_as_stock_under_any_flags(
    build, small, fairseq, batch, flags
):
    stock = build(f"--arch transformer {fairseq.small} {flags}")
    model = small(f"{EVERYWHERE} --caps-keep-out-proj {flags}")
    assert len(blocks(model)) == 6
    torch.testing.assert_close(model(*batch)[0], stock(*batch)[0], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("routing", MERGERS)
def test_no_word_depends_on_another_sentence_or_a_later_word(small, batch, routing):
    model = awake(small(f"{EVERYWHERE} --caps-routing {routing}"))
    source, lengths, target = batch
    full = model(source, lengths, target)[0]
    alone = model(source[2:, 3:], lengths[2:], target[2:, :3])[0]
    torch.testing.assert_close(alone, full[2:, :3], rtol=1e-4, atol=1e-4)

    changed = target.clone()
    changed[:, 2] = changed[:, 2] % 30 + 5
    later = model(source, lengths, changed)[0]
    torch.testing.assert_close(later[:, :2], full[:, :2])
    assert not torch.allclose(later[:, 2], full[:, 2])


@pytest.mark.parametrize("routing", MERGERS)
@torch.no_grad()
def test_incremental_decoding_equals_the_full_pass(small, batch, routing):
    model = awake(small(f"{EVERYWHERE} --caps-routing {routing} --caps-backend tuned"))
    source, lengths, target = batch
    target = target.clamp(min=4)  # a beam holds no padding
    encoded, state = model.encoder(source, lengths), {}
    steps = [model.decoder(target[:, :end], encoded, state)[0] for end in range(1, 6)]
    full = model(source, lengths, target)[0]
    torch.testing.assert_close(torch.cat(steps, 1), full, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("extra", ["", "--caps-keep-out-proj", "--checkpoint-activations"])
@pytest.mark.parametrize("iterations", [1, 3])
@pytest.mark.parametrize("routing", ROUTINGS)
def test_every_parameter_gets_a_gradient(small, batch, routing, iterations, extra):
    model = small(f"{EVERYWHERE} --caps-routing {routing} --caps-iterations {iterations} {extra}")
    optimizer = torch.optim.SGD(model.train().parameters(), lr=0.1)
    for _ in range(2):  # a kept projection's FFN starts at zero, and passes only zeros at first
        optimizer.zero_grad()
        model(*batch)[0].square().mean().backward()
        assert [name for name, p in model.named_parameters() if p.grad is None] == []
        optimizer.step()
    assert all(p.grad.any() for block in blocks(model).values() for p in block.parameters())


@pytest.mark.parametrize("routing", MERGERS)
def test_checkpointed_activations_give_the_same_gradients(small, batch, routing):
    gradients = []
    for extra in ("", "--checkpoint-activations"):
        model = awake(small(f"{EVERYWHERE} --caps-routing {routing} {extra}")).train()
        model(*batch)[0].square().mean().backward()
        gradients.append([parameter.grad for parameter in model.parameters()])
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(
    ("flags", "norms"),
    [
        ("", ["result", "result"]),
        ("--encoder-normalize-before", ["heads", "result"]),
        ("--encoder-normalize-before --caps-scalar-norm none", ["none", "none"]),
    ],
)
def test_the_scalar_merger_normalises_as_its_layer_does(small, flags, norms):
    model = small(f"--caps-routing scalar --caps-positions Enc1,Dec1 {flags}")
    assert [one.options.scalar_norm for one in mergers_of(model).values()] == norms


@pytest.mark.parametrize("amp", [False, True])
def test_left_padded_targets_train(small, batch, amp):
    """Under --left-pad-target, a padding position has nothing that it may attend to."""
    source, lengths, target = batch
    target = target.flip(1)
    model = small(EVERYWHERE).train()
    with torch.autocast("cpu", torch.float16, enabled=amp):
        logits = model(source, lengths, target)[0]
    logits[target != 1].mean().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())

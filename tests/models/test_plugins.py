"""The mergers of docs/mergers.md, in fairseq's model and trainer."""

import copy
from types import SimpleNamespace

import pytest
import torch
from fairseq.logging import metrics
from torch import nn

from fairseq_caps.models.checkpoints import check_resume, stored_layout
from fairseq_caps.models.recording import mergers_of, record_tokens

pytestmark = pytest.mark.usefixtures("plugins")

CAPS = "--arch caps_transformer_tiny"
EVERYWHERE = "--caps-positions Enc1-2,Dec1-2,ED1-2"


@pytest.fixture
def weighted(small):
    def weighted(flags=""):
        model = small(f"--caps-routing weighted --dropout 0 {EVERYWHERE} {flags}")
        for merger in mergers_of(model).values():
            nn.init.normal_(merger.score.weight, std=0.3)
        return model

    return weighted


def test_halved_is_the_stock_model_with_half_its_projections(small, batch):
    stock = small("--caps-positions none")
    for attention in (stock.decoder.layers[1].self_attn, stock.decoder.layers[1].encoder_attn):
        for parameter in attention.out_proj.parameters():
            parameter.data /= 2
    torch.testing.assert_close(small("--caps-routing halved")(*batch)[0], stock(*batch)[0])


@pytest.mark.parametrize("flags", ["", "--decoder-normalize-before"])
def test_the_query_is_each_attentions_own_input(weighted, batch, flags):
    model, inputs = weighted(flags), {}
    for name in ("self_attn", "encoder_attn"):
        getattr(model.decoder.layers[0], name).q_proj.register_forward_pre_hook(
            lambda _, args, name=name: inputs.update({name: args[0]})
        )
    with record_tokens(model, mergers_of(model), batch[0], batch[2]) as seen:
        model(*batch)
    queries = {str(position): one.query for position, one in seen.items()}
    for position, name in (("Dec1", "self_attn"), ("ED1", "encoder_attn")):
        assert torch.equal(queries[position], inputs[name].transpose(0, 1)[batch[2] != 1])


@torch.no_grad()
def test_incremental_decoding_equals_the_full_pass(weighted, batch):
    model, (source, lengths, target) = copy.deepcopy(weighted()), batch
    target = target.clamp(min=4)
    encoded, state = model.encoder(source, lengths), {}
    steps = [model.decoder(target[:, :end], encoded, state)[0] for end in range(1, 6)]
    full = model(source, lengths, target)[0]
    torch.testing.assert_close(torch.cat(steps, 1), full, rtol=1e-4, atol=1e-4)


def test_options_are_flags_and_their_values_are_stored(parse, small, caplog):
    assert parse(f"{CAPS} --caps-routing weighted").caps_sharpness == 1.0
    model = small("--caps-routing weighted --caps-sharpness 2")
    assert [merger.options.sharpness for merger in mergers_of(model).values()] == [2.0, 2.0]
    assert "no effect" not in caplog.text
    small("--caps-routing halved --caps-sharpness 2 --caps-iterations 2 --caps-loss-weight 2")
    for name in ("sharpness", "iterations", "loss-weight"):
        assert f"--caps-{name} has no effect with --caps-routing halved" in caplog.messages


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("weighted --caps-sharpness x", "--caps-sharpness x: must be a finite number"),
        ("weighted --caps-sharpness 0", "--caps-routing weighted: the sharpness must be above 0"),
        ("weighted --caps-loss-weight -1", "--caps-loss-weight -1.0: must be 0 or more"),
        ("halved --caps-freeze-base", "--caps-freeze-base: halved has no weights of its own"),
    ],
)
def test_refusals(small, flags, message):
    with pytest.raises(ValueError, match=f"^{message}$"):
        small(f"--caps-routing {flags}")


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ("weighted --caps-sharpness 2", "--caps-sharpness 1.0, not 2.0.*--caps-allow-change"),
        ("weighted --caps-loss-weight 0", "--caps-loss-weight 1.0, not 0.0.*--caps-allow-change"),
        ("halved", "--caps-routing weighted, not halved. Its weights do not fit"),
    ],
)
def test_options_are_checked_on_resuming(parse, wanted, message):
    stored = parse(f"{CAPS} --caps-routing weighted")
    check_resume("c.pt", stored, parse(f"{CAPS} --caps-routing weighted --caps-sharpness 1"), True)
    with pytest.raises(ValueError, match=message):
        check_resume("c.pt", stored, parse(f"{CAPS} --caps-routing {wanted}"), True)


def test_a_model_with_no_positions_needs_no_plugin(parse, registry):
    args = parse(f"{CAPS} --caps-routing halved --caps-positions none")
    del registry._mergers["halved"]
    assert stored_layout(args, "c.pt") == {}


class Criterion(nn.Module):
    def forward(self, model, batch):
        return model(*batch)[0].square().sum() / 100, 13, {}


def gradients(model, loss):
    model.zero_grad()
    loss.backward()
    return [parameter.grad.clone() for parameter in model.parameters()]


@pytest.mark.parametrize("flags", ["", "--checkpoint-activations"])
def test_the_auxiliary_loss_is_weighted_logged_and_skips_padding(weighted, batch, flags):
    # Sentence by sentence, with no padding, and from the scores that the mergers compute.
    plain, shares = weighted(), {}
    for position, merger in mergers_of(plain).items():
        merger.score.register_forward_hook(
            lambda _, __, scores, at=position: shares.setdefault(f"caps_loss_{at}", []).append(
                scores.unflatten(-1, (4, 2)).softmax(-1)[..., 0].mean(-1).flatten()
            )
        )
    main = Criterion()(plain, batch)[0]
    shares.clear()
    for source, _, target in zip(*batch, strict=True):
        plain(source[source != 1][None], None, target[target != 1][None])
    shares = {name: torch.cat(values) for name, values in shares.items()}
    expected = main + 0.5 * sum(values.sum() for values in shares.values())

    model, criterion = weighted(f"--caps-loss-weight 0.5 {flags}"), Criterion()
    model._auxiliary_loss.add_to(criterion)
    torch.testing.assert_close(criterion.eval()(model, batch)[0], main)
    with metrics.aggregate(new_root=True) as logged:
        loss = criterion.train()(model.train(), batch)[0]
    torch.testing.assert_close(loss, expected)
    got, wanted = gradients(model, loss), gradients(plain, expected)
    torch.testing.assert_close(got, wanted, rtol=1e-3, atol=1e-4)
    means = {name: values.mean().item() for name, values in shares.items()}
    assert logged.get_smoothed_values() == pytest.approx(means, abs=1e-4)


def test_a_criterion_that_would_drop_the_loss_is_refused(weighted, batch):
    model, criterion = weighted().train(), Criterion()
    model._auxiliary_loss.add_to(criterion)
    with pytest.raises(ValueError, match="Criterion does not call the model's forward"):
        criterion(lambda source, *_: SimpleNamespace(**model.encoder(source)).encoder_out, batch)


def test_only_couplings_are_logged(small, batch):
    for routing, expected in (("weighted", {"caps_entropy_Dec2": 1}), ("halved", {})):
        model = small(f"--caps-routing {routing} --caps-positions Dec2").train()
        model.set_num_updates(0)
        with metrics.aggregate(new_root=True) as logged:
            model(*batch)
        assert {k: v for k, v in logged.get_smoothed_values().items() if "entr" in k} == expected

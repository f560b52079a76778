"""The disagreement and reconstruction losses, within a model."""

from argparse import Namespace
from dataclasses import dataclass

import pytest
import torch
from fairseq.logging import metrics

from fairseq_caps.errors import UsageError
from fairseq_caps.models import checkpoints
from fairseq_caps.routing import Merger, register_merger

DISAGREE = "--dropout 0 --caps-disagreement-weight"


def loss_of(model, batch):
    with metrics.aggregate(new_root=True) as logged:
        return model.train()(*batch)[1]["caps_loss"], logged.get_smoothed_values()


@pytest.mark.parametrize("merger", ["none", "Dec1 --caps-routing gate", "all"])
def test_disagreement_is_weighted_and_averaged_over_positions(small, batch, merger):
    model = small(f"{DISAGREE} 3 --caps-disagreement-positions Enc2,Dec1 --caps-positions {merger}")
    seen = []
    for layer in (model.encoder.layers[1], model.decoder.layers[0]):
        layer.self_attn.out_proj.register_forward_pre_hook(lambda _, args: seen.append(args[0]))
    loss, logged = loss_of(model, batch)
    expected = 0
    for heads, tokens in zip(seen, (batch[0], batch[2]), strict=True):
        for sentence, place in (tokens != 1).nonzero():
            u = heads[place, sentence].view(4, -1)
            expected += torch.cosine_similarity(u[:, None], u[None], dim=-1).mean().item()
    assert loss.item() == pytest.approx(3 * expected / 2, rel=1e-5)
    assert logged.keys() == {"caps_disagreement_Enc2", "caps_disagreement_Dec1"}


def test_with_no_merger_the_model_is_stock(small, batch):
    stock, model = (small(f"--caps-positions none {DISAGREE} {weight}") for weight in (0, 1))
    assert list(model.state_dict()) == list(stock.state_dict())
    torch.testing.assert_close(model(*batch)[0], stock(*batch)[0], rtol=1e-4, atol=1e-4)
    assert "caps_loss" not in model(*batch)[1]


@pytest.mark.parametrize(
    "flags", [f"--caps-positions none {DISAGREE} 1", "--dropout 0 --caps-reconstruction-weight 2"]
)
def test_padding_checkpointing_and_half_precision_change_nothing(small, batch, flags):
    def gradient(model, batch):
        loss = loss_of(model, batch)[0]
        loss.backward()
        return loss, model.decoder.layers[0].fc1.weight.grad.float()

    source, lengths, target = batch
    expected = gradient(small(flags), batch)
    assert expected[1].any()
    pad = torch.ones(3, 2, dtype=torch.long)
    padded = torch.cat([pad, source], 1), lengths, torch.cat([target, pad], 1)
    torch.testing.assert_close(gradient(small(flags), padded), expected, rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(
        gradient(small(f"{flags} --checkpoint-activations"), batch), expected
    )
    torch.testing.assert_close(gradient(small(flags).half(), batch), expected, rtol=0.05, atol=0.02)


def test_reconstruction_has_its_own_weight_and_trains_the_decoder(small, batch):
    model = small("--dropout 0 --caps-reconstruction-weight 2 --caps-positions Enc1")
    loss, logged = loss_of(model, batch)
    assert loss.item() == pytest.approx(2 * 18 * logged["caps_reconstruction_Enc1"], rel=1e-3)
    loss.backward()
    block = model.encoder.layers[0].self_attn.out_proj
    assert all(p.grad.any() for p in (block.vote_weight, *block.reconstruction.parameters()))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--caps-disagreement-weight -1", "--caps-disagreement-weight -1.0: must be 0 or more"),
        ("--caps-reconstruction-weight -1", "--caps-reconstruction-weight -1.0: must be 0 or"),
        (f"{DISAGREE} 1 --caps-disagreement-positions Dec7", "disagreement-positions Dec7: the"),
        (f"{DISAGREE} 1 --caps-disagreement-positions none", "it would do nothing"),
        ("--caps-routing feedback --caps-iterations 1", "--caps-iterations 1: must be 2 or more"),
        ("--caps-routing damped --caps-damping 0", "--caps-damping 0.0: must be more than 0"),
    ],
)
def test_bad_values(small, flags, message):
    with pytest.raises(UsageError, match=message):
        small(flags)


def test_resuming_without_the_loss_stops_and_fine_tuning_does_not(parse):
    was, now = (parse(f"--arch caps_transformer_tiny {DISAGREE} {weight}") for weight in (1, 0))
    checkpoints.check_resume("last.pt", was, was, keeps_optimizer=True)
    checkpoints.check_resume("last.pt", was, now, keeps_optimizer=False)
    with pytest.raises(UsageError, match=r"--caps-disagreement-weight 1\.0 at Dec1,.*, not 0\."):
        checkpoints.check_resume("last.pt", was, now, keeps_optimizer=True)


def test_a_plugin_keeps_a_name_and_an_option_that_became_ours(small, parse, batch, registry):
    ours = parse("--arch caps_transformer_tiny --caps-routing gate")
    earlier = Namespace(**{k: v for k, v in vars(ours).items() if k != "merger_is_built_in"})
    with pytest.raises(UsageError, match="needs the merger gate, which no plugin has registered"):
        checkpoints.stored_layout(earlier, "a.pt")

    @register_merger("gate")
    class Older(Merger):
        @dataclass
        class Options:
            disagreement_weight: float = 0.5

        def forward(self, heads, query):
            return self.projection(heads) * self.options.disagreement_weight

    assert {one.kind for one in checkpoints.stored_layout(earlier, "a.pt").values()} == {Older}
    with pytest.raises(UsageError, match="which a plugin has replaced"):
        checkpoints.stored_layout(ours, "a.pt")
    model = small("--caps-routing gate")
    merger = model.decoder.layers[1].self_attn.out_proj
    assert (type(merger), merger.options.disagreement_weight) == (Older, 0.5)
    assert "caps_loss" not in model.train()(*batch)[1]
    assert loss_of(small(f"{DISAGREE} 1"), batch)[0] > 0

"""With one seed, every system has the stock model's other weights, batches and dropout masks."""

import json
import re

import pytest
import torch
import torch.nn.functional as F
from fairseq.modules import FairseqDropout

from fairseq_caps.routing import Merger, register_merger
from fairseq_caps.routing.registry import built_in_mergers

SYSTEMS = [
    *(f"--caps-routing {name}" for name in (*built_in_mergers(), "noisy")),
    "--caps-keep-out-proj --caps-reconstruction-weight 1",
    "--caps-positions none --caps-disagreement-weight 1",
]


class Noisy(Merger):
    def build(self):
        self.gain = torch.nn.Parameter(torch.rand(self.embed_dim))

    def forward(self, heads, query):
        self.mask = F.dropout(torch.ones_like(heads), 0.1, self.training)
        return self.projection(heads * self.mask * self.gain)

    def auxiliary_loss(self, heads, query):
        return F.dropout(heads, 0.5, self.training).square().mean(-1)


@pytest.fixture(autouse=True)
def _noisy(registry):
    register_merger("noisy")(Noisy)


def masks_of(model, batch):
    """Where each dropout of the layers left a zero, over two steps of one update."""
    masks = []
    for name, module in model.named_modules():
        # torch's own attention drops weights without calling the module.
        if isinstance(module, FairseqDropout) and "attn" not in name:
            module.register_forward_hook(lambda _, x, y: masks.append((y == 0, x[0] != 0)))
    model.train().set_num_updates(0)
    torch.manual_seed(1)
    for _ in range(2):
        model(*batch)[0].sum().backward()
    return masks, torch.get_rng_state()


@pytest.mark.parametrize("extra", ["", "--encoder-layerdrop 0.3 --attention-dropout 0.2"])
@pytest.mark.parametrize("system", SYSTEMS)
def test_weights_and_masks(small, batch, system, extra):
    shared = f"--activation-dropout 0.2 {extra} --caps-positions all"
    stock, model = small(f"{shared} --caps-positions none"), small(f"{shared} {system}")
    weights = {k.replace(".projection", ""): v for k, v in model.named_parameters()}
    for name, weight in stock.named_parameters():
        assert torch.equal(weights[name], weight) if name in weights else "out_proj" in name
    (expected, state), (found, after) = masks_of(stock, batch), masks_of(model, batch)
    assert torch.equal(after, state)
    for (one, seen), (other, seen_too) in zip(expected, found, strict=True):
        assert one[seen & seen_too].any()
        assert torch.equal(one[seen & seen_too], other[seen & seen_too])


def test_a_mergers_own_masks_are_new_everywhere_and_repeat_on_recomputing(small, batch):
    model = small("--caps-routing noisy --caps-positions Dec1,ED1").train()
    layer, dropped = model.decoder.layers[0], []
    layer.dropout_module.register_forward_hook(lambda *io: dropped.append(io[2] == 0))
    own = []
    for seed in (1, 2, 1):
        torch.manual_seed(seed)
        model(*batch)
        own += [one.out_proj.mask == 0 for one in (layer.self_attn, layer.encoder_attn)]
    assert torch.equal(own[0], own[4])
    assert not any(torch.equal(own[0], other) for other in (*own[1:4], *dropped))


@pytest.mark.slow
def test_batches_through_fairseq_train(fairseq, data_bin):
    """At a learning rate of zero, a merger that starts as stock then has stock's very losses."""

    def steps(system):
        flags = f"--arch caps_transformer_tiny {fairseq.small} {fairseq.training} {system}"
        still = "--lr 0 --stop-min-lr -1 --max-epoch 2 --update-freq 2 --log-interval 1 --no-save"
        output = fairseq("train", data_bin, flags, still).stdout
        lines = map(json.loads, re.findall(r'\{.*"num_updates".*\}', output))
        return [float(line[key]) for line in lines for key in ("wpb", "bsz", "loss")]

    stock = steps("--caps-positions none")
    assert len(set(stock[2::3])) > 5
    assert steps("--caps-positions all --caps-routing feedback") == pytest.approx(stock, abs=0.002)

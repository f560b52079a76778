"""Loading a checkpoint with some of its layers left out."""

import pytest
import torch

from fairseq_caps.models import CapsTransformerModel
from fairseq_caps.models.recording import mergers_of

pytestmark = pytest.mark.slow


def test_pruned_layers_are_counted_as_they_are_kept(trained, data_bin, weights):
    options = {
        "encoder_layers_to_keep": "0,1",
        "decoder_layers_to_keep": "1",
        "caps_positions": "Enc1,Dectop,EDtop",
    }
    hub = CapsTransformerModel.from_pretrained(
        str(trained), "checkpoint2.pt", str(data_bin), **options
    )
    (layer,) = hub.models[0].decoder.layers
    stored = weights(trained / "checkpoint2.pt")["decoder.layers.1.self_attn.out_proj.vote_weight"]
    assert torch.equal(layer.self_attn.out_proj.vote_weight, stored)


@pytest.mark.parametrize(
    ("kept", "blocks"),
    [
        ({"decoder_layers_to_keep": "1"}, {"Enc1", "Dec1", "ED1"}),
        ({"decoder_layers_to_keep": "0"}, {"Enc1", "Dec1"}),
        ({"encoder_layers_to_keep": "1", "decoder_layers_to_keep": "0"}, {"Dec1"}),
        ({"encoder_layers_to_keep": "1"}, {"Dec1", "Dec2", "ED2"}),
    ],
)
def test_a_block_stays_or_goes_with_its_layer(trained, data_bin, kept, blocks):
    hub = CapsTransformerModel.from_pretrained(
        str(trained), "checkpoint2.pt", str(data_bin), **kept
    )
    assert set(map(str, mergers_of(hub.models[0]))) == blocks
    assert isinstance(hub.translate("The dog", max_len_b=3), str)


@pytest.mark.parametrize("kept", ["0,2", "0,0", "first", 1])
def test_layers_that_the_model_lacks_cannot_be_kept(trained, data_bin, kept):
    with pytest.raises(ValueError, match="give different layers from 0 to 1"):
        CapsTransformerModel.from_pretrained(
            str(trained), "checkpoint2.pt", str(data_bin), encoder_layers_to_keep=kept
        )

"""fairseq 0.12.2's encoder layers hold copies of their weights. These run under each version."""

import torch

from fairseq_caps.models.patches.layers import make_room_for_copies

COPIES = [f"{m}_{p}" for m in ("in_proj", "out_proj", "fc1", "fc2") for p in ("weight", "bias")]


def with_copies(model):
    copies = {f"encoder.layers.{n}.{name}": torch.ones(3) for n in range(2) for name in COPIES}
    return {**model.state_dict(), **copies}


def test_a_loaded_post_norm_model_decodes_through_its_encoders_mergers(small, batch):
    model, loaded = (small("--caps-positions all") for _ in range(2))
    with torch.no_grad():
        model.encoder.layers[0].self_attn.out_proj.fc2.weight.normal_()
        assert not torch.equal(loaded(*batch)[0], model(*batch)[0])
        loaded.load_state_dict(with_copies(model))
        assert torch.equal(loaded(*batch)[0], model(*batch)[0])
    assert not [name for name, _ in loaded.named_parameters() if name.endswith(tuple(COPIES))]


def test_a_stored_optimiser_finds_its_weights_in_their_order(small):
    model = small()
    stored = with_copies(model)
    make_room_for_copies(model, stored)
    model.load_state_dict(stored)
    layer = [name for name, _ in model.encoder.layers[1].named_parameters()]
    assert layer[:9] == [*COPIES, "self_attn.k_proj.weight"]

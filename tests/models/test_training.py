import pytest
import torch
from fairseq.logging import metrics

from fairseq_caps.models.recording import mergers_of, record_tokens


def capture(model, source, target):
    return record_tokens(model, mergers_of(model), source, target)


def step(model, batch, update):
    """A forward pass as the trainer makes it. Returns the scores, and what was logged."""
    if update is not None:
        model.set_num_updates(update)
    torch.manual_seed(1)
    with metrics.aggregate(new_root=True) as logged:
        return model.train()(*batch)[0], logged.get_smoothed_values()


def test_padding_is_left_out_and_no_hook_stays(small, batch):
    model = small("--caps-positions Enc1,Dec1,ED2")
    source, lengths, target = batch
    with capture(model, source, target) as together:
        model(*batch)
    with capture(model, source[2:, 3:], target[2:, :3]) as alone:
        model(source[2:, 3:], lengths[2:], target[2:, :3])
    assert {str(at): len(inputs.heads) for at, inputs in together.items()} == {
        "Enc1": 18,
        "Dec1": 13,
        "ED2": 13,
    }
    for position, (heads, _) in alone.items():
        torch.testing.assert_close(together[position].heads[-len(heads) :], heads)
    assert not any(block._forward_pre_hooks for block in mergers_of(model).values())


@pytest.mark.parametrize("routing", ["em", "dynamic", "uniform"])
def test_a_trace_is_of_the_routing_that_the_block_does(small, routing):
    block = next(iter(mergers_of(small(f"--caps-routing {routing}")).values()))
    heads = torch.randn(9, 24, generator=torch.Generator().manual_seed(0))
    traced = block.trace(heads)
    rebuilt = heads + block.fc2(block.fc1(traced.capsules.flatten(1)).relu())
    torch.testing.assert_close(rebuilt, block(heads))
    assert len(traced.couplings) == block.iterations
    torch.testing.assert_close(traced.couplings[0], torch.full((9, 4, 4), 0.25))


def test_the_log_tells_flat_from_frozen(small, batch):
    flat, frozen = (
        step(small(f"--caps-em-temperature {temperature}"), batch, 0)[1]
        for temperature in (1e6, 0.01)
    )
    assert flat.keys() == {"caps_entropy_Dec2", "caps_entropy_ED2"}
    assert min(flat.values()) > 0.9
    assert max(frozen.values()) < 0.1


@pytest.mark.parametrize("flags", ["", "--decoder-layerdrop 0.5", "--checkpoint-activations"])
def test_logging_leaves_training_as_it_was(small, batch, flags):
    plain, nothing = step(small(flags), batch, None)
    after_plain = torch.rand(1)
    assert torch.equal(step(small(flags), batch, 0)[0], plain)
    assert torch.rand(1) == after_plain
    assert not nothing


def test_the_sample_is_not_in_step_with_the_sentences(small):
    model, generator = (
        small("--dropout 0 --caps-em-temperature 1"),
        torch.Generator().manual_seed(0),
    )
    source, target = torch.randint(4, 40, (2, 256, 4), generator=generator)
    target[:, 0] = 2  # every sentence starts alike, and a stride of 4 would see nothing else
    with capture(model, source, target) as seen:
        logged = step(model, (source, None, target), 0)[1]
    for position, block in mergers_of(model).items():
        whole = block.trace(*seen[position]).entropy()[-1].mean().item()
        assert logged[f"caps_entropy_{position}"] == pytest.approx(whole, abs=0.02)


def test_the_reading_is_renewed_now_and_then(small, batch):
    model = small()
    first = step(model, batch, 0)[1]
    for block in mergers_of(model).values():
        block.beta_a.data[0] = -30
    assert step(model, batch, 19)[1] == first
    assert step(model, batch, 20)[1] != first
    assert not step(small("--caps-routing uniform"), batch, 0)[1]

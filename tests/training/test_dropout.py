import pytest
import torch
from scipy import stats

from fairseq_caps.training.dropout import dropout


@pytest.mark.parametrize("probability", [0.01, 0.3, 0.9])
def test_elements_are_dropped_independently_and_the_mean_is_kept(probability):
    torch.manual_seed(0)
    first, second = (dropout(torch.ones(50_001, 5), probability) for _ in range(2))
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - probability)], rel=1e-4)
    # Five in a row span two random words, and so must be as independent as two calls are.
    for pattern in (first == 0, torch.stack([first[:, 0], second[:, 0]], 1) == 0):
        size = pattern.shape[1]
        counts = pattern.sum(1).bincount(minlength=size + 1).numpy()
        expected = len(pattern) * stats.binom.pmf(range(size + 1), size, probability)
        assert (abs(counts - expected) < 4 * expected**0.5 + 1).all()


def test_torchs_seed_decides_the_mask_whatever_the_type_or_layout():
    ones = torch.ones(7, 9)
    masks = []
    for seed, tensor in [(1, ones), (1, ones.T.contiguous().T.bfloat16()), (2, ones)]:
        torch.manual_seed(seed)
        masks.append(dropout(tensor, 0.5) == 0)
    assert torch.equal(masks[0], masks[1])
    assert not torch.equal(masks[0], masks[2])


def test_the_gradient_has_the_same_mask_and_scale():
    tensor, slope = torch.rand(40, 3).add(1).requires_grad_(), torch.randn(40, 3)
    output = dropout(tensor, 0.3)
    output.backward(slope)
    torch.testing.assert_close(tensor.grad, slope * output.detach() / tensor.detach())


@pytest.mark.parametrize("probability", [0.0, 1.0])
def test_none_or_all(probability):
    assert torch.equal(dropout(torch.ones(9), probability), torch.full((9,), 1 - probability))

import math

import numpy as np
import pytest
import torch
from scipy import stats

from fairseq_caps.inspection.statistics import Similarity, Tally, loss_change
from fairseq_caps.routing.merger import Trace


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def similarity(*batches):
    found = Similarity()
    for batch in batches:
        found.add(batch)
    return found.result()


def test_cka_in_batches_equals_the_definition_by_gram_matrices():
    parts = noise(60, 3, 5) + noise(60, 1, 5, seed=1) + 7
    centre = np.eye(60) - 1 / 60
    grams = [centre @ x @ x.T @ centre for x in parts.double().numpy().transpose(1, 0, 2)]
    hsic = np.array([[np.trace(a @ b) for b in grams] for a in grams])
    expected = hsic / np.sqrt(np.outer(hsic.diagonal(), hsic.diagonal()))
    found = similarity(parts[:1], parts[1:25], parts[25:])
    np.testing.assert_allclose(found["matrix"], expected, rtol=1e-9)
    assert found["mean"] == pytest.approx(expected[np.triu_indices(3, 1)].mean())


def test_a_rotated_copy_is_alike_noise_is_not_and_a_constant_has_no_value():
    head, rotation = noise(2000, 4), torch.linalg.qr(noise(4, 4))[0]
    parts = [head, 3 * head @ rotation, noise(2000, 4, seed=1), torch.full((2000, 4), 0.3)]
    row = similarity(torch.stack(parts, 1))["matrix"][0]
    assert row[1] == pytest.approx(1)
    assert row[2] < 0.01
    assert row[3] is None
    assert similarity(head[:, None])["mean"] is None


def test_couplings_with_known_answers():
    # Two heads and four capsules. One token is routed hard to capsule 1, and three by halves.
    hard = torch.tensor([[1.0, 0, 0, 0], [1, 0, 0, 0]]).expand(1, 2, 4)
    halves = torch.tensor([[0.5, 0.5, 0, 0], [0, 0.5, 0.5, 0]]).expand(3, 2, 4)
    tally = Tally()
    for last in (hard, halves):
        count = len(last)
        couplings = torch.stack([torch.full_like(last, 0.25), last])
        traced = Trace(noise(count, 2, 4), couplings, noise(count, 4, 2))
        tally.add(traced, traced)
    found = tally.result()
    assert found["tokens"] == 4
    assert found["mean_coupling"] == [[0.625, 0.375, 0, 0], [0.25, 0.375, 0.375, 0]]
    assert found["by_iteration"] == {
        "entropy": pytest.approx([1, 0.75 * math.log(2) / math.log(4)]),
        "largest_coupling": [0.25, 0.625],
        "empty_capsules": [0, (3 + 3 * 1) / 16],
    }


def test_the_loss_interval_agrees_with_a_bootstrap():
    lengths = torch.randint(3, 40, (800,), generator=torch.Generator().manual_seed(0))
    gains = (0.1 * lengths + noise(800) * lengths.sqrt()).double()
    found = loss_change(3.0 * lengths, 3.0 * lengths + gains, lengths)
    expected = stats.bootstrap(
        (gains.numpy(), lengths.numpy()),
        lambda a, b, axis: a.sum(axis) / b.sum(axis),
        paired=True,
        method="percentile",
        n_resamples=4000,
        random_state=0,
    ).confidence_interval
    assert found["ci"] == pytest.approx(list(expected), abs=0.001)
    assert found["change"] == pytest.approx(gains.sum().item() / lengths.sum().item())

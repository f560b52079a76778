import copy

import pytest
import torch

from fairseq_caps.training.muon import Muon, orthogonalize


def by_singular_values(matrix):
    """Newton-Schulz steps leave the singular vectors, and apply a polynomial to the values."""
    u, s, v = torch.linalg.svd(matrix, full_matrices=False)
    s = s / s.norm()
    for _ in range(5):
        s = 3.4445 * s - 4.7750 * s**3 + 2.0315 * s**5
    return u @ s.diag() @ v


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("shape", [(8, 8), (6, 20), (20, 6), (3, 100)])
def test_each_matrix_of_a_batch_is_orthogonalised_alone_whatever_its_size(shape):
    matrices = torch.randn(3, *shape).double() * torch.tensor([1e-9, 1, 1e4])[:, None, None]
    found = orthogonalize(matrices)
    torch.testing.assert_close(found, torch.stack([*map(by_singular_values, matrices)]))
    assert torch.linalg.svdvals(found).median() == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("rank", [1, 5, 64])
def test_a_wide_matrix_of_any_rank_keeps_its_precision_under_autocast(rank):
    matrix = torch.randn(64, rank) @ torch.randn(rank, 4096)
    with torch.autocast("cpu", torch.bfloat16):
        found = orthogonalize(matrix[None])[0]
    wanted = by_singular_values(matrix.double())
    assert (found - wanted).norm() < 0.01 * wanted.norm()


def test_a_gradient_of_zero_moves_nothing():
    assert not orthogonalize(torch.zeros(1, 4, 4)).any()


def test_steps_follow_the_equations_and_adamw():
    shapes = {(6, 4): (6, 4), (2, 3, 2, 2): (6, 4), (4, 9): (4, 9)}
    matrices = [torch.randn(shape).double() for shape in shapes]
    others = [torch.randn(7, 3).double(), torch.randn(5).double()]
    expected, twins = copy.deepcopy((matrices, others))
    muon = Muon(matrices, others, lr=0.1, momentum=0.8, weight_decay=0.2)
    groups = [{"params": twins[:1], "weight_decay": 0.2}, {"params": twins[1:], "weight_decay": 0}]
    adam = torch.optim.AdamW(groups, lr=0.1, betas=(0.9, 0.98))
    momenta = [0, 0, 0]
    for _ in range(3):
        for weight in (*matrices, *others):
            weight.grad = torch.randn_like(weight)
        for twin, weight in zip(twins, others, strict=True):
            twin.grad = weight.grad.clone()
        for index, flat in enumerate(shapes.values()):
            grad = matrices[index].grad
            momenta[index] = 0.8 * momenta[index] + grad
            step = by_singular_values((grad + 0.8 * momenta[index]).view(flat)).view_as(grad)
            expected[index] = 0.98 * expected[index] - 0.1 * 0.2 * max(flat) ** 0.5 * step
        muon.step()
        adam.step()
    torch.testing.assert_close([*matrices, *others], [*expected, *twins])


def test_a_convolution_is_a_matrix_with_a_row_for_each_filter():
    weight = torch.zeros(4, 3, 2, 2, dtype=torch.float64).to(memory_format=torch.channels_last)
    weight.grad = torch.randn_like(weight)
    Muon([], [], filters=[weight], lr=1).step()
    step = by_singular_values(weight.grad.reshape(4, 12))
    torch.testing.assert_close(weight.reshape(4, 12), -0.2 * 12**0.5 * step)


def test_a_weight_without_a_gradient_stays():
    weights = [torch.ones(3, 3), torch.ones(3, 3), torch.ones(3)]
    weights[0].grad = torch.eye(3)
    Muon(weights[:2], weights[2:], lr=0.1, weight_decay=0.5).step()
    assert [bool((weight == 1).all()) for weight in weights] == [False, True, True]

"""The routings, and the block, against loops over plain floats written from the equations."""

import math

import pytest
import torch

from fairseq_caps.routing import CapsuleBlock, dynamic_routing, em_routing, squash

HEADS, OUTPUTS, SIZE = range(3), range(5), range(6)  # and heads of size 10, in 7 tokens


def softmax(values):
    powers = [math.exp(value - max(values)) for value in values]
    return [power / sum(powers) for power in powers]


def dynamic_loops(u, iterations):
    b = [[0.0 for _ in OUTPUTS] for _ in HEADS]
    for _ in range(iterations):
        c = [softmax(row) for row in b]
        v = []
        for j in OUTPUTS:
            s = [sum(c[i][j] * u[i][j][d] for i in HEADS) for d in SIZE]
            norm = math.hypot(*s)
            v.append([norm**2 / (1 + norm**2) * x / norm for x in s])
        for i in HEADS:
            for j in OUTPUTS:
                b[i][j] += sum(u[i][j][d] * v[j][d] for d in SIZE)
    return v


def em_loops(u, beta_a, beta_u, iterations, temperature):
    c = [[1 / len(OUTPUTS) for _ in OUTPUTS] for _ in HEADS]
    for t in range(1, iterations + 1):
        v, scores = [], [[] for _ in HEADS]
        for j in OUTPUTS:
            m = sum(c[i][j] for i in HEADS) + 1e-6
            mu = [sum(c[i][j] * u[i][j][d] for i in HEADS) / m for d in SIZE]
            var = [sum(c[i][j] * (u[i][j][d] - mu[d]) ** 2 for i in HEADS) / m + 5e-4 for d in SIZE]
            log_sigma = sum(math.log(math.sqrt(x)) for x in var) / len(SIZE)
            a = 1 / (1 + math.exp(-t / iterations * (beta_a[j] - m * (beta_u[j] + log_sigma))))
            v.append([a * x for x in mu])
            for i in HEADS:
                log_n = sum(
                    -((u[i][j][d] - mu[d]) ** 2) / (2 * var[d]) - math.log(2 * math.pi * var[d]) / 2
                    for d in SIZE
                )
                scores[i].append(math.log(a) + log_n / temperature)
        c = [softmax(row) for row in scores]
    return v


def assert_equal(got, expected):
    torch.testing.assert_close(got, torch.tensor(expected, dtype=torch.float64), rtol=0, atol=1e-9)


@pytest.mark.parametrize("iterations", [1, 2, 4])
def test_dynamic_routing(iterations):
    votes = torch.randn(7, 3, 5, 6, dtype=torch.float64)
    expected = [dynamic_loops(token, iterations) for token in votes.tolist()]
    assert_equal(dynamic_routing(votes, iterations=iterations), expected)


@pytest.mark.parametrize("iterations", [1, 2, 4])
@pytest.mark.parametrize(("given", "temperature"), [(None, 6**0.5), (1.0, 1), (2.5, 2.5)])
def test_em_routing(iterations, given, temperature):
    votes = torch.randn(7, 3, 5, 6, dtype=torch.float64)
    betas = torch.randn(2, 5, dtype=torch.float64)
    expected = [em_loops(u, *betas.tolist(), iterations, temperature) for u in votes.tolist()]
    assert_equal(em_routing(votes, *betas, iterations=iterations, temperature=given), expected)


@pytest.mark.parametrize("backend", ["reference", "eager"])
@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("routing", ["em", "dynamic", "uniform"])
def test_block(routing, keep, backend):
    block = CapsuleBlock(
        30, 3, routing=routing, num_output=5, ffn_dim=11, keep_out_proj=keep, backend=backend
    ).double()
    for parameter in block.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    tokens = torch.randn(7, 30, dtype=torch.float64)

    expected = []
    for u in tokens:
        votes = [
            [(u[10 * i : 10 * i + 10] @ block.vote_weight[i, :, j]).tolist() for j in OUTPUTS]
            for i in HEADS
        ]
        if routing == "em":
            v = em_loops(votes, block.beta_a.tolist(), block.beta_u.tolist(), 3, 6**0.5)
        else:
            v = dynamic_loops(votes, 3 if routing == "dynamic" else 1)
        hidden = (block.fc1.weight @ u.new_tensor(v).flatten() + block.fc1.bias).clamp(min=0)
        result = u + block.fc2.weight @ hidden + block.fc2.bias
        if keep:
            result = block.projection.weight @ result + block.projection.bias
        expected.append(result.tolist())
    assert_equal(block(tokens), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_squash_keeps_direction_and_bounds_length(dtype):
    got = squash(torch.tensor([[3.0, 4.0], [0.0, 0.0], [0.0, 300.0]], dtype=dtype))
    expected = torch.tensor([[0.6 * 25 / 26, 0.8 * 25 / 26], [0, 0], [0, 90000 / 90001]])
    torch.testing.assert_close(got, expected.to(dtype))

"""The mergers that are no capsule block, and the losses, against loops over plain floats."""

import math

import pytest
import torch

from fairseq_caps.routing import CapsuleBlock
from fairseq_caps.routing.registry import built_in_mergers

WIDTH, HEADS = 12, 3
MERGERS = built_in_mergers()
CONTROLLED = [name for name, kind in MERGERS.items() if kind.control]


def trained(name, **options):
    merger = MERGERS[name](WIDTH, HEADS, **options).double()
    for parameter in merger.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    return merger


def times(layer, vector):
    bias = [0.0] * layer.out_features if layer.bias is None else layer.bias.tolist()
    rows = zip(layer.weight.tolist(), bias, strict=True)
    return [b + sum(w * x for w, x in zip(row, vector, strict=True)) for row, b in rows]


def plus(a, b):
    return [x + y for x, y in zip(a, b, strict=True)]


def gated(merger, u, z):
    return times(merger.projection, [a * 2 / (1 + math.exp(-b)) for a, b in zip(u, z, strict=True)])


def gate(merger, u, x):
    return gated(merger, u, times(merger.from_query, x))


def gate_control(merger, u, x):
    return times(merger.projection, plus(u, times(merger.from_query, x)))


def feedback(merger, u, x, iterations=2):
    v = gate(merger, u, x)
    for _ in range(iterations - 1):
        v = gated(merger, u, plus(times(merger.from_query, x), times(merger.from_result, v)))
    return v


def feedback_control(merger, u, x):
    return gated(merger, u, plus(times(merger.from_query, x), times(merger.from_heads, u)))


def damped(merger, u, x, damping=4):
    passed = [a * (1 + b) for a, b in zip(u, times(merger.from_query, x), strict=True)]
    return [value / damping for value in times(merger.projection, passed)]


def damped_control(merger, u, x, damping=4):
    return [value / damping for value in gate_control(merger, u, x)]


def normalised(vector):
    mean = sum(vector) / WIDTH
    deviation = math.sqrt(sum((x - mean) ** 2 for x in vector) / WIDTH + 1e-5)
    return [(x - mean) / deviation for x in vector]


def scalar(merger, u, x, iterations=3, scalar_norm="result"):
    u = normalised(u) if scalar_norm == "heads" else u
    flat = times(merger.fc2, [max(0, value) for value in times(merger.fc1, u)])
    votes = [flat[i * WIDTH : (i + 1) * WIDTH] for i in range(HEADS)]
    c = [[1 / WIDTH] * WIDTH for _ in range(HEADS)]
    for _ in range(iterations):
        mu, scores = [], [[] for _ in range(HEADS)]
        for j in range(WIDTH):
            mass = sum(c[i][j] for i in range(HEADS)) + 1e-9
            mu.append(sum(c[i][j] * votes[i][j] for i in range(HEADS)) / mass)
            var = sum(c[i][j] * (votes[i][j] - mu[j]) ** 2 for i in range(HEADS)) / mass + 1e-9
            for i in range(HEADS):
                scores[i].append(math.exp(-((votes[i][j] - mu[j]) ** 2) / (2 * var)) / var**0.5)
        c = [[score / sum(row) + 1e-9 for score in row] for row in scores]
    return normalised(mu) if scalar_norm == "result" else mu


def scalar_control(merger, u, x):
    return scalar(merger, u, x, iterations=1)


@pytest.mark.parametrize(
    ("loops", "options"),
    [
        *((loops, {}) for loops in (gate, feedback, damped, scalar)),
        *(
            (loops, {})
            for loops in (gate_control, feedback_control, damped_control, scalar_control)
        ),
        (feedback, {"iterations": 4}),
        (damped, {"damping": 1.5}),
        (damped_control, {"damping": 1.5}),
        (scalar, {"iterations": 2, "scalar_norm": "heads"}),
        (scalar, {"scalar_norm": "none"}),
    ],
)
def test_equations(loops, options):
    merger = trained(loops.__name__.replace("_", "-"), **options)
    heads, query = torch.randn(2, 5, WIDTH, dtype=torch.float64)
    pairs = zip(heads.tolist(), query.tolist(), strict=True)
    expected = heads.new_tensor([loops(merger, u, x, **options) for u, x in pairs])
    torch.testing.assert_close(merger(heads, query), expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize("name", ["gate", "feedback", "gate-control", "feedback-control"])
def test_it_starts_as_exactly_the_projection(name):
    merger, (heads, query) = MERGERS[name](WIDTH, HEADS), torch.randn(2, 5, WIDTH)
    assert torch.equal(merger(heads, query), merger.projection(heads))


@pytest.mark.parametrize(
    ("name", "added"), [("gate", 262_144), ("feedback", 524_288), ("scalar", 2_101_248)]
)
def test_published_parameter_counts(name, added):
    assert sum(p.numel() for p in MERGERS[name](512, 8).parameters()) == 512 * 513 + added


@pytest.mark.parametrize("name", CONTROLLED)
def test_a_control_starts_from_the_same_weights(name):
    def weights(name):
        torch.manual_seed(0)
        found = MERGERS[name](WIDTH, HEADS).named_parameters()
        return [weight for key, weight in found if not key.startswith("beta")]

    torch.testing.assert_close(weights(name), weights(MERGERS[name].control), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["gate", "feedback", "scalar"])
def test_uniform_couplings_take_the_routing_out(name):
    merger, (heads, query) = trained(name), torch.randn(2, 5, WIDTH, dtype=torch.float64)
    routed, trace = merger(heads, query), merger.trace(heads, query)
    torch.testing.assert_close(trace.couplings[-1], merger.couplings(heads, query))
    with merger.uniform_couplings():
        plain, couplings = merger(heads, query), merger.trace(heads, query).couplings
    if name == "scalar":
        control = trained("scalar-control")
        control.load_state_dict(merger.state_dict())
    torch.testing.assert_close(plain, (control if name == "scalar" else merger.projection)(heads))
    assert (couplings == 1 / couplings.shape[-1]).all()
    assert not torch.allclose(plain, routed)
    assert torch.equal(merger(heads, query), routed)


@pytest.mark.parametrize("name", MERGERS)
def test_half_precision(name, device):
    merger = trained(name, backend="eager").to(device, torch.float16)
    inputs = torch.randn(2, 64, WIDTH, device=device).half()
    inputs[:, 0] = 0  # with zero biases, such a token's votes have no variance
    for key, parameter in merger.named_parameters():
        parameter.data *= "bias" not in key
    output = merger(*inputs.requires_grad_())
    output.float().mean().backward()
    assert output.dtype == torch.float16
    assert all(one.grad.isfinite().all() for one in (inputs, *merger.parameters()))
    exact = merger.float()(*inputs.float())
    assert (output - exact).norm() < 0.02 * exact.norm()


def test_reconstruction_is_from_the_capsules_to_fixed_heads():
    block = trained("em", reconstruction_weight=1.0, backend="eager")
    heads = torch.randn(5, WIDTH, dtype=torch.float64, requires_grad=True)
    first, _, second = block.reconstruction
    expected = []
    for u, v in zip(heads.tolist(), block.trace(heads).capsules.flatten(1).tolist(), strict=True):
        rebuilt = times(second, [max(0, value) for value in times(first, v)])
        expected.append(sum((a - b) ** 2 for a, b in zip(rebuilt, u, strict=True)) / WIDTH)
    torch.testing.assert_close(block.reconstruction_error(heads), heads.new_tensor(expected))
    second.weight.data.zero_()  # which leaves the target as the only way to the heads
    assert not torch.autograd.grad(block.reconstruction_error(heads).sum(), heads)[0].any()


def test_a_decoder_changes_neither_the_block_nor_the_next_weights():
    outputs = []
    for weight in (0.0, 1.0):
        torch.manual_seed(0)
        block = CapsuleBlock(WIDTH, HEADS, reconstruction_weight=weight, backend="eager")
        outputs.append(block(torch.randn(5, WIDTH)))
    assert torch.equal(*outputs)


def test_a_gate_that_is_half_open_and_half_shut_is_not_flat():
    merger, query = MERGERS["gate"](WIDTH, HEADS), torch.ones(5, WIDTH)
    merger.from_query.weight.data[:, 0] = torch.tensor([30.0, -30.0] * (WIDTH // 2))
    trace = merger.trace(query, query)
    torch.testing.assert_close(trace.couplings, torch.full((1, 5, HEADS, 2), 0.5))
    assert trace.entropy().max() < 1e-6

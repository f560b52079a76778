"""The tuned path against the reference. Compiling is slow, so its tests share two shapes."""

import copy
import logging
import shutil

import pytest
import torch
from torch._dynamo.utils import counters

from fairseq_caps.routing import CapsuleBlock
from fairseq_caps.routing.kernels import chunked, compiler

needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="no C++ compiler")
COMPILED = pytest.param("compiled", marks=[needs_compiler, pytest.mark.slow])


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(chunked, "CPU_CHUNK", 37 * 3 * 60)
    monkeypatch.setattr(chunked, "GPU_CHUNK", 37 * 3 * 60)


@pytest.fixture(autouse=True)
def _no_silent_fallback(monkeypatch):
    """A test of the compiled path must not pass because the eager one stood in."""
    monkeypatch.setattr(compiler, "_gave_up", False)
    yield
    assert not compiler._gave_up


def make(backend, routing="em", **options):
    """3 heads of 20, and 5 capsules of 12."""
    block = CapsuleBlock(60, 3, num_output=5, routing=routing, backend=backend, **options)
    for parameter in block.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    return block


def value_and_gradients(block, tokens):
    tokens = tokens.detach().requires_grad_()
    output = block(tokens)
    slope = torch.linspace(-1, 1, output.numel()).view_as(output).to(output)
    return [output, *torch.autograd.grad(output, [tokens, *block.parameters()], slope)]


def assert_equals_reference(block, tokens, tolerance):
    reference = copy.deepcopy(block)
    reference.backend = "reference"
    got, expected = (value_and_gradients(module, tokens) for module in (block, reference))
    for a, b in zip(got, expected, strict=True):
        assert a.dtype == b.dtype
        assert (a - b).float().norm() <= tolerance * b.float().norm()


@pytest.mark.parametrize("tokens", [1, 37, 100])
@pytest.mark.parametrize("iterations", [1, 2, 3, 5])
@pytest.mark.parametrize(
    ("routing", "temperature"), [("em", None), ("em", 1), ("dynamic", None), ("uniform", None)]
)
def test_eager_equals_reference(routing, temperature, iterations, tokens, device):
    block = make("eager", routing, iterations=iterations, em_temperature=temperature)
    batch = torch.randn(tokens, 60).to(device, torch.float64)
    assert_equals_reference(block.to(batch), batch, 1e-8)


@pytest.mark.slow
@needs_compiler
@pytest.mark.parametrize("routing", ["em", "dynamic"])
def test_tuned_equals_reference_and_compiles_once_for_all_shapes(routing, device):
    block = make("tuned", routing).to(device)
    compiler.compile_kernel.cache_clear()
    before = counters["stats"]["unique_graphs"]
    assert_equals_reference(block, torch.randn(4, 5, 60, device=device), 1e-4)
    assert counters["stats"]["unique_graphs"] == before + 2  # forward and backward
    for shape in [(1,), (2,), (3,), (12,), (37,), (38,), (7, 11), (13, 64)]:
        assert_equals_reference(block, torch.randn(*shape, 60, device=device), 1e-4)
    assert_equals_reference(block, torch.randn(60, 9, device=device).T, 1e-4)
    make("tuned", routing).to(device)(torch.randn(9, 60, device=device)).sum().backward()
    assert counters["stats"]["unique_graphs"] == before + 2


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("backend", ["eager", COMPILED])
@pytest.mark.parametrize("routing", ["em", "dynamic", "uniform"])
def test_half_precision_and_autocast(routing, backend, dtype, device):
    block, tokens = make(backend, routing).to(device), torch.randn(200, 60, device=device)
    with torch.autocast(device, dtype):
        assert_equals_reference(block, tokens, 0.1)
    assert_equals_reference(block.to(dtype), tokens.to(dtype), 0.1)


HARD_VOTES = {
    "zero": lambda shape: torch.zeros(shape),
    "identical": lambda shape: torch.randn(shape[-1]).expand(shape),
    "identical 1e-4": lambda shape: torch.full(shape, 1e-4),
    "identical 300": lambda shape: torch.full(shape, 300.0),
    "1e-4": lambda shape: 1e-4 * torch.randn(shape),
    "300": lambda shape: 300 * torch.randn(shape),
}


@pytest.mark.parametrize("kind", HARD_VOTES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("backend", ["reference", "eager", COMPILED])
@pytest.mark.parametrize("routing", ["em", "dynamic", "uniform"])
def test_hard_votes_give_finite_values_and_gradients(routing, backend, dtype, kind, device):
    block = make(backend, routing)
    # Token t has a 1 at place t of each head, so its votes are row t of the vote matrices.
    tokens = torch.eye(20).repeat(1, 3).to(device, dtype)
    block.vote_weight.data.copy_(HARD_VOTES[kind](block.vote_weight.shape))
    results = value_and_gradients(block.to(tokens), tokens)
    assert results[0].dtype == dtype
    assert all(tensor.isfinite().all() for tensor in results)


@torch.no_grad()
def test_decoding_compiles_only_once_it_has_run_long(monkeypatch):
    asked = []
    monkeypatch.setattr(
        chunked, "compile_kernel", lambda kernel, *_: asked.append(kernel) or kernel
    )
    monkeypatch.setattr(chunked, "COMPILE_AFTER", 25 * 3 * 60)
    block = make("tuned", iterations=6)
    for expected in (0, 0, 1, 2):
        block(torch.randn(10, 60))
        assert len(asked) == expected


def test_a_compiled_kernel_that_is_wrong_is_not_used(monkeypatch, caplog):
    monkeypatch.setattr(torch, "compile", lambda function, **_: lambda *a: 1.1 * function(*a))
    with caplog.at_level(logging.WARNING):
        assert_equals_reference(make("tuned", iterations=7), torch.randn(9, 60), 1e-3)
    assert ["disagrees" in message for message in caplog.messages] == [True]
    compiler._gave_up = False


@pytest.mark.slow
def test_without_a_compiler_it_says_so_once_and_goes_on(fairseq, tmp_path):
    code = """
import torch
from fairseq_caps.routing import CapsuleBlock
for routing in ("dynamic", "em"):
    block, tokens = CapsuleBlock(24, 4, routing=routing, iterations=2), torch.randn(9, 24)
    got = block(tokens)
    got.sum().backward()
    block.backend = "reference"
    torch.testing.assert_close(got, block(tokens))
"""
    env = {"CXX": str(tmp_path / "none"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    (line,) = fairseq.python(code, env=env).stderr.splitlines()
    assert "chunked eager path" in line

"""The fast paths against the reference. Compiling takes time, so most tests share one shape."""

import copy
import importlib.util
import logging
import shutil
import sys

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from fairseq_caps.routing import CapsuleBlock
from fairseq_caps.routing.kernels import choice, chunked
from fairseq_caps.routing.kernels.native import NativeKernel

needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="no C++ compiler")
needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="no Triton")
COMPILED = pytest.param("compiled", marks=[needs_compiler, pytest.mark.slow])
TRITON = pytest.param("triton", marks=[needs_triton, pytest.mark.slow])
# The interpreter's numpy says so when a sigmoid's exponential overflows, to no harm.
pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered in exp")


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    for name in ("CPU_CHUNK", "GPU_CHUNK", "FUSED_CHUNK"):
        monkeypatch.setattr(chunked, name, 37 * 3 * 60)


@pytest.fixture(autouse=True)
def warned(caplog):
    """A test of a compiled path must not pass because the eager one stood in."""
    choice.chosen_pass.cache_clear()
    choice._warn_once.cache_clear()

    def take():
        said = [one.message for one in caplog.get_records("call") if one.levelno >= logging.WARNING]
        caplog.clear()
        return said

    yield take
    assert take() == []


@pytest.fixture(autouse=True)
def _triton_where_it_runs(request):
    params = getattr(getattr(request.node, "callspec", None), "params", {})
    is_interpreted = (params.get("backend"), params.get("device")) == ("triton", "cpu")
    if is_interpreted and torch.cuda.is_available():
        pytest.skip("with a GPU, Triton's interpreter is off")


def make(backend, routing="em", sizes=(60, 3, 5), **options):
    """By default, 3 heads of 20, and 5 capsules of 12."""
    width, heads, outputs = sizes
    block = CapsuleBlock(
        width, heads, num_output=outputs, routing=routing, backend=backend, **options
    )
    for parameter in block.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    return block


def value_and_gradients(block, tokens):
    tokens = tokens.detach().requires_grad_()
    output = block(tokens)
    slope = torch.linspace(-1, 1, output.numel()).view_as(output).to(output)
    return [output, *torch.autograd.grad(output, [tokens, *block.parameters()], slope)]


def assert_equals_reference(block, tokens, tolerance, results=value_and_gradients):
    reference = copy.deepcopy(block)
    reference.backend = "reference"
    for a, b in zip(results(block, tokens), results(reference, tokens), strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        assert (a - b).double().norm() <= tolerance * b.double().norm()


@pytest.mark.parametrize("tokens", [1, 37, 100])
@pytest.mark.parametrize("iterations", [1, 2, 3, 5])
@pytest.mark.parametrize(
    ("routing", "temperature"), [("em", None), ("em", 1), ("dynamic", None), ("uniform", None)]
)
def test_eager_equals_reference(routing, temperature, iterations, tokens, device):
    block = make("eager", routing, iterations=iterations, em_temperature=temperature)
    batch = torch.randn(tokens, 60).to(device, torch.float64)
    assert_equals_reference(block.to(batch), batch, 1e-8)


@pytest.mark.parametrize("backend", [COMPILED, TRITON])
@pytest.mark.parametrize("routing", ["em", "dynamic"])
def test_one_compilation_serves_any_tokens(routing, backend, device):
    block = make(backend, routing).to(device)
    assert_equals_reference(block, torch.randn(4, 5, 60, device=device), 1e-4)
    before = choice.checked_pass.cache_info().misses
    for shape in [(), (0,), (1,), (2,), (37,), (38,)]:  # one chunk holds 37
        assert_equals_reference(block, torch.randn(*shape, 60, device=device), 1e-4)
    assert_equals_reference(block, torch.randn(60, 9, device=device).T, 1e-4)
    assert choice.checked_pass.cache_info().misses == before


SHAPES = {
    "base": ((512, 8, 8), {}),
    "big": ((1024, 16, 16), {}),
    "12 heads": ((240, 12, 12), {"iterations": 2}),
    "one head, long capsules": ((200, 1, 2), {"iterations": 4}),
    "one capsule": ((24, 4, 1), {}),
    "capsules of one number": ((24, 6, 24), {"iterations": 2}),
    "sharp": ((60, 3, 5), {"em_temperature": 1.0}),
}


@pytest.mark.parametrize("backend", [COMPILED, TRITON])
@pytest.mark.parametrize(
    ("routing", "shape"),
    [("em", name) for name in SHAPES] + [("dynamic", name) for name in SHAPES if name != "sharp"],
)
def test_any_sizes(routing, shape, backend, device, monkeypatch):
    monkeypatch.setattr(choice, "_CHECKED_TOKENS", 2)  # the interpreter is slow
    sizes, options = SHAPES[shape]
    block = make(backend, routing, sizes, **options).to(device)
    assert_equals_reference(block, torch.randn(3, sizes[0], device=device), 3e-4)


@pytest.mark.parametrize("backend", [COMPILED, TRITON])
def test_one_round_of_em_stores_no_couplings(backend, device):
    block = make(backend, iterations=1).to(device)
    assert_equals_reference(block, torch.randn(5, 60, device=device), 1e-4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("backend", ["eager", COMPILED, TRITON])
@pytest.mark.parametrize("routing", ["em", "dynamic", "uniform"])
def test_half_precision_and_autocast(routing, backend, dtype, device):
    block, tokens = make(backend, routing).to(device), torch.randn(38, 60, device=device)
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
@pytest.mark.parametrize("backend", ["reference", "eager", COMPILED, TRITON])
@pytest.mark.parametrize("routing", ["em", "dynamic", "uniform"])
def test_hard_votes_give_finite_values_and_gradients(routing, backend, dtype, kind, device):
    block = make(backend, routing)
    # Token t has a 1 at place t of each head, so its votes are row t of the vote matrices.
    tokens = torch.eye(8, 20).repeat(1, 3).to(device, dtype)
    block.vote_weight.data.copy_(HARD_VOTES[kind](block.vote_weight.shape))
    results = value_and_gradients(block.to(tokens), tokens)
    assert results[0].dtype == dtype
    assert all(tensor.isfinite().all() for tensor in results)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("backend", ["eager", COMPILED, TRITON])
@pytest.mark.parametrize("routing", ["em", "dynamic"])
def test_an_overflow_shows_in_its_own_token_alone(routing, backend, device):
    """fairseq lowers the loss scale only if it sees one."""
    block, tokens = make(backend, routing).to(device), torch.randn(9, 60, device=device)
    slope = torch.ones_like(tokens.requires_grad_()).view(9, 5, 12)
    slope[4, 0, 0] = torch.inf
    (grad,) = torch.autograd.grad(block._capsules(tokens), tokens, slope.flatten(1))
    assert (~grad.isfinite()).any(-1).nonzero().tolist() == [[4]]


@pytest.mark.slow
@needs_compiler
def test_a_token_is_routed_alike_on_any_threads():
    kernel, before = make("compiled").kernel(), torch.get_num_threads()
    native = NativeKernel(kernel, (3, 5, 12), torch.device("cpu"))
    votes, betas, results = torch.randn(3, 99, 5, 12), torch.randn(2, 5), []
    for threads in (1, 3, before):
        torch.set_num_threads(threads)
        routed = native.forward(votes, *betas)
        results.append([*routed, *native.backward(*routed, votes.clone(), *betas)])
    torch.testing.assert_close(results[0], results[1], rtol=0, atol=0)


def second_derivatives(block, tokens):
    wanted = [tokens.clone().requires_grad_(), block.vote_weight, *block.cost_parameters()]
    slopes = torch.autograd.grad(block(wanted[0]).square().sum(), wanted, create_graph=True)
    return torch.autograd.grad(sum(slope.square().sum() for slope in slopes), wanted)


def transforms(block, tokens):
    func = torch.func
    hessian = func.hessian(lambda token: block(token).square().sum())(tokens[0])
    return [hessian, func.vmap(func.jacrev(block))(tokens), *func.jvp(block, (tokens,), (tokens,))]


def with_checkpointing(block, tokens):
    tokens = tokens.clone().requires_grad_()
    output = checkpoint(block, tokens, use_reentrant=False)
    return torch.autograd.grad(output.square().sum(), [tokens, *block.parameters()])


@pytest.mark.parametrize("results", [second_derivatives, transforms, with_checkpointing])
@pytest.mark.parametrize("backend", ["eager", COMPILED, TRITON])
@pytest.mark.parametrize("routing", ["em", "dynamic"])
def test_other_derivatives_equal_the_reference(routing, backend, results, device):
    block = make(backend, routing).to(device)
    assert_equals_reference(block, torch.randn(4, 60, device=device), 1e-4, results)


class Launches(TorchDispatchMode):
    """The operations that are a kernel on a GPU."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if not operation.is_view and not {"empty", "view"} & {*operation._opname.split("_")}:
            self.names.append(operation._opname)
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize("backend", [TRITON])
@pytest.mark.parametrize("routing", ["em", "dynamic"])
def test_a_block_takes_few_launches(routing, backend, device, monkeypatch):
    block = make(backend, routing).to(device, torch.float16)
    tokens, slope = torch.randn(2, 4, 5, 60).to(device, torch.float16)
    value_and_gradients(block, tokens)  # which has the kernels checked
    with Launches() as launches:
        launch = "fairseq_caps.routing.kernels.fused.FusedKernel._launch"
        monkeypatch.setattr(launch, lambda *_: launches.names.append("routing"))
        output = block(tokens.requires_grad_())
        assert launches.names == ["bmm", "routing", "addmm", "relu_", "addmm", "add"]
        torch.autograd.grad(output, [tokens, *block.parameters()], slope)
    assert launches.names.count("routing") == 2
    assert len(launches.names) <= 20, " ".join(launches.names)


@needs_compiler
@pytest.mark.slow
@pytest.mark.parametrize("wrong", ["forward", "backward"])
def test_a_compiled_kernel_that_is_wrong_is_not_used(wrong, monkeypatch, warned):
    right = getattr(NativeKernel, wrong)

    def spoilt(*args):
        large, small = right(*args)
        return large, 1.1 * small

    monkeypatch.setattr(NativeKernel, wrong, spoilt)
    choice.checked_pass.cache_clear()
    assert_equals_reference(make("tuned"), torch.randn(9, 60), 1e-4)
    assert ["disagrees" in message for message in warned()] == [True]


@pytest.mark.parametrize("backend", [TRITON])
def test_too_many_votes_for_triton_fall_back_with_one_warning(backend, device, warned):
    block = make(backend, sizes=(1024, 64, 4)).to(device)
    assert_equals_reference(block, torch.randn(3, 1024, device=device), 1e-4)
    assert ["64 x 4 x 256" in message for message in warned()] == [True]


def test_double_precision_is_not_narrowed(warned):
    assert_equals_reference(make("tuned").double(), torch.randn(9, 60).double(), 1e-8)
    assert ["fp64" in message for message in warned()] == [True]


@pytest.mark.parametrize(
    ("backend", "compiler", "cause"),
    [
        ("tuned", "none", "no C++ compiler none"),
        ("tuned", "false", "false failed"),
        ("triton", "g++", "Triton is not installed"),
    ],
)
def test_without_a_tool_it_says_so_once_and_goes_on(backend, compiler, cause, monkeypatch, warned):
    monkeypatch.setenv("CXX", compiler)
    monkeypatch.setitem(sys.modules, "triton", None)
    for routing in ("dynamic", "em"):
        block = make(backend, routing, (28, 4, 7))  # sizes that no other test has compiled
        assert_equals_reference(block, torch.randn(9, 28), 1e-4)
    assert [cause in message for message in warned()] == [True]


@pytest.mark.slow
@needs_triton
def test_triton_without_a_gpu_says_so_once_on_stderr_and_goes_on(fairseq):
    code = """
import torch
from fairseq_caps.routing import CapsuleBlock
for routing in ("dynamic", "em"):
    block, tokens = CapsuleBlock(24, 4, routing=routing, backend="triton"), torch.randn(9, 24)
    got = block(tokens)
    got.sum().backward()
    block.backend = "reference"
    torch.testing.assert_close(got, block(tokens))
"""
    (line,) = fairseq.python(code, env={"TRITON_INTERPRET": "0"}).stderr.splitlines()
    assert "chunked eager path" in line
    assert "need a GPU" in line

"""Each merger, on each back end and in each precision, against its equations in fp64 on the CPU."""

import copy
import functools
from collections.abc import Iterator

import torch
from torch import Tensor

from fairseq_caps.bench.spec import SIZES
from fairseq_caps.check.results import CheckError, Finding, Skipped, attempt
from fairseq_caps.routing import CapsuleBlock, Merger
from fairseq_caps.routing.kernels import UnavailableError
from fairseq_caps.routing.kernels.choice import Job, checked_pass
from fairseq_caps.routing.registry import merger_named, registered_mergers

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
# In relative norm, for the worst of the output and the gradients. A whole merger has more room,
# since rounding turns a few of its ReLUs on or off.
ROUTING_TOLERANCES = {"fp32": 0.001, "fp16": 0.01, "bf16": 0.05}
MERGER_TOLERANCES = {"fp32": 0.02, "fp16": 0.1, "bf16": 0.25}
# Widths and heads. No side of the last is a power of two.
SHAPES = (SIZES["base"], SIZES["big"], (240, 6))
TOKENS = 131  # more than one chunk on a CPU, and a last tile that is not full


def findings(device: torch.device) -> Iterator[Finding]:
    compiled = "triton" if device.type == "cuda" else "compiled"
    for name, kind in registered_mergers().items():
        compare = functools.partial(_compare, name, device)
        yield attempt("numbers", name, compare, "tuned", routing_alone=False)
        if issubclass(kind, CapsuleBlock):
            for backend in ("reference", "eager", compiled):
                yield attempt("numbers", f"{name} {backend}", compare, backend, routing_alone=True)
        _expected.cache_clear()


def _compare(name: str, device: torch.device, backend: str, *, routing_alone: bool) -> str:
    tolerances = ROUTING_TOLERANCES if routing_alone else MERGER_TOLERANCES
    if device.type == "cuda" and torch.backends.cuda.matmul.allow_tf32:
        tolerances = tolerances | {"fp32": tolerances["fp16"]}  # TF32 has as few digits
    is_compiled = backend in ("compiled", "triton")
    worst = dict.fromkeys(DTYPES, 0.0)
    for width, heads in SHAPES if is_compiled else SHAPES[:1]:
        original, inputs, expected = _expected(name, width, heads, routing_alone)
        for precision, dtype in DTYPES.items():
            where = f"in {precision}, at width {width} with {heads} heads"
            merger = copy.deepcopy(original).to(device, dtype)
            merger.backend = backend
            if is_compiled and isinstance(merger, CapsuleBlock):
                _compile(merger)
            actual = _results(merger, inputs.to(device, dtype), routing_alone)
            for what, wanted in expected.items():
                error = float((actual[what] - wanted).norm() / wanted.norm().clamp(min=1e-6))
                if not error <= tolerances[precision]:
                    raise CheckError(f"{where}, {what} is off by {error:.2g} of its size")
                worst[precision] = max(worst[precision], error)
            if is_compiled:
                again = _results(merger, inputs.to(device, dtype), routing_alone)
                if not all(map(torch.equal, actual.values(), again.values())):
                    raise CheckError(f"{where}, the same input gave other results a second time")
    return "errors " + ", ".join(f"{key} {error:.0e}" for key, error in worst.items())


def _compile(block: CapsuleBlock) -> None:
    """Compile the kernel here, since on a fault the block would fall back to the eager path."""
    if kernel := block.kernel():
        job = Job.of(kernel, block.backend, block.vote_weight, block.cost_parameters())
        try:
            for name in ("forward", "backward"):
                checked_pass(job, name)
        except UnavailableError as error:
            raise Skipped(f"{error}, so routing will take the slower eager path") from None


@functools.cache
def _expected(
    name: str, width: int, heads: int, routing_alone: bool
) -> tuple[Merger, Tensor, dict[str, Tensor]]:
    """Make a merger, inputs and fp64 results. Weights and inputs are exact in half precision."""
    torch.manual_seed(0)
    merger = merger_named(name)(width, heads).eval()
    merger.backend = "reference"
    with torch.no_grad():
        for parameter in merger.parameters():  # a start at zero would hide a fault
            parameter.add_(0.02 * torch.randn_like(parameter))
    merger.bfloat16().half().double()
    inputs = torch.randn(3, TOKENS, width).bfloat16().half().double()
    return merger, inputs, _results(merger, inputs, routing_alone)


def _results(merger: Merger, inputs: Tensor, routing_alone: bool) -> dict[str, Tensor]:
    heads, query, slope = (tensor.clone().requires_grad_() for tensor in inputs)
    if routing_alone and isinstance(merger, CapsuleBlock):
        output = merger._capsules(heads)
    else:
        output = merger(heads, query)
    trained = {name: weight for name, weight in merger.named_parameters() if weight.requires_grad}
    sources = {"the heads": heads, "the query": query, **trained}
    grads = torch.autograd.grad(output, list(sources.values()), slope, materialize_grads=True)
    names = ["the output", *(f"the gradient of {name}" for name in sources)]
    results = (tensor.detach().cpu().double() for tensor in (output, *grads))
    return dict(zip(names, results, strict=True))

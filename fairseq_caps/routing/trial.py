"""A trial of a merger on a few tokens, for the faults that training would not show."""

import functools

import torch
from torch import Tensor

from fairseq_caps.routing.attach import MergerSpec
from fairseq_caps.routing.merger import Merger
from fairseq_caps.routing.registry import describe_fault, file_of

_TOKENS = (5, 3)  # time and batch


@functools.cache
def find_fault(spec: MergerSpec) -> str | None:
    """How the merger breaks its contract, if it does. The caller's random state stays as it was."""
    try:
        with torch.random.fork_rng(devices=[]), torch.device("cpu"), torch.no_grad():
            torch.default_generator.manual_seed(0)
            merger = spec.build().eval()
            merger.backend = "reference"
            for parameter in merger.parameters():  # a start at zero would hide a fault
                parameter.add_(0.02 * torch.rand_like(parameter))
            return _fault(merger)
    except Exception as error:
        return describe_fault(error, file_of(spec.kind))


def _fault(merger: Merger) -> str | None:
    inputs = torch.randn(2, *_TOKENS, merger.embed_dim)  # the heads and the query
    given = inputs.clone()
    output = _output(merger, given)
    if not isinstance(output, Tensor) or output.shape != inputs[0].shape:
        return "forward must return a tensor of the heads' shape"
    if not torch.equal(given, inputs):
        return "forward changes its inputs in place, and the layer still needs them"
    given = inputs.clone()  # the output may be a view of the last
    given[:, 2, 1] = torch.randn_like(given[:, 2, 1])
    others = _output(merger, given)
    others[2, 1] = output[2, 1]
    if not _same(others, output):
        return (
            "a token's output depends on other tokens, so training would see padding and later "
            "words; work on the last axis alone"
        )
    flat = inputs.flatten(1, 2)  # (2, n, d)
    if merger.offers("auxiliary_loss") and merger.auxiliary_loss(*flat).shape != flat.shape[1:2]:
        return "auxiliary_loss must return one number for each token, and not their sum or mean"
    if merger.offers("couplings"):
        couplings = merger.couplings(*flat)
        if couplings.shape[:-1] != (flat.shape[1], merger.num_heads):
            return "couplings must have the shape (..., heads, outputs)"
        if (couplings < 0).any() or ((couplings.sum(-1) - 1).abs() > 0.02).any():
            return "couplings must be shares, which sum to 1 over the last axis"
        with merger.uniform_couplings():
            _output(merger, inputs)
    for parameter in merger.projection.parameters():
        parameter.add_(torch.rand_like(parameter))
    if merger.keep_out_proj and torch.equal(_output(merger, inputs), output):
        return (
            "forward never uses self.projection, whose weights would count as the model's; set "
            "keeps_projection = False, and leave out --caps-keep-out-proj"
        )
    return None


def _output(merger: Merger, inputs: Tensor) -> Tensor:
    with torch.random.fork_rng(devices=[]):  # a merger that samples gets the same numbers again
        torch.default_generator.manual_seed(1)
        return merger(*inputs)


def _same(one: Tensor, other: Tensor) -> bool:
    return torch.allclose(one, other, rtol=1e-5, atol=1e-6, equal_nan=True)

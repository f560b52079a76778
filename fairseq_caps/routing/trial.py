"""A trial of a merger on a few tokens, for the faults that training would not show."""

import contextlib
import copy
import functools
from collections.abc import Iterator

import torch
from torch import Tensor

from fairseq_caps.routing.attach import MergerSpec
from fairseq_caps.routing.merger import Merger
from fairseq_caps.routing.registry import describe_fault, file_of

_TOKENS = (5, 3)  # time and batch


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Work on the CPU from this seed, and leave the caller's random state as it was."""
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        torch.default_generator.manual_seed(seed)
        yield


@functools.cache
def find_fault(spec: MergerSpec) -> str | None:
    """Try the merger, and say how it breaks its contract. Return None if it does not."""
    try:
        with _seeded(0), torch.inference_mode(False):
            merger, twin = (spec.build().eval() for _ in range(2))
            merger.backend = twin.backend = "reference"
            inputs = torch.randn(2, *_TOKENS, merger.embed_dim)  # the heads and the query
            with torch.no_grad():
                for parameter in merger.parameters():  # a start at zero would hide a fault
                    parameter.add_(0.02 * torch.rand_like(parameter))
                twin.load_state_dict(merger.state_dict())
                fault = _forward_fault(merger, twin, inputs) or _optional_fault(merger, inputs)
            with torch.enable_grad():
                return fault or _backward_fault(twin.train(), inputs)
    except Exception as error:
        return describe_fault(error, file_of(spec.kind))


@functools.cache
def starts_as_stock(spec: MergerSpec) -> bool:
    """Tell whether the merger claims to start as the plain projection, and really does."""
    with _seeded(0), torch.no_grad():
        merger = spec.build().eval()
        merger.backend = "reference"
        heads, query = torch.randn(2, *_TOKENS, merger.embed_dim)
        return spec.kind.starts_as_stock and _same(merger(heads, query), merger.projection(heads))


def _forward_fault(merger: Merger, twin: Merger, inputs: Tensor) -> str | None:
    """Check `forward`. `twin` was built from other random numbers, then given the saved weights."""
    copied_inputs = inputs.clone()
    output = _output(merger, copied_inputs)
    if not isinstance(output, Tensor) or output.shape != inputs[0].shape:
        return "forward must return a tensor of the heads' shape"
    if not torch.equal(copied_inputs, inputs):
        return "forward changes its inputs in place, and the layer still needs them"
    if not output.isfinite().all():
        return "forward gives values that are not finite"
    if not _same(_output(merger, inputs, seed=2), output):
        return "forward is random even when decoding; give dropout training=self.training"
    if not _same(_output(twin, inputs), output):
        return (
            "it has weights that would be neither trained nor saved; use nn.Parameter, "
            "nn.ModuleList or register_buffer"
        )
    if any(_mixes_tokens(merger, inputs, training) for training in (False, True)):
        return (
            "a token's output depends on other tokens, so training would see padding and later "
            "words; work on the last axis alone"
        )
    for parameter in merger.projection.parameters():
        parameter.add_(torch.rand_like(parameter))
    if merger.keep_out_proj and torch.equal(_output(merger, inputs), output):
        return (
            "forward never uses self.projection, whose weights would count as the model's; set "
            "keeps_projection = False, and leave out --caps-keep-out-proj"
        )
    return None


def _mixes_tokens(merger: Merger, inputs: Tensor, training: bool) -> bool:
    changed = inputs.clone()
    changed[:, 2, 1] = torch.randn_like(changed[:, 2, 1])
    # On copies, since a pass in training may change a merger's buffers.
    after, before = (_output(copy.deepcopy(merger).train(training), x) for x in (changed, inputs))
    after[2, 1] = before[2, 1]
    return not _same(after, before)


def _optional_fault(merger: Merger, inputs: Tensor) -> str | None:
    """Check the optional methods, `auxiliary_loss` and `couplings`."""
    flat = inputs.flatten(1, 2)  # (2, time, batch, d) -> (2, n, d)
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
    return None


def _backward_fault(merger: Merger, inputs: Tensor) -> str | None:
    """Run a backward pass, so that whatever would stop one in training raises here."""
    inputs = inputs.clone().requires_grad_()
    total = _output(merger, inputs).sum()
    if merger.offers("auxiliary_loss"):
        loss = merger.auxiliary_loss(*inputs.flatten(1, 2))
        if not loss.requires_grad:
            return "auxiliary_loss has no gradient, so it would train nothing"
        total = total + loss.sum()
    total.backward()
    return None


def _output(merger: Merger, inputs: Tensor, seed: int = 1) -> Tensor:
    with _seeded(seed):  # dropout gets the same numbers again
        return merger(*inputs)


def _same(actual: Tensor, expected: Tensor) -> bool:
    return torch.allclose(actual, expected, rtol=1e-5, atol=1e-6)

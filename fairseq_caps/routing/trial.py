"""A trial of a merger on a few tokens, for the faults that training would not show."""

import copy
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
        with torch.random.fork_rng(devices=[]), torch.device("cpu"), torch.inference_mode(False):
            torch.default_generator.manual_seed(0)
            merger, twin = (spec.build().eval() for _ in range(2))
            merger.backend = twin.backend = "reference"
            inputs = torch.randn(2, *_TOKENS, merger.embed_dim)  # the heads and the query
            with torch.no_grad():
                for parameter in merger.parameters():  # a start at zero would hide a fault
                    parameter.add_(0.02 * torch.rand_like(parameter))
                twin.load_state_dict(merger.state_dict())
                fault = _in_forward(merger, twin, inputs) or _in_offers(merger, inputs)
            with torch.enable_grad():
                return fault or _in_gradients(twin.train(), inputs)
    except Exception as error:
        return describe_fault(error, file_of(spec.kind))


@functools.cache
def starts_as_stock(spec: MergerSpec) -> bool:
    """Whether it says so, and does. The caller's random state stays as it was."""
    with torch.random.fork_rng(devices=[]), torch.device("cpu"), torch.no_grad():
        torch.default_generator.manual_seed(0)
        merger = spec.build().eval()
        merger.backend = "reference"
        heads, query = torch.randn(2, *_TOKENS, merger.embed_dim)
        return spec.kind.starts_as_stock and _same(merger(heads, query), merger.projection(heads))


def _in_forward(merger: Merger, twin: Merger, inputs: Tensor) -> str | None:
    """`twin` was built from other random numbers, and then given the merger's saved weights."""
    given = inputs.clone()
    output = _output(merger, given)
    if not isinstance(output, Tensor) or output.shape != inputs[0].shape:
        return "forward must return a tensor of the heads' shape"
    if not torch.equal(given, inputs):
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


def _in_offers(merger: Merger, inputs: Tensor) -> str | None:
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
    return None


def _in_gradients(merger: Merger, inputs: Tensor) -> str | None:
    """What would stop a backward pass raises here."""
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
    with torch.random.fork_rng(devices=[]):  # dropout gets the same numbers again
        torch.default_generator.manual_seed(seed)
        return merger(*inputs)


def _same(one: Tensor, other: Tensor) -> bool:
    return torch.allclose(one, other, rtol=1e-5, atol=1e-6)

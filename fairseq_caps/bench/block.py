"""One merger against the output projection that it replaces. Needs torch alone."""

import functools
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from fairseq_caps.bench.spec import SIZES, Benchmark, Measurement
from fairseq_caps.bench.timing import interleave
from fairseq_caps.routing import Merger
from fairseq_caps.routing.registry import merger_named


def measure(spec: Benchmark) -> Iterator[list[Measurement]]:
    """Forward and backward on one batch's tokens, then on ten times as many."""
    width, heads = SIZES[spec.size]
    dtype = torch.float16 if spec.fp16 else torch.float32
    modules: dict[str, nn.Module] = {"stock": nn.Linear(width, width).to(spec.device, dtype)}
    lean = dict(modules)
    for name, (routing, backend) in spec.systems().items():
        modules[name] = merger_named(routing)(width, heads, backend=backend).to(spec.device, dtype)
        if backend != "reference":  # which would need several GB for the larger batch
            lean[name] = modules[name]

    for tokens, chosen in ((spec.tokens, modules), (10 * spec.tokens, lean)):
        batch = torch.randn(tokens, width, device=spec.device, dtype=dtype, requires_grad=True)
        table = interleave(
            f"one block, forward and backward, {tokens:,} tokens",
            {name: functools.partial(_step, module) for name, module in chosen.items()},
            [batch] * (spec.rounds + 1),
            device=spec.device,
        )
        for row in table:
            row.kept_bytes = kept_bytes(chosen[row.system], batch)
        yield table


def _forward(module: nn.Module, batch: Tensor) -> Tensor:
    """The batch is also a merger's query, whose memory the attention would hold anyway."""
    return module(batch, batch) if isinstance(module, Merger) else module(batch)


def _step(module: nn.Module, batch: Tensor) -> None:
    output = _forward(module, batch)
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    # Any tensor of the right shape will do for the output's gradient.
    torch.autograd.grad(output, [batch, *trained], batch.detach(), allow_unused=True)


def kept_bytes(module: nn.Module, batch: Tensor) -> int:
    """How much memory the module holds for its backward pass, with its input, less its weights."""
    storages = {}

    def note(tensor: Tensor) -> Tensor:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        _forward(module, batch)
    for parameter in module.parameters():
        storages.pop(parameter.untyped_storage().data_ptr(), None)
    return sum(storage.nbytes() for storage in storages.values())

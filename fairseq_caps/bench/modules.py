"""The benchmarks that need torch alone: one merger, and the original CapsNet."""

import copy
import functools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from fairseq_caps.bench.spec import SIZES, Benchmark, Measurement
from fairseq_caps.bench.timing import interleave
from fairseq_caps.routing import Merger
from fairseq_caps.routing.registry import merger_named
from fairseq_caps.training import allocator
from fairseq_caps.training.precision import cpu_has_bf16
from fairseq_caps.vision.capsnet import BACKENDS, CapsNet, margin_loss


def measure_mergers(spec: Benchmark) -> Iterator[list[Measurement]]:
    """Time each merger against a plain projection, on one batch's tokens and then on ten."""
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
    # The batch is also a merger's query, whose memory the attention would hold anyway.
    return module(batch, batch) if isinstance(module, Merger) else module(batch)


def _step(module: nn.Module, batch: Tensor) -> None:
    output = _forward(module, batch)
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    # Any tensor of the right shape will do for the output's gradient.
    torch.autograd.grad(output, [batch, *trained], batch.detach(), allow_unused=True)


def kept_bytes(module: nn.Module, batch: Tensor) -> int:
    """Count the bytes that the module keeps for its backward pass: its input, but no weights."""
    storages = {}

    def note(tensor: Tensor) -> Tensor:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        _forward(module, batch)
    for parameter in module.parameters():
        storages.pop(parameter.untyped_storage().data_ptr(), None)
    return sum(storage.nbytes() for storage in storages.values())


def measure_capsnet(spec: Benchmark) -> list[Measurement]:
    """Time the MNIST model, with its decoder and both losses, against its two convolutions."""
    allocator.keep_freed_memory()  # as `vision train` does
    models = {backend: CapsNet(backend=backend).to(spec.device) for backend in BACKENDS[::-1]}
    first, second = copy.deepcopy((models["tuned"].conv, models["tuned"].primary))
    convolutions = nn.Sequential(first, nn.ReLU(inplace=True), second)  # channels last, as there
    labels = torch.randint(10, (spec.images,), device=spec.device)

    def stock(precision: torch.autocast, images: Tensor) -> None:
        with precision:
            maps = convolutions(images)
        # Any tensor of the right shape will do for the output's gradient.
        torch.autograd.grad(maps, list(convolutions.parameters()), maps.detach())

    def step(model: CapsNet, precision: torch.autocast, images: Tensor) -> None:
        with precision:
            lengths, _, drawn = model(images, labels)
            error = (drawn - images).square().sum() / len(images)
            loss = margin_loss(lengths, labels) + 0.0005 * error
        torch.autograd.grad(loss, list(model.parameters()))

    work: dict[str, Callable[..., None]] = {"stock": stock}
    work |= {backend: functools.partial(step, model) for backend, model in models.items()}
    asked = torch.autocast(spec.device, torch.float16, enabled=spec.fp16)
    systems = {name: functools.partial(function, asked) for name, function in work.items()}
    if spec.device == "cpu" and cpu_has_bf16():
        bf16 = torch.autocast("cpu", torch.bfloat16)
        for name in "stock", "tuned":
            systems[f"{name}, bf16"] = functools.partial(work[name], bf16)
    return interleave(
        f"CapsNet, forward and backward, {spec.images} images; stock is its two convolutions alone",
        systems,
        list(torch.rand(spec.rounds + 1, spec.images, 1, 28, 28, device=spec.device)),
        device=spec.device,
    )

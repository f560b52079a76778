"""The original CapsNet against its own two convolutions. Needs torch alone."""

import copy
import functools

import torch
from torch import Tensor, nn

from fairseq_caps.bench.spec import Benchmark, Measurement
from fairseq_caps.bench.timing import interleave
from fairseq_caps.vision.capsnet import BACKENDS, CapsNet, margin_loss


def measure(spec: Benchmark) -> list[Measurement]:
    """Forward and backward through the MNIST model, with its decoder and both losses."""
    models = {backend: CapsNet(backend=backend).to(spec.device) for backend in BACKENDS[::-1]}
    first, second = copy.deepcopy((models["tuned"].conv, models["tuned"].primary))
    convolutions = nn.Sequential(first, nn.ReLU(inplace=True), second)  # channels last, as there
    labels = torch.randint(10, (spec.images,), device=spec.device)
    precision = torch.autocast(spec.device, torch.float16, enabled=spec.fp16)

    def stock(images: Tensor) -> None:
        with precision:
            maps = convolutions(images)
        # Any tensor of the right shape will do for the output's gradient.
        torch.autograd.grad(maps, list(convolutions.parameters()), maps.detach())

    def step(model: CapsNet, images: Tensor) -> None:
        with precision:
            lengths, _, drawn = model(images, labels)
            error = (drawn - images).square().sum() / len(images)
            loss = margin_loss(lengths, labels) + 0.0005 * error
        torch.autograd.grad(loss, list(model.parameters()))

    return interleave(
        f"CapsNet, forward and backward, {spec.images} images; stock is its two convolutions alone",
        {"stock": stock, **{name: functools.partial(step, each) for name, each in models.items()}},
        list(torch.rand(spec.rounds + 1, spec.images, 1, 28, 28, device=spec.device)),
        device=spec.device,
    )

"""The original CapsNet against its own two convolutions. Needs torch alone."""

import copy
import functools

import torch
from torch import Tensor, nn

from fairseq_caps.bench.plan import Measurement, Plan
from fairseq_caps.bench.timing import Progress, interleave
from fairseq_caps.vision.capsnet import BACKENDS, CapsNet, margin_loss


def measure(plan: Plan, progress: Progress) -> list[Measurement]:
    """Forward and backward through the MNIST model, with its decoder and both losses."""
    models = {backend: CapsNet(backend=backend).to(plan.device) for backend in BACKENDS[::-1]}
    first, second = copy.deepcopy((models["tuned"].conv, models["tuned"].primary))
    convolutions = nn.Sequential(first, nn.ReLU(inplace=True), second)  # channels last, as there
    labels = torch.randint(10, (plan.images,), device=plan.device)

    def stock(images: Tensor) -> None:
        with _precision(plan):
            maps = convolutions(images)
        # Any tensor of the right shape will do for the output's gradient.
        torch.autograd.grad(maps, list(convolutions.parameters()), maps.detach())

    def step(model: CapsNet, images: Tensor) -> None:
        with _precision(plan):
            lengths, _, drawn = model(images, labels)
            loss = margin_loss(lengths, labels) + 0.0005 * (drawn - images).square().sum() / len(
                images
            )
        torch.autograd.grad(loss, list(model.parameters()))

    return interleave(
        f"CapsNet, forward and backward, {plan.images} images; stock is its two convolutions alone",
        {"stock": stock, **{name: functools.partial(step, each) for name, each in models.items()}},
        list(torch.rand(plan.rounds + 1, plan.images, 1, 28, 28, device=plan.device)),
        device=plan.device,
        progress=progress,
    )


def _precision(plan: Plan) -> torch.autocast:
    return torch.autocast(plan.device, torch.float16, enabled=plan.fp16)

"""What training and evaluation need of a model, whichever kind it is."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_caps.errors import UsageError
from fairseq_caps.vision.batches import Batch
from fairseq_caps.vision.capsnet import CapsNet, margin_loss
from fairseq_caps.vision.convnet import ConvNet
from fairseq_caps.vision.presets import DRAWN_ON_BLACK, Preset, Task

Network = CapsNet | ConvNet
KINDS: dict[str, type[Network]] = {"capsnet": CapsNet, "cnn": ConvNet}


def constructor_arguments(
    model: str, preset: Preset, task: Task, changes: Mapping[str, Any]
) -> dict[str, Any]:
    """List every argument of the model, so that a checkpoint does not depend on the defaults."""
    shared = {
        "image_size": task.size,
        "channels": task.channels,
        "classes": len(task.classes),
        "standardize": task.dataset not in DRAWN_ON_BLACK,
    }
    if model == "capsnet":
        layers = {**preset.capsnet, **changes}
    else:
        layers = dict(_cnn_of_like_size(preset, task, shared) if preset.cnn is None else preset.cnn)
    parameters = inspect.signature(KINDS[model]).parameters
    defaults = {name: parameters[name].default for name in parameters if name != "backend"}
    return {**defaults, **shared, **layers}


def _cnn_of_like_size(preset: Preset, task: Task, shared: Mapping[str, Any]) -> dict[str, Any]:
    """Size a pooling CNN to have as many parameters as the preset's CapsNet without its decoder."""
    with torch.device("meta"):
        capsnet = CapsNet(**{**shared, **preset.capsnet, "reconstruction": False})
        cnn: dict[str, Any] = {
            "conv_channels": (capsnet.conv.out_channels,) * 2,
            "kernels": (9, 5),
            "pooling": True,
            "dropout": 0.5 if task.objects == 1 else 0.0,
        }
        counts = [count_parameters(ConvNet(**shared, **cnn, dense_sizes=(n,))) for n in (1, 2)]
    per_unit = counts[1] - counts[0]
    return {**cnn, "dense_sizes": (1 + round((count_parameters(capsnet) - counts[0]) / per_unit),)}


def count_parameters(network: Network) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


def loss(network: Network, batch: Batch, reconstruction_weight: float) -> Tensor:
    if isinstance(network, ConvNet):
        logits = network(batch.images)
        if batch.labels.shape[1] == 1:
            return F.cross_entropy(logits, batch.labels[:, 0])
        present = torch.zeros_like(logits).scatter(1, batch.labels, 1.0)
        return F.binary_cross_entropy_with_logits(logits, present, reduction="sum") / len(logits)
    output = network(batch.images, batch.labels)
    total = margin_loss(output.lengths, batch.labels)
    if output.reconstruction is None:
        return total
    error = (output.reconstruction - batch.parts).square().sum() / len(batch.images)
    return total + reconstruction_weight * error


@torch.no_grad()
def scores(network: Network, images: Tensor, objects: int) -> Tensor:
    """Return the capsules' lengths or a CNN's probabilities, `(n, classes)`, on the CPU."""
    output = network(images.to(next(network.parameters()).device))
    if isinstance(network, CapsNet):
        return output.lengths.cpu().double()
    # In single precision, several sigmoids would tie at 1.
    logits = output.cpu().double()
    return logits.softmax(1) if objects == 1 else logits.sigmoid()


def is_found(class_scores: Tensor, labels: Tensor) -> Tensor:
    """Tell for each of `labels`, `(n, objects)`, whether it is among as many highest scores."""
    best = class_scores.topk(labels.shape[1]).indices
    return (labels[:, :, None] == best[:, None]).any(2)


def count_errors(class_scores: Tensor, labels: Tensor) -> int:
    """Count the images whose highest scores are not exactly their labels, in either order."""
    return int((~is_found(class_scores, labels)).any(1).sum())


def pick_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise UsageError("--device cuda: torch sees no GPU")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")

"""The network of Sabour, Frosst and Hinton 2017, and its margin loss."""

import itertools
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairseq_caps.errors import OptionError, UsageError
from fairseq_caps.routing import squash
from fairseq_caps.routing.kernels.derivatives import is_traced
from fairseq_caps.routing.options import check_choice
from fairseq_caps.vision import convolution
from fairseq_caps.vision.routing import route, route_votes

KERNEL = 9
STRIDE = 2
BACKENDS = ("tuned", "conv2d", "reference")


class CapsNetOutput(NamedTuple):
    lengths: Tensor  # (batch, classes), each in [0, 1)
    capsules: Tensor  # (batch, classes, class_size)
    reconstruction: Tensor | None  # see `CapsNet.forward`


class CapsNet(nn.Module):
    """A convolution, primary capsules, class capsules and a decoder; by default, MNIST's.

    `backend` changes only the speed. `reference` builds the votes and calls `dynamic_routing`;
    `conv2d` routes without them; `tuned` also takes a shorter way through the primary
    convolution on a CPU.
    """

    def __init__(
        self,
        *,
        image_size: int | tuple[int, int] = 28,
        channels: int = 1,
        classes: int = 10,
        conv_channels: int = 256,
        primary_types: int = 32,
        primary_size: int = 8,
        class_size: int = 16,
        iterations: int = 3,
        none_of_the_above: bool = False,
        padding: str = "valid",
        standardize: bool = False,
        reconstruction: bool = True,
        decoder_sizes: tuple[int, ...] = (512, 1024),
        backend: str = "tuned",
    ) -> None:
        super().__init__()
        self.image_shape = _, height, width = image_shape(channels, image_size)
        check_counts(
            classes=classes,
            conv_channels=conv_channels,
            primary_types=primary_types,
            primary_size=primary_size,
            class_size=class_size,
            iterations=iterations,
            decoder_sizes=decoder_sizes,
        )
        check_choice("padding", padding, ("valid", "same"))
        check_choice("backend", backend, BACKENDS)
        margin = KERNEL // 2 if padding == "same" else 0
        lost = 2 * (KERNEL - 1 - 2 * margin)
        if min(height, width) <= lost:
            raise OptionError("image_size", image_size, f"without padding, the least is {lost + 1}")
        rows, columns = ((side - lost - 1) // STRIDE + 1 for side in (height, width))

        self.iterations, self.none_of_the_above = iterations, none_of_the_above
        self.standardize, self.backend = standardize, backend
        self._types, self._margin = primary_types, margin
        self.conv = nn.Conv2d(channels, conv_channels, KERNEL, padding=margin)
        self.primary = nn.Conv2d(conv_channels, primary_types * primary_size, KERNEL, STRIDE)
        self.weight = nn.Parameter(
            torch.empty(classes, class_size, primary_size, primary_types * rows * columns)
        )
        self.decoder = None
        if reconstruction:
            sizes = (classes * class_size, *decoder_sizes, channels * height * width)
            layers: list[nn.Module] = []
            for before, after in itertools.pairwise(sizes):
                layers += nn.Linear(before, after), nn.ReLU()
            # A dark start spares the sigmoids an early rush to 0, from which they come back slowly.
            nn.init.constant_(layers[-2].bias, -2.0)  # type: ignore[arg-type]
            self.decoder = nn.Sequential(*layers[:-1], nn.Sigmoid())
        for weight, std in (self.conv.weight, 0.05), (self.primary.weight, 0.1), (self.weight, 0.1):
            nn.init.normal_(weight, std=std)
        for conv in self.conv, self.primary:
            conv.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor, labels: Tensor | None = None) -> CapsNetOutput:
        """Classify `(batch, channels, height, width)` images with values from 0 to 1.

        The decoder draws the capsules of `labels`, or else the longest. The reconstruction has the
        images' shape; for labels `(batch, n)` it is `(batch, n, channels, height, width)`.
        Labels have no effect on the lengths or the capsules.
        """
        routing = route_votes if self.backend == "reference" or is_traced() else route
        inputs = self._primary_capsules(images)
        capsules = routing(inputs, self.weight, self.iterations, self.none_of_the_above)
        lengths = torch.linalg.vector_norm(capsules, dim=-1)
        if self.decoder is None:
            return CapsNetOutput(lengths, capsules, None)
        chosen = lengths.argmax(1) if labels is None else labels
        return CapsNetOutput(lengths, capsules, self.decode(capsules, chosen))

    def decode(self, capsules: Tensor, labels: Tensor) -> Tensor:
        """Draw one image for each of `labels`, `(batch,)` or `(batch, n)`, from its capsule."""
        if self.decoder is None:
            raise UsageError("this model was built with reconstruction=False")
        mask = F.one_hot(labels.long(), capsules.shape[1])[..., None]  # (batch, [n,] classes, 1)
        masked = mask * (capsules if labels.dim() == 1 else capsules[:, None])
        return self.decoder(masked.flatten(-2)).unflatten(-1, self.image_shape)

    def _primary_capsules(self, images: Tensor) -> Tensor:
        """Return `(batch, size, capsules)`. Each is `size` neighbouring channels at one place."""
        check_images(images, self.image_shape)
        features = self.conv(standardized(images) if self.standardize else images).relu_()
        if self._margin:
            features = F.pad(features, (self._margin,) * 4)
        weight, bias = self.primary.weight, self.primary.bias
        is_tuned = self.backend == "tuned" and not is_traced()
        if is_tuned and convolution.fourier_is_faster(features, weight, STRIDE):
            assert bias is not None
            maps = convolution.fourier_conv2d(features, weight, STRIDE) + bias[:, None, None]
        else:
            maps = self.primary(features)
        # Divided by the number of primary types, as in the authors' code.
        capsules = maps.permute(0, 2, 3, 1).unflatten(3, (self._types, -1)) / self._types
        return squash(capsules).flatten(1, 3).mT


def margin_loss(
    lengths: Tensor,
    labels: Tensor,
    *,
    upper: float = 0.9,
    lower: float = 0.1,
    absent_weight: float = 0.5,
) -> Tensor:
    """Compute the paper's equation 4, summed over classes and averaged over the batch.

    `labels` are class numbers: `(batch,)`, or `(batch, n)` for `n` objects in each image.
    """
    if labels.is_floating_point() or labels.dim() not in (1, 2) or len(labels) != len(lengths):
        raise UsageError(
            f"labels of shape {tuple(labels.shape)} and type {labels.dtype}: need class numbers, "
            f"({len(lengths)},) or ({len(lengths)}, n)"
        )
    if labels.dim() == 2 and labels.shape[1] == lengths.shape[1] > 1:
        raise UsageError("labels have a column for each class: give class numbers, not one-hot")
    present = torch.zeros_like(lengths).scatter(1, labels.long().reshape(len(labels), -1), 1.0)
    too_short, too_long = (upper - lengths).relu().square(), (lengths - lower).relu().square()
    return (present * too_short + absent_weight * (1 - present) * too_long).sum(1).mean()


def standardized(images: Tensor) -> Tensor:
    """Give each image a mean of 0 and a variance of 1."""
    return F.layer_norm(images, images.shape[1:], eps=1e-4)


def image_shape(channels: int, size: int | tuple[int, int]) -> tuple[int, int, int]:
    height, width = (size, size) if isinstance(size, int) else size
    check_counts(image_size=(height, width), channels=channels)
    return channels, height, width


def check_counts(**counts: int | tuple[int, ...]) -> None:
    for name, value in counts.items():
        values = value if isinstance(value, tuple | list) else (value,)
        if not all(isinstance(count, int) and count >= 1 for count in values):
            raise OptionError(name, repr(value), "needs whole numbers of 1 or more")


def check_images(images: Tensor, shape: tuple[int, ...]) -> None:
    if images.shape[1:] != shape or not images.is_floating_point():
        raise UsageError(
            f"images of shape {tuple(images.shape)} and type {images.dtype}: this model takes "
            f"floats from 0 to 1, of shape (batch, {', '.join(map(str, shape))})"
        )

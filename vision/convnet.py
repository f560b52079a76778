"""The convolutional baselines."""

import torch
from torch import Tensor, nn

from fairseq_caps.errors import OptionError, UsageError
from fairseq_caps.vision.capsnet import check_counts, check_images, image_shape, standardized
from fairseq_caps.vision.presets import MULTIMNIST_CNN


class ConvNet(nn.Module):
    """Convolutions with same padding, then dense layers; by default, the paper's for MNIST.

    Called on images, it returns logits `(batch, classes)`.
    """

    def __init__(
        self,
        *,
        image_size: int | tuple[int, int] = 28,
        channels: int = 1,
        classes: int = 10,
        conv_channels: tuple[int, ...] = (256, 256, 128),
        kernels: tuple[int, ...] = (5, 5, 5),
        pooling: bool = False,
        dense_sizes: tuple[int, ...] = (328, 192),
        dropout: float = 0.5,
        standardize: bool = False,
    ) -> None:
        super().__init__()
        self.image_shape = _, height, width = image_shape(channels, image_size)
        check_counts(
            classes=classes, conv_channels=conv_channels, kernels=kernels, dense_sizes=dense_sizes
        )
        if len(conv_channels) != len(kernels):
            raise UsageError(f"conv_channels={conv_channels} and kernels={kernels} must pair up")
        self.standardize = standardize
        layers: list[nn.Module] = []
        for outputs, kernel in zip(conv_channels, kernels, strict=True):
            layers.append(nn.Conv2d(channels, outputs, kernel, padding="same"))
            if pooling:
                layers.append(nn.MaxPool2d(2))
                height, width = height // 2, width // 2
            layers.append(nn.ReLU(inplace=True))
            channels = outputs
        size = channels * height * width
        if not size:
            raise OptionError("image_size", image_size, "nothing is left after the pooling")
        layers.append(nn.Flatten())
        for outputs in dense_sizes:
            layers += nn.Linear(size, outputs), nn.ReLU()
            size = outputs
        self.layers = nn.Sequential(*layers, nn.Dropout(dropout), nn.Linear(size, classes))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @classmethod
    def multimnist(cls) -> "ConvNet":
        """Build the paper's baseline for overlapping digits, which takes a sigmoid loss."""
        return cls(image_size=36, **MULTIMNIST_CNN)

    def forward(self, images: Tensor) -> Tensor:
        check_images(images, self.image_shape)
        return self.layers(standardized(images) if self.standardize else images)

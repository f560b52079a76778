"""The primary capsules' convolution in a quarter of the multiplications, for CPUs.

A stride of `s` splits the image and the kernel into `s²` phases, each a convolution of stride 1
with a small kernel. Under a discrete Fourier transform such a convolution is one matrix product
over the channels for each frequency. The grids are so small that the transforms are matrix
products too. Nothing is approximated: the result is `conv2d`'s, up to rounding.
"""

import functools
import itertools
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_caps.routing.kernels.derivatives import differentiable_backward
from fairseq_caps.training.precision import product_dtype

# Bytes in a piece of the transformed kernel or images, so that a piece stays in the cache.
PIECE = 20 << 20
# The share of conv2d's multiplications under which the transforms' memory traffic is repaid.
WORTHWHILE = 0.6
# Moving a float through memory takes about as long as this many multiplications.
TRAFFIC = 24


def fourier_is_faster(images: Tensor, weight: Tensor, stride: int) -> bool:
    if not images.is_cpu or product_dtype(weight) not in (torch.float32, torch.bfloat16):
        return False
    batch, _, height, width = images.shape
    outputs, _, kernel, _ = weight.shape
    places = ((height - kernel) // stride + 1) * ((width - kernel) // stride + 1)
    direct = batch * places * kernel**2 * outputs
    grid, taps = height * width / stride**2, (kernel / stride) ** 2
    each_product = batch * (outputs + grid + TRAFFIC) + outputs * (taps + 2 * TRAFFIC)
    return stride**2 * 1.5 * grid * each_product < WORTHWHILE * direct


def fourier_conv2d(images: Tensor, weight: Tensor, stride: int) -> Tensor:
    """Compute `conv2d` with this stride, for a square kernel no smaller than the stride."""
    kernel = weight.shape[-1]
    taps = math.ceil(kernel / stride)
    # Every phase gets the same grid: drop what no window reaches, or add what only zeros meet.
    rows, columns = ((side - kernel) // stride + taps for side in images.shape[2:])
    lower, right = rows * stride - images.shape[2], columns * stride - images.shape[3]
    if lower or right:
        images = F.pad(images, (0, right, 0, lower))
    transforms = _transforms(rows, columns, taps, product_dtype(weight))
    each_channel = len(transforms[0]) * max(len(images), len(weight)) * transforms[0].itemsize
    step = max(16, PIECE // each_channel // 16 * 16)
    channels = [slice(start, start + step) for start in range(0, images.shape[1], step)]
    phases = [slice(start, None, stride) for start in range(stride)]
    # Indices of one phase of some channels, which fit the images and the weight alike.
    pieces = list(itertools.product([slice(None)], channels, phases, phases))
    convolve = _Convolution.apply if torch.is_grad_enabled() else _convolve
    return convolve(transforms, pieces, images, weight)


@functools.lru_cache(maxsize=16)
def _transforms(rows: int, columns: int, taps: int, dtype: torch.dtype) -> tuple[Tensor, ...]:
    """Build the real matrices `(products, rows, columns)` for images, kernels and outputs.

    A real image needs only one of each pair of conjugate frequencies, and Gauss's trick makes the
    product `(a + bi)(c - di)` of an image's term and a kernel's from three real ones.
    """
    y, x = torch.meshgrid(torch.arange(rows), torch.arange(columns), indexing="ij")
    terms = []
    for frequency in itertools.product(range(rows), range(columns)):
        conjugate = (-frequency[0] % rows, -frequency[1] % columns)
        turns = frequency[0] * y.double() / rows + frequency[1] * x.double() / columns
        cos, sin = (2 * math.pi * turns).cos(), (2 * math.pi * turns).sin()
        if frequency == conjugate:
            terms.append((cos, cos, cos))
        elif frequency < conjugate:
            terms.append((cos, cos, 2 * (cos + sin)))
            terms.append((sin, sin, 2 * (cos - sin)))
            terms.append((cos - sin, cos + sin, -2 * sin))
    image, kernel, output = (torch.stack(part).to(dtype) for part in zip(*terms, strict=True))
    output = output[:, : rows - taps + 1, : columns - taps + 1] / (rows * columns)
    return image, kernel[:, :taps, :taps], output


def _transform(matrix: Tensor, piece: Tensor) -> Tensor:
    """Transform `(n, channels, rows, columns)` into `(products, n, channels)`."""
    count, channels, rows, columns = piece.shape
    ordered = piece.permute(2, 3, 0, 1).to(matrix.dtype, memory_format=torch.contiguous_format)
    flat = ordered.reshape(rows * columns, -1)
    return (matrix[:, :rows, :columns].flatten(1) @ flat).view(-1, count, channels)


def _adjoint(matrix: Tensor, spectrum: Tensor, rows: int, columns: int) -> Tensor:
    """Apply the adjoint of `_transform`."""
    flat = matrix[:, :rows, :columns].flatten(1).T @ spectrum.flatten(1)
    return flat.view(rows, columns, *spectrum.shape[1:]).permute(2, 3, 0, 1)


def _convolve(
    transforms: Any, pieces: Any, images: Tensor, weight: Tensor, kept: list[Tensor] | None = None
) -> Tensor:
    for_images, for_kernel, for_output = transforms
    total = for_images.new_zeros(len(for_images), len(images), len(weight))
    for piece in pieces:
        spectra = _transform(for_images, images[piece]), _transform(for_kernel, weight[piece])
        total.baddbmm_(spectra[0], spectra[1].mT)
        if kept is not None:
            kept += spectra
    return _adjoint(for_output, total, *for_output.shape[1:])


class _Convolution(torch.autograd.Function):
    """Keeps each piece's spectra for the backward pass, which saves a tenth of a step."""

    @staticmethod
    def forward(ctx: Any, transforms: Any, pieces: Any, images: Tensor, weight: Tensor) -> Tensor:
        spectra: list[Tensor] = []
        output = _convolve(transforms, pieces, images, weight, spectra)
        ctx.save_for_backward(images, weight, *spectra)
        ctx.transforms, ctx.pieces = transforms, pieces
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        images, weight, *spectra = ctx.saved_tensors
        if torch.is_grad_enabled():
            equations = functools.partial(_convolve, ctx.transforms, ctx.pieces)
            return None, None, *differentiable_backward(equations, grad, images, weight)
        for_images, for_kernel, for_output = ctx.transforms
        total = _transform(for_output, grad)
        grad_images, grad_weight = torch.empty_like(images), torch.empty_like(weight)
        for index, piece in enumerate(ctx.pieces):
            of_images, of_kernel = spectra[2 * index : 2 * index + 2]
            grad_images[piece] = _adjoint(for_images, total @ of_kernel, *images[piece].shape[2:])
            spectrum = total.mT @ of_images
            grad_weight[piece] = _adjoint(for_kernel, spectrum, *weight[piece].shape[2:])
        return None, None, grad_images, grad_weight

"""Which version of a kernel runs. A compiled one must first agree with the one in torch."""

import functools
import importlib.util
import logging
import os
import shutil
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_caps.routing.kernels import Kernel, Passes, UnavailableError
from fairseq_caps.routing.kernels.native import NativeKernel

logger = logging.getLogger(__name__)

Pass = Callable[..., tuple[Tensor, Tensor]]

# Against torch, in relative norm: above bf16's rounding, below a wrong kernel's error.
_TOLERANCE = 0.02
_CHECKED_TOKENS = 19  # odd, so that the last tile is not full


class Job(NamedTuple):
    """All that a compiled kernel is made for. It then takes any number of tokens."""

    kernel: Kernel
    backend: str
    sizes: tuple[int, int, int]  # h, l, D
    dtype: torch.dtype
    beta_dtypes: tuple[torch.dtype, ...]
    device: torch.device

    @classmethod
    def of(cls, kernel: Kernel, backend: str, weight: Tensor, betas: list[Tensor]) -> "Job":
        heads, _, outputs, size = weight.shape
        dtypes = tuple(beta.dtype for beta in betas)
        return cls(kernel, backend, (heads, outputs, size), weight.dtype, dtypes, weight.device)


@functools.cache
def chosen_pass(job: Job, name: str) -> Pass:
    """Return the job's `forward` or `backward`. If that is unusable, warn and use the eager one."""
    if job.backend != "eager":
        try:
            return checked_pass(job, name)
        except torch.OutOfMemoryError:
            raise  # fairseq recovers from this one itself
        except Exception as error:  # a broken compiler or driver shows as any of several types
            _warn_once(str(error).strip().partition("\n")[0] or type(error).__name__)
    return getattr(job.kernel, name)


@functools.cache
def _warn_once(reason: str) -> None:
    logger.warning("routing runs on the chunked eager path, which is slower: %s", reason)


@functools.cache
def checked_pass(job: Job, name: str) -> Pass:
    """Compile one pass, and compare it with the eager one on a few tokens of noise."""
    compiled = getattr(_compiled(job), name)
    logger.info("checking the compiled %s pass of routing; this happens once", name)
    generator = torch.Generator().manual_seed(0)  # the training's random state stays untouched

    def noise(dtype: torch.dtype, *shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, device="cpu").to(job.device, dtype)

    heads, outputs, size = job.sizes
    inputs = [noise(job.dtype, heads, _CHECKED_TOKENS, outputs, size)]
    inputs += [noise(dtype, outputs) for dtype in job.beta_dtypes]
    if name == "backward":
        inputs[:0] = noise(job.dtype, *inputs[0].shape[1:]), job.kernel.forward(*inputs)[1]
    for expected, actual in zip(getattr(job.kernel, name)(*inputs), compiled(*inputs), strict=True):
        if not (actual.float() - expected).norm() <= _TOLERANCE * expected.float().norm():
            raise ArithmeticError("the compiled kernel disagrees with the eager one")
    return compiled


def _compiled(job: Job) -> Passes:
    if job.dtype == torch.float64:
        raise UnavailableError("the compiled kernels work in fp32, not in fp64")
    if job.backend != "triton" and job.device.type != "cuda":
        return NativeKernel(job.kernel, job.sizes, job.device)
    if not importlib.util.find_spec("triton"):
        raise UnavailableError("Triton is not installed")
    if job.device.type == "cuda":
        _check_tools_of_triton()
    from fairseq_caps.routing.kernels.fused import FusedKernel

    return FusedKernel(job.kernel, job.sizes, job.device)


def _check_tools_of_triton() -> None:
    """Check that Triton can compile each kernel's launcher, which is a Python extension."""
    if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        raise UnavailableError("Triton needs a C compiler, and there is none; CC can name one")
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        raise UnavailableError("Triton needs Python.h, from Python's development files")

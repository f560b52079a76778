"""The kernels in C++, for CPUs: all rounds for one token at a time, within the first-level cache.

Each is compiled for its sizes and this processor, in about a second. Nothing is stored, so a home
folder that different machines share cannot give one of them code that was built for another.
"""

import ctypes
import functools
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from torch import Tensor

from fairseq_caps.routing.kernels import Kernel, UnavailableError

_FLAGS = "-std=c++17 -O3 -march=native -fno-math-errno -ffp-contract=fast -shared -fPIC"
_OPENMP = ["-fopenmp"] if sys.platform == "linux" else []  # Apple's compiler has none


class NativeKernel:
    """The C++ version of `kernel`, for votes of the sizes `(h, l, D)`."""

    def __init__(self, kernel: Kernel, sizes: tuple[int, int, int], device: torch.device) -> None:
        if device.type != "cpu":
            raise UnavailableError(f"there is no compiled kernel for {device.type}")
        self._rounds = kernel.iterations - 1
        self._library = _compile(kernel, sizes)

    def forward(self, votes: Tensor, *betas: Tensor) -> tuple[Tensor, Tensor]:
        wide = votes.float().contiguous()
        capsules = wide.new_empty(votes.shape[1:])
        couplings = wide.new_empty(self._rounds, *votes.shape[:-1])
        self._call("forward", wide, betas, capsules, couplings)
        return capsules.to(votes.dtype), couplings

    def backward(
        self, grad: Tensor, couplings: Tensor, votes: Tensor, *betas: Tensor
    ) -> tuple[Tensor, Tensor]:
        wide, grad, couplings = (part.float().contiguous() for part in (votes, grad, couplings))
        grad_betas = wide.new_empty(len(betas), *grad.shape[:2])
        self._call("backward", wide, betas, grad, couplings, grad_betas)
        return wide.to(votes.dtype), grad_betas

    def _call(self, name: str, votes: Tensor, betas: tuple[Tensor, ...], *rest: Tensor) -> None:
        joined = torch.cat(betas).float() if betas else votes.new_empty(0)
        pointers = [ctypes.c_void_p(tensor.data_ptr()) for tensor in (votes, joined, *rest)]
        self._library[name](*pointers, ctypes.c_long(votes.shape[1]), torch.get_num_threads())


@functools.cache
def _compile(kernel: Kernel, sizes: tuple[int, int, int]) -> ctypes.CDLL:
    compiler = shlex.split(os.environ.get("CXX") or "g++")
    if not shutil.which(compiler[0]):
        raise UnavailableError(f"there is no C++ compiler {compiler[0]}; CXX can name another")
    constants = kernel.constants() | dict(zip(("HEADS", "OUTPUTS", "SIZE"), sizes, strict=True))
    defined = [f"-D{name}={type(value).__name__}({value})" for name, value in constants.items()]
    source = Path(__file__).with_name(f"{kernel.name}.cpp")
    with tempfile.TemporaryDirectory() as folder:
        library = os.path.join(folder, "kernel.so")
        command = [*compiler, *_FLAGS.split(), *_OPENMP, *defined, str(source), "-o", library]
        process = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if process.returncode:
            errors = [line for line in process.stderr.splitlines() if "error" in line]
            raise RuntimeError(errors[0] if errors else f"{compiler[0]} failed")
        return ctypes.CDLL(library)

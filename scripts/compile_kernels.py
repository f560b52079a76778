#!/usr/bin/env python3
"""Compile the Triton kernels for a GPU that is not here, and fail if one spills registers.

scripts/compile_kernels.py --sm 90 --dtype float16 --sizes 8x8x64 16x16x64
"""

import argparse
import itertools
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

from fairseq_caps.routing.kernels import Kernel
from fairseq_caps.routing.kernels.dynamic import DynamicKernel
from fairseq_caps.routing.kernels.em import EMKernel
from fairseq_caps.routing.kernels.fused import FusedKernel

PTXAS = Path(triton.__file__).parent / "backends/nvidia/bin/ptxas"


def compile_passes(kernel: Kernel, sizes: tuple[int, ...], dtype: torch.dtype) -> list[Any]:
    """Compile both passes by making the real launches, and stopping each before it runs."""
    compiled = []

    def launcher(program: Any, grid: Any) -> Any:
        return lambda *args, **named: compiled.append(program.warmup(*args, grid=grid, **named))

    heads, outputs, size = sizes
    votes = torch.empty(heads, 2, outputs, size, dtype=dtype)
    betas = [votes.new_empty(outputs)] * 2 if isinstance(kernel, EMKernel) else []
    fused = FusedKernel(kernel, (heads, outputs, size), torch.device("cuda"))
    with mock.patch.object(triton.JITFunction, "__getitem__", launcher):
        fused.backward(*fused.forward(votes, *betas), votes, *betas)
    return compiled


def registers_and_spills(ptx: str) -> Iterator[int]:
    """Yield the registers that a thread uses, and the bytes that it spills to memory."""
    (target,) = re.findall(r"^\.target (\w+)", ptx, re.MULTILINE)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        command = [str(PTXAS), "-v", "--gpu-name", target, "kernel.ptx"]
        ptxas = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True)
    for pattern in (r"Used (\d+) registers", r"(\d+) bytes spill stores"):
        (count,) = re.findall(pattern, ptxas.stderr)
        yield int(count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sm", type=int, default=90, help="80 for an A100, 90 for an H100")
    parser.add_argument("--dtype", nargs="+", default=["float16", "bfloat16", "float32"])
    parser.add_argument("--sizes", nargs="+", default=["8x8x64", "16x16x64"], help="h x l x D")
    args = parser.parse_args()
    target = GPUTarget("cuda", args.sm, 32)
    triton.runtime.driver.set_active(mock.Mock(get_current_target=lambda: target))

    print("routing pass sizes dtype warps registers spilled_bytes shared_bytes")
    spills = 0
    for text, dtype in itertools.product(args.sizes, args.dtype):
        sizes = tuple(map(int, text.split("x")))
        for kernel in (DynamicKernel(3), EMKernel(3, float(sizes[-1]))):
            for program in compile_passes(kernel, sizes, getattr(torch, dtype)):
                registers, spilled = registers_and_spills(program.asm["ptx"])
                usage = program.metadata.num_warps, registers, spilled, program.metadata.shared
                print(kernel.name, program.name, text, dtype, *usage, flush=True)
                spills += spilled > 0
    if spills:
        sys.exit(f"error: {spills} of the kernels spill registers")


if __name__ == "__main__":
    main()

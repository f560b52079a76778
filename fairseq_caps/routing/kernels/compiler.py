"""Compile a routing kernel once for all token counts, or give way to its eager form."""

import functools
import logging
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fairseq_caps.routing.kernels import Kernel

logger = logging.getLogger(__name__)

# Unrolled, a sum over up to 16 heads fuses with its neighbours and runs in registers.
_OPTIONS: dict[str, Any] = {"unroll_reductions_threshold": 17}
# Compiled against eager, in relative norm: above bf16's rounding, below a wrong kernel's error.
_TOLERANCE = 0.02

_gave_up = False


@functools.cache
def compile_kernel(
    kernel: Kernel, shape: tuple[int, int, int, int], dtype: torch.dtype, device: torch.device
) -> Kernel:
    """`kernel`, compiled on first use for votes like `shape`, `(h, n, l, D)`, with any `n`."""
    return _CompiledKernel(kernel, shape)


class _CompiledKernel:
    def __init__(self, kernel: Kernel, shape: tuple[int, int, int, int]) -> None:
        self._kernel = kernel
        self._tokens = shape[1]
        self._compiled: dict[str, Callable[..., Any]] = {}

    def forward(self, votes: Tensor, *betas: Tensor) -> Tensor:
        return self._run("forward", (votes,), betas)

    def backward(self, grad: Tensor, votes: Tensor, *betas: Tensor) -> tuple[Tensor, ...]:
        return self._run("backward", (grad.contiguous(), votes), betas)

    def _run(self, name: str, batched: tuple[Tensor, ...], betas: tuple[Tensor, ...]) -> Any:
        """Call a method. Each of `batched` has its tokens on axis -3."""
        global _gave_up
        # torch would compile again for a single token, which it treats as a shape of its own.
        if not _gave_up and batched[0].shape[-3] > 1:
            # Detached, views and parameters look alike to the compiler's guards.
            arguments = [tensor.detach() for tensor in (*batched, *betas)]
            try:
                if name not in self._compiled:
                    self._compiled[name] = self._compile(name, batched, betas)
                return self._compiled[name](*arguments)
            except torch.OutOfMemoryError:
                raise  # fairseq recovers from this one itself
            except Exception as error:  # a missing compiler shows as any of several types
                _gave_up = True
                logger.warning(
                    "torch.compile is not usable here, so routing runs on the chunked eager path, "
                    "which trains more slowly (%s)",
                    str(error).strip().partition("\n")[0] or type(error).__name__,
                )
        return getattr(self._kernel, name)(*batched, *betas)

    def _compile(
        self, name: str, batched: tuple[Tensor, ...], betas: tuple[Tensor, ...]
    ) -> Callable[..., Any]:
        """Compile on a full chunk of noise, and check the result against the eager kernel.

        The compiler lays out its loops for the first size that it sees, so a real batch would
        make the code, and its rounding, depend on where a run began.
        """
        logger.info("compiling the %s pass of routing; this happens once", name)
        method = getattr(self._kernel, name)
        # torch caches by code object and allows 8 variants of each, so each kernel gets a copy.
        function = types.FunctionType(method.__code__.replace(), method.__globals__)
        compiled = torch.compile(function, fullgraph=True, dynamic=False, options=_OPTIONS)
        bound = functools.partial(compiled, self._kernel)

        generator = torch.Generator().manual_seed(0)  # the training's random state stays untouched
        noise = []
        for like in batched:
            shape = (*like.shape[:-3], self._tokens, *like.shape[-2:])
            noise.append(torch.randn(shape, generator=generator, device="cpu").to(like))
            torch._dynamo.mark_dynamic(noise[-1], like.dim() - 3)
        noise += [torch.zeros_like(beta) for beta in betas]

        got, expected = _flatten(bound(*noise)), _flatten(method(*noise))
        if not (got - expected).norm() <= _TOLERANCE * expected.norm():
            raise ArithmeticError(f"the compiled {name} pass disagrees with the eager one")
        return bound


def _flatten(result: Tensor | tuple[Tensor, ...]) -> Tensor:
    parts = result if isinstance(result, tuple) else (result,)
    return torch.cat([part.flatten().float() for part in parts])

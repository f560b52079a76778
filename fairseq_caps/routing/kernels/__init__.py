"""The fast paths of routing, each held by the tests to its merger's equations.

A kernel routes one chunk of tokens, with gradients derived by hand. `forward` gives the couplings
of each round but the first, and `backward` walks the rounds in reverse from those. Each algorithm
is spelt three times, step for step: in torch (here), in C++ (`native/`) and in Triton (`fused/`).

Votes are `(h, n, l, D)`, capsules `(n, l, D)`, and couplings `(iterations - 1, h, n, l)`, in fp32.
"""

import os
from collections.abc import Hashable
from typing import ClassVar, Protocol

from torch import Tensor

from fairseq_caps.routing.options import check_choice

BACKENDS = ("tuned", "reference", "eager", "compiled", "triton")
BACKEND_VARIABLE = "FAIRSEQ_CAPS_BACKEND"


class Passes(Protocol):
    """`betas` are the algorithm's learned parameters, each `(l,)`."""

    def forward(self, votes: Tensor, *betas: Tensor) -> tuple[Tensor, Tensor]:
        """The capsules, in the votes' type, and the couplings."""

    def backward(
        self, grad: Tensor, couplings: Tensor, votes: Tensor, *betas: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The gradients of the votes, which it may overwrite, and of the betas, `(betas, n, l)`."""


class Kernel(Passes, Hashable, Protocol):
    """A routing algorithm in torch."""

    name: ClassVar[str]  # of its files in `native/` and `fused/`

    @property
    def iterations(self) -> int: ...

    def constants(self) -> dict[str, float]:
        """Its settings, by the names that they have in those files."""


class UnavailableError(Exception):
    """A compiled kernel cannot serve these tensors, or this machine lacks a tool for it."""


def resolve_backend(backend: str) -> str:
    """The back end to use: the environment's if it names one, else `backend`."""
    check_choice("backend", backend, BACKENDS)
    if override := os.environ.get(BACKEND_VARIABLE):
        check_choice(BACKEND_VARIABLE, override, BACKENDS)
    return override or backend

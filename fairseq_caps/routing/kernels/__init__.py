"""The fast paths of routing, each held by the tests to its merger's equations.

A kernel routes one chunk of tokens, with gradients derived by hand. `backward` routes the chunk
again and walks the iterations in reverse, so nothing is kept from `forward`. Against autograd's
gradients, these make fewer passes over the votes and compile in less time. Votes are
`(h, n, l, D)`, and capsules `(n, l, D)`.
"""

import os
from collections.abc import Hashable
from typing import Protocol

from torch import Tensor

from fairseq_caps.routing.options import check_choice

BACKENDS = ("tuned", "reference", "eager", "compiled")
BACKEND_VARIABLE = "FAIRSEQ_CAPS_BACKEND"


class Kernel(Hashable, Protocol):
    """A routing algorithm. `betas` are its learned parameters, each `(l,)`."""

    def forward(self, votes: Tensor, *betas: Tensor) -> Tensor:
        """The capsules, in the votes' type."""

    def backward(self, grad: Tensor, votes: Tensor, *betas: Tensor) -> tuple[Tensor, ...]:
        """The gradient of the votes, in their type, then of each beta by token, `(n, l)`."""


def resolve_backend(backend: str) -> str:
    """The back end to use: the environment's if it names one, else `backend`."""
    check_choice("backend", backend, BACKENDS)
    if override := os.environ.get(BACKEND_VARIABLE):
        check_choice(BACKEND_VARIABLE, override, BACKENDS)
    return override or backend

"""The fast paths of routing, each held by the tests to its merger's equations.

A kernel routes one chunk of tokens, with gradients derived by hand. `forward` gives the couplings
of each round but the first, and `backward` walks the rounds in reverse from those. Each algorithm
is written three times: in torch (here), in C++ (`native/`) and in Triton (`fused/`).

Votes are `(h, n, l, D)`, capsules `(n, l, D)`, and couplings `(iterations - 1, h, n, l)`, in fp32.
Each kernel's equations are for one token, in these letters and those of `routing/__init__.py`:

    i  a head                 û_ij  a vote, of D numbers      c_ij  a coupling
    j  an output capsule      v_j   a capsule, of D numbers   b_ij  a coupling's logit
    t  a round, from 1 to R   ∂x    the loss's gradient by x  x·y   a dot product over D

    Dynamic routing           s_j   the weighted sum of the votes, and q_j its squared length
                              g_j   the factor that squashes it; ε is SQUASH_EPS
    EM routing                m_j   the mass, with ε = MASS_EPS; w_ij  a head's share of it
                              μ_j, σ²_j, δ_ij  the mean, the variance and a vote's deviation
                              L_j   the log-determinant;  e_ij  a vote's misfit
                              κ_j   the cost of a unit of mass; βa_j, βu_j  the learned costs
                              a_j   the activation, and z_j its logit;  T  the temperature

A round is one of the iterations. Other products, quotients and squares of vectors are taken
number by number.
"""

import os
from collections.abc import Hashable
from typing import ClassVar, Protocol

from torch import Tensor

from fairseq_caps.routing.options import check_choice

BACKENDS = ("tuned", "reference", "eager", "compiled", "triton")
BACKEND_VARIABLE = "FAIRSEQ_CAPS_BACKEND"


class Passes(Protocol):
    """The two passes of a routing algorithm. `betas` are its learned parameters, each `(l,)`."""

    def forward(self, votes: Tensor, *betas: Tensor) -> tuple[Tensor, Tensor]:
        """Return the capsules, in the votes' type, and the couplings."""

    def backward(
        self, grad: Tensor, couplings: Tensor, votes: Tensor, *betas: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the gradients of `votes`, which it may overwrite, and betas, `(betas, n, l)`."""


class Kernel(Passes, Hashable, Protocol):
    """A routing algorithm in torch."""

    name: ClassVar[str]  # of its files in `native/` and `fused/`

    @property
    def iterations(self) -> int: ...

    def constants(self) -> dict[str, float]:
        """Return its settings, by the names that they have in those files."""


class UnavailableError(Exception):
    """A compiled kernel cannot serve these tensors, or this machine lacks a tool for it."""


def resolve_backend(backend: str) -> str:
    """Return the back end that the environment names, or else `backend`."""
    check_choice("backend", backend, BACKENDS)
    if override := os.environ.get(BACKEND_VARIABLE):
        check_choice(BACKEND_VARIABLE, override, BACKENDS)
    return override or backend

"""Muon (Jordan et al. 2024): momentum whose step for each matrix is made orthogonal."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

# Jordan et al.'s polynomial. Five steps of it bring singular values to between about 0.7 and 1.2.
_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_STEPS = 5
_WIDE = 32  # columns for each row, from which `_product_of_steps` repays its fp32
_ADAM_STEP_SIZE = 0.2  # the usual root mean square of Adam's step, at a rate of 1


def matrix_shape(weight: Tensor, role: str = "matrices") -> tuple[int, int]:
    """Take the first half of the axes as rows, so that the votes' `(h, k, l, D)` are `d` by `d`."""
    rows = math.prod(weight.shape[: 1 if role == "filters" else weight.dim() // 2])
    return rows, weight.numel() // max(1, rows)


def orthogonalize(matrices: Tensor) -> Tensor:
    """Bring the singular values of each of `(n, rows, columns)` near 1, by Newton-Schulz steps.

    From `X = M / |M|`, each step is `X ← aX + (bA + cA²) X`, where `A = X Xᵀ`.
    """
    if matrices.shape[1] > matrices.shape[2]:  # so that A is the smaller square
        return orthogonalize(matrices.mT).mT
    a, b, c = _COEFFICIENTS
    x = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-20)
    if x.is_cpu and x.shape[2] >= _WIDE * x.shape[1] and x.dtype.itemsize >= 4:
        with torch.autocast("cpu", enabled=False):
            return _product_of_steps(x @ x.mT) @ x
    if x.is_cuda and torch.cuda.is_bf16_supported(including_emulation=False):
        x = x.bfloat16()
    for _ in range(_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.to(matrices.dtype)


def _product_of_steps(gram: Tensor) -> Tensor:
    """Multiply the steps' factors `P = a + bA + cA²` together, since `X ← PX` makes `A ← PAP`.

    A wide `X` is then passed over twice in place of ten times. That needs fp32: rounding gives `A`
    negative eigenvalues, which grow twelvefold with each step.
    """
    a, b, c = _COEFFICIENTS
    product = identity = torch.eye(gram.shape[1], dtype=gram.dtype)
    for _ in range(_STEPS):
        factor = a * identity + torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        product, gram = factor @ product, factor @ gram @ factor
    return product


class Muon(torch.optim.Optimizer):
    """Muon for `matrices`, and AdamW for the `others`, at one learning rate.

    A matrix with the gradient `G` moves by `M ← μM + G` and
    `W ← (1 − lr·λ) W − lr · 0.2 · √max(rows, columns) · orthogonalize(G + μM)`.
    That factor makes the step as large as Adam's (Liu et al. 2025). Vectors, such as biases and
    the gains of norms, get no weight decay `λ`. The weights of convolutions come as `filters`,
    and are matrices with a row for each filter.
    """

    def __init__(
        self,
        matrices: Iterable[Tensor],
        others: Iterable[Tensor],
        *,
        filters: Iterable[Tensor] = (),
        lr: float,
        momentum: float = 0.95,
        weight_decay: float = 0.0,
        betas: tuple[float, float] = (0.9, 0.98),
        eps: float = 1e-8,
    ) -> None:
        others = list(others)
        groups = [
            {"params": list(matrices), "role": "matrices"},
            {"params": [weight for weight in others if weight.dim() > 1], "role": "embeddings"},
            {"params": [weight for weight in others if weight.dim() <= 1], "role": "vectors"},
        ]
        if filters := list(filters):  # a stored state loads only into as many groups as it had
            groups.append({"params": filters, "role": "filters"})
        options = {"momentum": momentum, "weight_decay": weight_decay, "betas": betas, "eps": eps}
        # With `fused`, torch loads a stored count of steps onto the weight's device.
        super().__init__(groups, {"lr": lr, "fused": True, **options})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            if weights := [weight for weight in group["params"] if weight.grad is not None]:
                is_muon = group["role"] in ("matrices", "filters")
                step = self._muon_step if is_muon else self._adam_step
                step(weights, [weight.grad for weight in weights], group)
        return loss

    def _muon_step(self, weights: list[Tensor], grads: list[Tensor], group: dict[str, Any]) -> None:
        momenta = self._buffers(weights, "momentum")
        torch._foreach_mul_(momenta, group["momentum"])
        torch._foreach_add_(momenta, grads)
        directions = torch._foreach_add(grads, momenta, alpha=group["momentum"])
        torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
        by_shape = defaultdict(list)
        for index, weight in enumerate(weights):
            by_shape[matrix_shape(weight, group["role"])].append(index)
        for shape, indices in by_shape.items():
            stacked = torch.stack([directions[index].reshape(shape) for index in indices])
            steps = orthogonalize(stacked).contiguous()
            torch._foreach_add_(
                [weights[index] for index in indices],
                [step.view_as(weights[index]) for index, step in zip(indices, steps, strict=True)],
                alpha=-group["lr"] * _ADAM_STEP_SIZE * math.sqrt(max(shape)),
            )

    def _adam_step(self, weights: list[Tensor], grads: list[Tensor], group: dict[str, Any]) -> None:
        for weight in weights:
            if "step" not in self.state[weight]:
                self.state[weight]["step"] = torch.zeros((), device=weight.device)
        adamw(
            weights,
            grads,
            self._buffers(weights, "exp_avg"),
            self._buffers(weights, "exp_avg_sq"),
            [],
            [self.state[weight]["step"] for weight in weights],
            fused=True,
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=0.0 if group["role"] == "vectors" else group["weight_decay"],
            eps=group["eps"],
            maximize=False,
        )

    def _buffers(self, weights: list[Tensor], name: str) -> list[Tensor]:
        for weight in weights:
            if name not in self.state[weight]:
                self.state[weight][name] = torch.zeros_like(weight)
        return [self.state[weight][name] for weight in weights]

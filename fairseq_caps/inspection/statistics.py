"""Statistics of one block's routing, summed batch by batch."""

import math

import torch
from torch import Tensor

from fairseq_caps.inspection.stored import Cka, LossChange, Statistics
from fairseq_caps.routing.merger import Trace

# A capsule gets nothing from a token if its couplings sum to less than this share of an even split.
EMPTY_BELOW = 0.01
_NORMAL_95 = 1.96


class Similarity:
    """Linear CKA (Kornblith et al. 2019) between the parts of a vector, over all tokens."""

    def __init__(self) -> None:
        self._tokens = 0
        self._origin: Tensor | None = None
        self._sum = self._products = torch.zeros(())

    def add(self, parts: Tensor) -> None:
        """`parts` is `(n, count, size)`."""
        if self._origin is None:
            self._origin = parts[0].double()  # so that a constant part is exactly zero
        flat = (parts.double() - self._origin).flatten(1)
        self._tokens += len(flat)
        self._sum = self._sum + flat.sum(0)
        self._products = self._products + flat.T @ flat

    def result(self) -> Cka:
        """The matrix, and its mean off the diagonal. A part that never varies has None."""
        if self._origin is None:  # of the capsules of a merger that has none
            return {"mean": None, "matrix": []}
        count, size = self._origin.shape
        scatter = self._products - torch.outer(self._sum, self._sum) / self._tokens
        shared = scatter.view(count, size, count, size).square().sum((1, 3))
        own = shared.diagonal().sqrt()
        cka = (shared / torch.outer(own, own)).cpu()
        pairs = cka[~torch.eye(count, dtype=torch.bool)]
        return {
            "mean": _known(pairs.nanmean().item()),
            "matrix": [[_known(value) for value in row] for row in cka.tolist()],
        }


class Tally:
    def __init__(self) -> None:
        self._tokens = 0
        self._sums: dict[str, Tensor] = {}
        self._similar = {name: Similarity() for name in ("heads", "capsules", "capsules_uniform")}

    def add(self, routed: Trace, unrouted: Trace) -> None:
        """The same tokens, as the block routes them and under uniform couplings."""
        couplings = routed.couplings.double()  # (iterations, n, h, l)
        heads, outputs = couplings.shape[2:]
        empty = couplings.sum(2) < EMPTY_BELOW * heads / outputs
        by_token = {
            "couplings": couplings,
            "entropy": routed.entropy().double(),
            "largest_coupling": couplings.amax(3).mean(2),
            "empty_capsules": empty.double().mean(2),
        }
        self._tokens += couplings.shape[1]
        for name, values in by_token.items():
            self._sums[name] = self._sums.get(name, 0) + values.sum(1)
        parts = (routed.heads, routed.capsules, unrouted.capsules)
        for similarity, part in zip(self._similar.values(), parts, strict=True):
            if part is not None:
                similarity.add(part)

    def result(self) -> Statistics:
        means = {name: (total / self._tokens).tolist() for name, total in self._sums.items()}
        return {
            "tokens": self._tokens,
            "mean_coupling": means.pop("couplings")[-1],
            "by_iteration": means,
            "cka": {name: one.result() for name, one in self._similar.items()},
        }


def loss_change(before: Tensor, after: Tensor, lengths: Tensor) -> LossChange:
    """From each sentence's summed loss: the change a token, and its 95% interval."""
    change = ((after - before).sum() / lengths.sum()).item()
    if len(lengths) < 2:
        return {"change": change, "ci": None}
    # The standard error of a ratio of sums, to first order.
    residuals = after - before - change * lengths
    margin = _NORMAL_95 * (residuals.std() * math.sqrt(len(lengths)) / lengths.sum()).item()
    return {"change": change, "ci": [change - margin, change + margin]}


def _known(value: float) -> float | None:
    return value if math.isfinite(value) else None

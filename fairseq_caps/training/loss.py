"""The output layer and its label-smoothed loss in one pass, which never holds all the logits."""

from typing import Any

import torch
from torch import Tensor

from fairseq_caps.routing.numerics import widen

# Tokens at a time. A CPU wants their logits in its cache, and a GPU wants few launches.
_CPU_CHUNK, _GPU_CHUNK = 512, 2048


def smoothed_output_loss(
    features: Tensor, weight: Tensor, targets: Tensor, smoothing: float
) -> tuple[Tensor, Tensor]:
    """Return the summed loss and negative log-likelihood of the logits `features @ weight.T`.

    `features` are `(n, d)`, `weight` is `(V, d)` and `targets` are `(n,)`. As in fairseq, each word
    gets a share `e = smoothing / (V − 1)`, and the target a further `c = 1 − smoothing − e`:

        nll  = logsumexp(z) − z_target                  for the logits z = W x
        loss = c · nll + e · (V · logsumexp(z) − Σ_v W_v · x)
        dloss/dz = softmax(z) − c · onehot(target) − e

    Only the loss has a gradient. The products are in autocast's type, and the sums in fp32.
    """
    device = features.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
    with torch.autocast(device, enabled=False):
        return _SmoothedOutputLoss.apply(features, weight, targets, smoothing, dtype)


class _SmoothedOutputLoss(torch.autograd.Function):
    """The loss is one number, so the forward pass can already take both gradients."""

    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        weight: Tensor,
        targets: Tensor,
        smoothing: float,
        dtype: torch.dtype,
    ) -> tuple[Tensor, Tensor]:
        words = len(weight)
        share = smoothing / (words - 1)
        confidence = 1 - smoothing - share
        wide, inputs, matrix = widen(features), features.to(dtype), weight.to(dtype)
        weight_sum, feature_sum = weight.sum(0, dtype=wide.dtype), wide.sum(0)
        grad_features = torch.empty_like(wide)
        grad_weight = None
        if ctx.needs_input_grad[1]:
            grad_weight = (-share * feature_sum).repeat(words, 1)
        target_logits, log_sums = wide.new_empty(2, len(features), 1)
        size = _GPU_CHUNK if features.is_cuda else _CPU_CHUNK
        buffer = inputs.new_empty(min(size, len(features)), words)
        for start in range(0, len(features), size):
            rows = slice(start, start + size)
            chunk, columns = inputs[rows], targets[rows, None]
            logits = torch.mm(chunk, matrix.T, out=buffer[: len(chunk)])
            target_logits[rows] = logits.gather(1, columns)
            # From the likeliest word, whose probability cannot underflow as the target's can.
            log_sums[rows] = logits.amax(1, keepdim=True)
            slopes = torch.softmax(logits, 1, out=logits)
            log_sums[rows] -= widen(slopes.amax(1, keepdim=True)).log()
            slopes.scatter_(1, columns, (widen(slopes.gather(1, columns)) - confidence).to(dtype))
            grad_features[rows] = slopes @ matrix
            if grad_weight is not None and grad_weight.dtype == dtype:
                grad_weight.addmm_(slopes.T, chunk)
            elif grad_weight is not None:
                grad_weight += slopes.T @ chunk
        ctx.save_for_backward(grad_features.sub_(weight_sum, alpha=share), grad_weight)
        nll = (log_sums - target_logits).sum()
        ctx.mark_non_differentiable(nll)
        return confidence * nll + share * (words * log_sums.sum() - weight_sum @ feature_sum), nll

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        scaled = (None if saved is None else grad * saved for saved in ctx.saved_tensors)
        return *scaled, None, None, None

# mypy: allow-untyped-defs
"""Loading and storing a tile of tokens, and the sums over it.

Every value has the votes' four axes, `(h, n, l, D)`, of which some may have length 1. `SIZES` is
`(h, l, D)`, and `TILE` the padded shape. What is loaded is in fp32, and zero in the padding.

Triton spreads values over threads as they were loaded. The loads here are written so that a thread
gets 4 dimensions of one capsule from every head, and sums over heads need no exchange.
"""

import triton
import triton.language as tl


@triton.jit
def _places(H: tl.constexpr, D: tl.constexpr, tokens, SIZES: tl.constexpr, TILE: tl.constexpr):
    """Return the flat offsets and mask of `(H, n, l, D)`; `H` and `D` are the tile's, or 1."""
    flat = tl.arange(0, H * TILE[1] * TILE[2] * D)
    head = flat // (TILE[1] * TILE[2] * D)
    token = flat // (TILE[2] * D) % TILE[1] + tl.program_id(0) * TILE[1]
    output, place = flat // D % TILE[2], tl.max_contiguous(flat % D, 4 if D > 4 else D)
    row = (head * tokens + token) * SIZES[1] + output
    mask = (head < SIZES[0]) & (token < tokens) & (output < SIZES[1]) & (place < SIZES[2])
    return row * (SIZES[2] if D > 1 else 1) + place, mask


@triton.jit
def load(tensor, H: tl.constexpr, tokens, SIZES: tl.constexpr, TILE: tl.constexpr):
    """Load the votes, or with `H = 1` the capsules."""
    offsets, mask = _places(H, TILE[3], tokens, SIZES, TILE)
    values = tl.load(tensor + offsets, mask=mask, other=0).to(tl.float32)
    return tl.reshape(values, H, TILE[1], TILE[2], TILE[3])  # (H·n·l·D,) -> (H, n, l, D)


@triton.jit
def store(tensor, values, tokens, SIZES: tl.constexpr, TILE: tl.constexpr):
    offsets, mask = _places(values.shape[0], values.shape[3], tokens, SIZES, TILE)
    flat = tl.reshape(values, values.numel).to(tensor.dtype.element_ty)
    tl.store(tensor + offsets, flat, mask=mask)


@triton.jit
def load_beta(beta, SIZES: tl.constexpr, TILE: tl.constexpr):
    output = tl.arange(0, TILE[2])[None, None, :, None]  # (l,) -> (1, 1, l, 1)
    return tl.load(beta + output, mask=output < SIZES[1], other=0).to(tl.float32)


@triton.jit
def round_start(all_couplings, index, tokens, SIZES: tl.constexpr):
    """Point to the couplings of round `index + 1`. Those of the first round are not stored."""
    return all_couplings + tl.cast(index - 1, tl.int64) * tokens * (SIZES[0] * SIZES[1])


@triton.jit
def load_couplings(all_couplings, index, tokens, SIZES: tl.constexpr, TILE: tl.constexpr):
    offsets, mask = _places(TILE[0], 1, tokens, SIZES, TILE)
    start = round_start(all_couplings, index, tokens, SIZES)
    stored = tl.load(start + offsets, mask=mask & (index > 0), other=0)
    # Reshaped straight to four axes, they would impose their spread on the votes.
    stored = tl.reshape(stored, TILE[0], TILE[1], TILE[2])[:, :, :, None]  # (h, n, l, 1)
    return tl.where(index > 0, stored, uniform_couplings(SIZES, TILE))


@triton.jit
def unpadded(SIZES: tl.constexpr, TILE: tl.constexpr):
    """Return masks of the heads, output capsules and dimensions that are not padding."""
    heads = tl.arange(0, TILE[0])[:, None, None, None] < SIZES[0]
    outputs = tl.arange(0, TILE[2])[None, None, :, None] < SIZES[1]
    return heads, outputs, tl.arange(0, TILE[3])[None, None, None, :] < SIZES[2]


@triton.jit
def uniform_couplings(SIZES: tl.constexpr, TILE: tl.constexpr):
    heads, outputs, _ = unpadded(SIZES, TILE)
    shares = tl.full((TILE[0], TILE[1], TILE[2], 1), 1 / SIZES[1], tl.float32)
    return tl.where(heads & outputs, shares, 0.0)


@triton.jit
def sum_heads(values):
    return tl.sum(values, 0, keep_dims=True)


@triton.jit
def sum_dims(values):
    return tl.sum(values, 3, keep_dims=True)


@triton.jit
def softmax(logits, SIZES: tl.constexpr, TILE: tl.constexpr):
    """Take the softmax over the output capsules."""
    heads, outputs, _ = unpadded(SIZES, TILE)
    logits = tl.where(outputs, logits, -float("inf"))
    powers = tl.exp(logits - tl.max(logits, 2, keep_dims=True))
    return tl.where(heads, powers / tl.sum(powers, 2, keep_dims=True), 0.0)


@triton.jit
def softmax_backward(couplings, grad):
    return couplings * (grad - tl.sum(couplings * grad, 2, keep_dims=True))

"""Whether this processor multiplies faster in bf16 than in fp32."""

import torch


def cpu_has_bf16() -> bool:
    """Without AVX-512's bf16 instructions or AMX, torch emulates bf16, and is slower for it."""
    return torch.cpu._is_avx512_bf16_supported()

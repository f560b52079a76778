"""Whether this processor multiplies faster in bf16 than in fp32."""

import torch


def cpu_has_bf16() -> bool:
    """Tell whether it has AVX-512's bf16 instructions or AMX. If not, torch emulates it slowly."""
    return torch.cpu._is_avx512_bf16_supported()

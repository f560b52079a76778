"""In which precision matrices are multiplied."""

import torch


def cpu_has_bf16() -> bool:
    """Tell whether it has AVX-512's bf16 instructions or AMX. If not, torch emulates it slowly."""
    return torch.cpu._is_avx512_bf16_supported()


def product_dtype(weight: torch.Tensor) -> torch.dtype:
    """Return bf16 if autocast on a CPU would multiply by this weight in it, else its own type."""
    is_cast = weight.is_cpu and weight.dtype == torch.float32 and torch.is_autocast_enabled("cpu")
    if is_cast and torch.get_autocast_dtype("cpu") == torch.bfloat16:
        return torch.bfloat16
    return weight.dtype

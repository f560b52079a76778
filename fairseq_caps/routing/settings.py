"""What defines a capsule block: its settings, their defaults and their allowed values."""

import math
import os
from dataclasses import dataclass

ROUTINGS = ("em", "dynamic", "uniform")
BACKENDS = ("tuned", "reference", "eager", "compiled")
BACKEND_VARIABLE = "FAIRSEQ_CAPS_BACKEND"


class SettingError(ValueError):
    """A wrong value. It keeps its parts, so that a caller can name its own flag instead."""

    def __init__(self, name: str, value: object, allowed: str) -> None:
        super().__init__(name, value, allowed)
        self.name, self.value, self.allowed = name, value, allowed

    def __str__(self) -> str:
        return f"{self.name}={self.value}: {self.allowed}"


@dataclass(frozen=True)
class BlockSettings:
    """Settings with defaults filled in. Blocks with equal settings compute the same function."""

    embed_dim: int
    num_heads: int
    routing: str
    num_output: int
    iterations: int
    ffn_dim: int
    keep_out_proj: bool
    em_temperature: float | None  # None unless the routing is EM


def resolve_settings(
    embed_dim: int,
    num_heads: int,
    *,
    routing: str,
    num_output: int | None,
    iterations: int,
    ffn_dim: int | None,
    keep_out_proj: bool,
    em_temperature: float | None,
) -> BlockSettings:
    """Check the settings, fill in defaults, and blank what the routing does not use."""
    _check_count("embed_dim", embed_dim)
    _check_divisor("num_heads", num_heads, embed_dim)
    _check_choice("routing", routing, ROUTINGS)
    num_output = num_heads if num_output is None else num_output
    _check_divisor("num_output", num_output, embed_dim)
    _check_count("iterations", iterations)
    ffn_dim = embed_dim if ffn_dim is None else ffn_dim
    _check_count("ffn_dim", ffn_dim)
    temperature = embed_dim // num_output if em_temperature is None else em_temperature
    if not isinstance(temperature, int | float) or not 0 < temperature < math.inf:
        raise SettingError("em_temperature", temperature, "must be a finite number above 0")
    return BlockSettings(
        embed_dim=embed_dim,
        num_heads=num_heads,
        routing=routing,
        num_output=num_output,
        iterations=1 if routing == "uniform" else iterations,
        ffn_dim=ffn_dim,
        keep_out_proj=bool(keep_out_proj),
        em_temperature=float(temperature) if routing == "em" else None,
    )


def resolve_backend(backend: str) -> str:
    """The back end to use: the environment's if it names one, else `backend`."""
    _check_choice("backend", backend, BACKENDS)
    if override := os.environ.get(BACKEND_VARIABLE):
        _check_choice(BACKEND_VARIABLE, override, BACKENDS)
    return override or backend


def _check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise SettingError(name, value, f"must be one of {', '.join(choices)}")


def _check_count(name: str, value: object) -> None:
    if not isinstance(value, int) or value < 1:
        raise SettingError(name, value, "must be a whole number, 1 or more")


def _check_divisor(name: str, value: object, width: int) -> None:
    if not isinstance(value, int) or value < 1 or width % value:
        divisors = ", ".join(str(count) for count in range(1, width + 1) if width % count == 0)
        raise SettingError(name, value, f"must divide the model width, {width} ({divisors})")

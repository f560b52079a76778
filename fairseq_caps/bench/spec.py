"""What a benchmark is asked to do, and what it gives back. Imports no torch."""

from collections.abc import Sequence
from dataclasses import dataclass

PARTS = ("routing", "train", "update", "decode", "capsnet")
BACKENDS = ("reference", "tuned", "eager", "compiled", "triton")
FAIRSEQ_PARTS = frozenset({"train", "update", "decode"})
# Width and heads of each architecture, for the part that runs without fairseq.
SIZES = {"base": (512, 8), "big": (1024, 16), "tiny": (128, 4)}
LAYERS = {"base": 6, "big": 6, "tiny": 4}


@dataclass(frozen=True)
class Benchmark:
    part: Sequence[str] = PARTS
    routing: Sequence[str] = ("dynamic", "em")
    backend: Sequence[str] = ("reference", "tuned")
    size: str = "base"
    device: str = "auto"
    fp16: bool = False
    tokens: int = 4096
    sentences: int = 64
    vocab_size: int = 32768
    rounds: int = 8
    images: int = 128
    positions: str = "EDtop,Dectop"

    def systems(self) -> dict[str, tuple[str, str]]:
        """Return the merger and back end of each system but stock, by the system's name."""
        from fairseq_caps.routing import CapsuleBlock, registry

        systems: dict[str, tuple[str, str]] = {}
        for name in self.routing:
            if issubclass(registry.merger_named(name), CapsuleBlock):
                systems |= {f"{name} {backend}": (name, backend) for backend in self.backend}
            else:  # it runs the same code on every back end
                systems[name] = (name, "eager")
        return systems


@dataclass
class Measurement:
    task: str
    system: str
    seconds: list[float]  # one for each round
    mean_seconds: float
    speed: float  # stock's total time over this system's
    speed_error: float  # its standard error, from the rounds, paired
    warmup_seconds: float  # the first batch, with any compiling; on a GPU, each shape once too
    kept_bytes: int | None = None  # held for the backward pass, parameters aside
    block_share: float | None = None  # of the time, spent in the blocks or stock's projections
    peak_bytes: int | None = None  # the most that a batch added to what was held

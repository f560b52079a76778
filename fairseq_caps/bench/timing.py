"""Time several systems on the same batches, in turn, so that the machine's drift hits all alike."""

import itertools
import math
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import torch

from fairseq_caps.bench.spec import Measurement

Batch = TypeVar("Batch")


def interleave(
    task: str,
    systems: Mapping[str, Callable[[Batch], object]],
    batches: Sequence[Batch],
    *,
    device: str,
) -> list[Measurement]:
    """Run every system on every batch. The first batch warms up; `stock` is the yardstick."""

    def clock() -> float:
        if device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    names = list(systems)
    seconds: dict[str, list[float]] = {name: [] for name in names}
    peaks: dict[str, int] = {}
    warmups = dict.fromkeys(names, 0.0)
    if device == "cuda":  # its libraries choose and load kernels anew for each shape
        for name, batch in itertools.product(names, batches):
            start = clock()
            systems[name](batch)
            warmups[name] += clock() - start
    for index, batch in enumerate(batches):
        stage = f"round {index} of {len(batches) - 1}" if index else "warming up"
        print(f"{task}: {stage}", file=sys.stderr)  # display.progress would need rich
        # The order turns and flips, so that no system always leads or follows the same other.
        turn = index // 2 % len(names)
        order = names[turn:] + names[:turn]
        for name in reversed(order) if index % 2 else order:
            if device == "cuda":
                torch.cuda.reset_peak_memory_stats()
                held = torch.cuda.memory_allocated()
            start = clock()
            systems[name](batch)
            seconds[name].append(clock() - start)
            if device == "cuda" and index:  # the first batch also makes the optimiser's state
                peaks[name] = max(peaks.get(name, 0), torch.cuda.max_memory_allocated() - held)

    return [
        Measurement(
            task,
            name,
            timed,
            statistics.fmean(timed),
            *speed_ratio(seconds["stock"][1:], timed),
            warmup_seconds=warmups[name] + warmup,
            peak_bytes=peaks.get(name),
        )
        for name, (warmup, *timed) in seconds.items()
    ]


def peak_cpu_bytes(work: Callable[[], object]) -> int:
    """Measure the most that torch's tensors add, during `work`, to what was held before it."""
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        work()
    events: Any = profile.kineto_results
    changes = sorted((e.start_ns(), e.nbytes()) for e in events.events() if e.name() == "[memory]")
    return max(itertools.accumulate(size for _, size in changes))


class Stopwatch:
    """Adds up the time spent inside some modules, with a lap for each batch."""

    def __init__(self, *modules: torch.nn.Module) -> None:
        self.laps: list[float] = []
        for module in modules:
            module.register_forward_pre_hook(lambda *_: self._add(-time.perf_counter()))
            module.register_forward_hook(lambda *_: self._add(time.perf_counter()))

    def new_lap(self) -> None:
        self.laps.append(0.0)

    def _add(self, seconds: float) -> None:
        self.laps[-1] += seconds


def speed_ratio(stock: Sequence[float], system: Sequence[float]) -> tuple[float, float]:
    """Return the ratio of total times, and its standard error for paired rounds."""
    ratio = sum(stock) / sum(system)
    residuals = [a - ratio * b for a, b in zip(stock, system, strict=True)]
    return ratio, statistics.stdev(residuals) / math.sqrt(len(system)) / statistics.fmean(system)

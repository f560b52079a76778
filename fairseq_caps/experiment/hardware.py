"""Sharing out GPUs and cores, and keeping the tokens an update the same on any number of them."""

import math
import os
from dataclasses import dataclass

from fairseq_caps.corpora.workers import all_cores
from fairseq_caps.errors import UsageError


@dataclass(frozen=True)
class Slot:
    """What one training runs on."""

    gpus: tuple[str, ...]  # on this machine, as CUDA_VISIBLE_DEVICES names them
    threads: int
    ranks: int  # over all machines

    def environment(self) -> dict[str, str]:
        visible = {"CUDA_VISIBLE_DEVICES": ",".join(self.gpus)} if self.gpus else {}
        return {**visible, "OMP_NUM_THREADS": str(self.threads)}


@dataclass(frozen=True)
class Batch:
    max_tokens: int
    update_freq: int
    tokens_per_update: int  # as asked for; rounding may leave the product a little off
    fp16: bool


def fit_batch(tokens_per_update: int, max_tokens: int, ranks: int, *, fp16: bool) -> Batch:
    """The fewest steps of at most `max_tokens` a rank that add up to `tokens_per_update`."""
    update_freq = math.ceil(tokens_per_update / (max_tokens * ranks))
    fitted = max(1, round(tokens_per_update / (update_freq * ranks)))
    return Batch(fitted, update_freq, tokens_per_update, fp16)


def visible_gpus() -> list[str]:
    import torch

    count = torch.cuda.device_count()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [name.strip() for name in listed.split(",")] if listed else map(str, range(count))
    return list(names)[:count]


def choose_gpus(wanted: int | None, *, pretend: bool) -> list[str]:
    """The first `wanted` visible GPUs. With `pretend`, they need not exist."""
    visible = [] if wanted == 0 else visible_gpus()
    if wanted is None or wanted <= len(visible):
        return visible[:wanted]
    if pretend:
        return [str(number) for number in range(wanted)]
    raise UsageError(
        f"--gpus {wanted}: torch sees {len(visible)} here. Use --gpus 0 for the CPU, "
        "or start under torchrun for several machines"
    )


def cores() -> int:
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return int(limit) if limit.isdecimal() and int(limit) > 0 else all_cores()


def share_out(gpus: list[str], jobs: int) -> list[Slot]:
    """Equal shares. With more jobs than GPUs, jobs share a GPU."""
    each = max(1, len(gpus) // jobs)
    threads = max(1, cores() // (jobs * each))
    return [
        Slot(tuple(gpus[(job * each + i) % len(gpus)] for i in range(each) if gpus), threads, each)
        for job in range(jobs)
    ]


def describe(slot: Slot) -> str:
    if slot.gpus:
        return f"{slot.ranks} GPU{'s' * (slot.ranks > 1)}"
    threads = f"{slot.threads} CPU thread{'s' * (slot.threads > 1)}"
    return threads if slot.ranks == 1 else f"{slot.ranks} ranks of {threads}"

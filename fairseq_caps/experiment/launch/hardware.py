"""Sharing out GPUs and cores."""

import os
from dataclasses import dataclass

from fairseq_caps.corpora.workers import all_cores
from fairseq_caps.errors import UsageError

_MOST_GPUS = 1024  # on which WMT14's batch leaves each GPU one sentence


@dataclass(frozen=True)
class Slot:
    """What one training runs on."""

    gpus: tuple[str, ...]  # on this machine, as CUDA_VISIBLE_DEVICES names them
    threads: int
    ranks: int  # over all machines
    shares_gpu: bool = False  # with other trainings of the run

    def environment(self) -> dict[str, str]:
        # With none they are hidden, since fairseq's data loader takes one despite --cpu.
        return {"CUDA_VISIBLE_DEVICES": ",".join(self.gpus), "OMP_NUM_THREADS": str(self.threads)}

    def alone(self) -> "Slot":
        """Its first device, for what is not spread over ranks."""
        return Slot(self.gpus[:1], self.threads, 1)

    def __str__(self) -> str:
        if self.shares_gpu:
            return "a share of a GPU"
        if self.gpus:
            return f"{self.ranks} GPU{'s' * (self.ranks > 1)}"
        threads = f"{self.threads} CPU thread{'s' * (self.threads > 1)}"
        return threads if self.ranks == 1 else f"{self.ranks} ranks of {threads}"

    def with_gpu_name(self) -> str:
        import torch

        if not self.gpus:
            return str(self)
        return f"{self} ({torch.cuda.get_device_name(visible_gpus().index(self.gpus[0]))})"


def visible_gpus() -> list[str]:
    import torch

    count = torch.cuda.device_count()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [name.strip() for name in listed.split(",")] if listed else map(str, range(count))
    return list(names)[:count]


def memory_of(gpu: str) -> int:
    import torch

    return int(torch.cuda.get_device_properties(visible_gpus().index(gpu)).total_memory)


def choose_gpus(wanted: int | None, *, pretend: bool) -> list[str]:
    """The first `wanted` visible GPUs. With `pretend`, they need not exist."""
    if wanted and wanted > _MOST_GPUS:
        raise UsageError(f"--gpus {wanted}: a run can use at most {_MOST_GPUS}")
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
    shares = [
        tuple(gpus[(job * each + i) % len(gpus)] for i in range(each) if gpus)
        for job in range(jobs)
    ]
    return [Slot(share, threads, each, bool(share) and shares.count(share) > 1) for share in shares]

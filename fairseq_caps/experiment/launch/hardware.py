"""Sharing out GPUs and cores."""

import os
import subprocess
from dataclasses import dataclass

from fairseq_caps.corpora.workers import all_cores
from fairseq_caps.errors import UsageError

_HOST_BYTES_PER_JOB = 3 << 30
_MAX_GPUS = 1024  # on which WMT14's batch leaves each GPU one sentence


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

    def first_device(self) -> "Slot":
        """Narrow the slot to one device, for work that is not spread over ranks."""
        return Slot(self.gpus[:1], self.threads, 1)

    def __str__(self) -> str:
        if self.shares_gpu:
            return "a share of a GPU"
        if self.gpus:
            return "1 GPU" if self.ranks == 1 else f"{self.ranks} GPUs"
        threads = "1 CPU thread" if self.threads == 1 else f"{self.threads} CPU threads"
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
    """Take the first `wanted` visible GPUs. With `pretend`, they need not exist."""
    if wanted and wanted > _MAX_GPUS:
        raise UsageError(f"--gpus {wanted}: a run can use at most {_MAX_GPUS}")
    visible = [] if wanted == 0 else visible_gpus()
    if wanted is None or wanted <= len(visible):
        return visible[:wanted]
    if pretend:
        return [str(number) for number in range(wanted)]
    raise UsageError(
        f"--gpus {wanted}: torch sees {len(visible)} here. Use --gpus 0 for the CPU, "
        "or start under torchrun for several machines"
    )


def check_cuda(slot: Slot) -> None:
    """Refuse GPUs that torch counts but cannot use."""
    import torch

    if slot.gpus and not torch.cuda.is_available():
        raise UsageError(
            "torch sees GPUs but cannot start CUDA, as when the driver is too old for it; "
            "repair that, or use --gpus 0"
        )


def cores() -> int:
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return int(limit) if limit.isdecimal() and int(limit) > 0 else all_cores()


def jobs_that_fit(gpus: list[str], gpu_bytes_per_job: int) -> int:
    """Count the jobs that the GPUs' memory, the machine's memory and the cores have room for."""
    on_each_gpu = max(1, min(map(shareable_bytes, gpus)) // gpu_bytes_per_job)
    return max(1, min(on_each_gpu * len(gpus), cores(), _host_bytes() // _HOST_BYTES_PER_JOB))


def shareable_bytes(gpu: str) -> int:
    """Ask for a GPU's free memory; 0 if it takes only one process, or if that cannot be told."""
    import torch

    visible = visible_gpus() if torch.cuda.is_available() else []
    if gpu not in visible:  # as in a dry run
        return 0
    identity = f"--id=GPU-{torch.cuda.get_device_properties(visible.index(gpu)).uuid}"
    query = ["--query-gpu=memory.free,compute_mode", "--format=csv,noheader,nounits"]
    try:
        answer = subprocess.check_output(["nvidia-smi", identity, *query], text=True, timeout=60)
        mebibytes, mode = answer.split(",")
        return int(mebibytes) << 20 if mode.strip() == "Default" else 0
    except (OSError, ValueError, subprocess.SubprocessError):
        return 0


def _host_bytes() -> int:
    """Give the memory that Slurm has granted, or else the machine's."""
    granted = int(os.environ.get("SLURM_MEM_PER_NODE", 0))
    granted = granted or int(os.environ.get("SLURM_MEM_PER_CPU", 0)) * cores()
    return granted << 20 or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def share_out(gpus: list[str], jobs: int) -> list[Slot]:
    """Give each job an equal share of the GPUs and cores. Surplus jobs share a GPU."""
    ranks = max(1, len(gpus) // jobs)
    threads = max(1, cores() // (jobs * ranks))
    shares = [
        tuple(gpus[(job * ranks + i) % len(gpus)] for i in range(ranks) if gpus)
        for job in range(jobs)
    ]
    return [
        Slot(share, threads, ranks, bool(share) and shares.count(share) > 1) for share in shares
    ]

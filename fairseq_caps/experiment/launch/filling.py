"""How many trainings of a small model share the GPUs, when `--jobs` is not given."""

import os
import subprocess
from argparse import Namespace
from pathlib import Path
from typing import Any

from fairseq_caps.experiment.launch import hardware
from fairseq_caps.experiment.spec import flags
from fairseq_caps.experiment.spec.flags import Flags

# Up to this width a GPU mostly waits for Python, so further trainings cost the first one little.
_SMALL_WIDTH = 256
_UNKNOWN_VOCABULARY = 64_000
_GPU_BYTES_A_PROCESS = 1 << 30  # CUDA's context and libraries
_HOST_BYTES_A_PROCESS = 3 << 30
_STACKS = ("encoder", "decoder")


def jobs_on_gpus(systems: list[Flags], vocabulary: int, gpus: list[str]) -> int | None:
    """As many as the cores and both kinds of memory allow; None unless every system is small."""
    needs = [bytes_of_training(given, vocabulary) for given in systems]
    if None in needs:
        return None
    each = max(1, min(map(shareable_bytes, gpus)) // max(filter(None, needs)))
    most = max(1, min(hardware.cores(), _host_bytes() // _HOST_BYTES_A_PROCESS))
    return min(each * len(gpus), most)


def vocabulary_size(data: dict[str, Any], base: Path) -> int:
    """That of a recipe's `[data]`, as far as it can be told before the corpus is prepared."""
    if type(size := data.get("vocab_size")) is int:
        return size
    folder = base / Path(str(data.get("prepared"))).expanduser() / "data-bin"
    sizes = [path.read_bytes().count(b"\n") for path in folder.glob("dict.*.txt")]
    return max(sizes, default=_UNKNOWN_VOCABULARY)


def bytes_of_training(given: Flags, vocabulary: int) -> int | None:
    """A generous bound on a small Transformer's GPU memory, in fp32. None for any other model."""
    import fairseq_caps.models  # noqa: F401 (it registers our architectures)

    # isort: split
    from fairseq.models import ARCH_CONFIG_REGISTRY

    arch = flags.value(given, "--arch", "")
    if arch not in ARCH_CONFIG_REGISTRY or not arch.startswith(("transformer", "caps_transformer")):
        return None
    names = [f"{s}_{size}" for s in _STACKS for size in ("layers", "embed_dim", "ffn_embed_dim")]
    counts = {name: flags.count(given, f"--{name.replace('_', '-')}") for name in names}
    sizes = Namespace(**{name: count for name, count in counts.items() if count})
    sizes.encoder_attention_heads = sizes.decoder_attention_heads = 1  # which divides any width
    ARCH_CONFIG_REGISTRY[arch](sizes)
    layers = sizes.encoder_layers + sizes.decoder_layers
    width = max(sizes.encoder_embed_dim, sizes.decoder_embed_dim)
    inner = max(sizes.encoder_ffn_embed_dim, sizes.decoder_ffn_embed_dim)
    if width > _SMALL_WIDTH:
        return None
    weights = 3 * vocabulary * width + layers * (12 * width + 2 * inner) * width
    # A token's activations, and the copies of its logits that fairseq's own loss holds.
    a_token = layers * (40 * width + 4 * inner) + 6 * vocabulary
    numbers = 5 * weights + flags.count(given, "--max-tokens") * a_token
    return _GPU_BYTES_A_PROCESS + 2 * 4 * numbers  # twice over, for the allocator's cache


def shareable_bytes(gpu: str) -> int:
    """The GPU's free memory; 0 if it takes only one process, or if that cannot be told."""
    import torch

    visible = hardware.visible_gpus() if torch.cuda.is_available() else []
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
    granted = int(os.environ.get("SLURM_MEM_PER_NODE", 0))
    granted = granted or int(os.environ.get("SLURM_MEM_PER_CPU", 0)) * hardware.cores()
    return granted << 20 or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

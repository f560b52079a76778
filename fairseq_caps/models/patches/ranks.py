"""Several ranks: starting them under Slurm, and ending them when one runs out of memory."""

import logging
import os
from typing import Any

import torch
from fairseq.distributed import utils as distributed_utils
from fairseq.trainer import Trainer

from fairseq_caps.errors import UsageError
from fairseq_caps.models.patches.patching import around

logger = logging.getLogger(__name__)


@around(Trainer, "train_step")
def end_when_memory_runs_out(
    original: Any, trainer: Any, samples: Any, raise_oom: bool = False
) -> Any:
    """End the training with one line when one of several ranks runs out of memory.

    fairseq drops the batch, which is sound on one rank alone. One of several would miss a reduction
    that the others wait for, under `legacy_ddp` too, and they would hang or abort.
    """
    if raise_oom or trainer.data_parallel_world_size == 1:
        return original(trainer, samples, raise_oom)
    try:
        return original(trainer, samples, True)
    except RuntimeError as error:
        if "out of memory" not in str(error):  # fairseq's own test
            raise
    rank, update = trainer.data_parallel_rank, trainer.get_num_updates() + 1
    cause = f"rank {rank} ran out of memory in update {update}"
    logger.error(cause)  # now, since another rank may be the first to end
    max_tokens = trainer.cfg.dataset.max_tokens
    half = f"--max-tokens {max_tokens // 2}" if max_tokens else "half the --batch-size"
    raise UsageError(
        f"{cause}; resume with {half}, and twice the --update-freq unless fairseq-caps run sets it"
    )


@around(distributed_utils, "_infer_slurm_init")
def count_only_started_tasks(original: Any, cfg: Any, *args: Any, **kwargs: Any) -> Any:
    """Let a lone process under Slurm start a rank for each GPU, as it does elsewhere.

    fairseq assumes that every task which the job asked for is running, but only `srun` starts them.
    """
    if "SLURM_JOB_NODELIST" not in os.environ:
        return original(cfg, *args, **kwargs)
    ranks, gpus = cfg.distributed_world_size, torch.cuda.device_count()
    tasks = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
    nodes = int(os.environ.get("SLURM_STEP_NUM_NODES", 1))
    if tasks == 1:
        if ranks > gpus:
            raise UsageError(
                f"--distributed-world-size {ranks}: torch sees {gpus} GPUs here; for several "
                "machines, start fairseq-train with srun"
            )
        distributed_utils._infer_single_node_init(cfg)
        return True
    if nodes > 1 and cfg.distributed_port <= 0:
        raise UsageError("on several machines, fairseq-train needs --distributed-port")
    if tasks not in (nodes, ranks) and not cfg.pipeline_model_parallel:
        raise UsageError(
            f"srun started {tasks} tasks for --distributed-world-size {ranks}; start one for each "
            "machine, or one for each GPU"
        )
    return original(cfg, *args, **kwargs)

"""How fairseq-train starts on a machine with four GPUs, from the variables that Slurm sets."""

import os

import pytest
from fairseq.dataclass.configs import DistributedTrainingConfig
from fairseq.distributed import utils
from omegaconf import OmegaConf

from fairseq_caps.errors import UsageError


@pytest.fixture
def start(monkeypatch):
    monkeypatch.setattr("subprocess.check_output", lambda _: b"node1\n")  # scontrol
    monkeypatch.setattr("torch.cuda.device_count", lambda: 4)
    monkeypatch.setattr("torch.cuda.set_device", lambda _: None)

    def start(ranks, port=12345, **slurm):
        slurm = {"JOB_NODELIST": "node1", "NNODES": 1, "NODEID": 0, "PROCID": 0, **slurm}
        variables = {f"SLURM_{name}": str(value) for name, value in slurm.items()}
        monkeypatch.setattr(os, "environ", variables)
        given = DistributedTrainingConfig(distributed_world_size=ranks, distributed_port=port)
        cfg = OmegaConf.create({**vars(given), "tpu": False, "ddp_backend": None})
        utils.infer_init_method(cfg)
        return cfg

    return start


@pytest.mark.parametrize("port", [-1, 12345])
@pytest.mark.parametrize(
    "slurm",
    [
        {},
        {"NTASKS": 1},
        {"NTASKS": 4},
        {"NTASKS": 16},
        {"NTASKS": 8, "NNODES": 2},
        {"NTASKS": 1, "NTASKS_PER_NODE": 4, "STEP_NUM_TASKS": 1},  # srun --ntasks 1
    ],
)
def test_a_lone_process_spawns_the_ranks_that_it_was_asked_for(start, slurm, port):
    cfg = start(2, port, **slurm)
    assert (cfg.distributed_world_size, cfg.distributed_rank) == (2, 0)
    assert not cfg.distributed_no_spawn
    assert cfg.distributed_init_method.startswith("tcp://localhost:")


def test_under_srun_each_task_is_a_rank_or_a_machine(start):
    two = {"NNODES": 2, "NODEID": 1, "STEP_NUM_NODES": 2}
    cfg = start(8, **two, NTASKS=8, STEP_NUM_TASKS=8, PROCID=6, LOCALID=2)
    assert (cfg.distributed_rank, cfg.device_id, cfg.distributed_no_spawn) == (6, 2, True)
    cfg = start(8, **two, NTASKS=2, STEP_NUM_TASKS=2)
    assert (cfg.distributed_rank, cfg.distributed_no_spawn) == (4, False)
    assert cfg.distributed_init_method == "tcp://node1:12345"


def test_a_launch_that_cannot_work_is_one_line(start):
    with pytest.raises(UsageError, match="torch sees 4 GPUs here"):
        start(8, NTASKS=8, NNODES=2)
    with pytest.raises(UsageError, match="srun started 16 tasks for --distributed-world-size 4"):
        start(4, NTASKS=16, STEP_NUM_TASKS=16)
    with pytest.raises(UsageError, match="needs --distributed-port"):
        utils._infer_slurm_init(start(1, -1, NNODES=2, STEP_NUM_NODES=2, STEP_NUM_TASKS=2), None)

"""Training on two gloo ranks."""

import functools
import os
import re
import shutil
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

pytestmark = pytest.mark.slow

# fairseq spawns one worker for each GPU that it counts.
SPAWN_TWO = (
    "import torch, fairseq_cli.train as t; torch.cuda.device_count = lambda: 2; t.cli_main()"
)
FORK_INSTEAD = (
    "import functools, torch.multiprocessing as m; "
    "m.spawn = functools.partial(m.start_processes, start_method='fork'); "
)


@pytest.fixture
def train_two(fairseq, tmp_path):
    """Trains on two forked ranks, for the tests whose subject is not how a rank loads its code."""
    code = FORK_INSTEAD + SPAWN_TWO if fairseq.can_fork else SPAWN_TWO
    return functools.partial(fairseq.python, code, cwd=tmp_path, forked=True)


def two_ranks():
    """Flags and environment for two gloo ranks that meet on a free loopback port."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    flags = (
        "--distributed-world-size 2 --distributed-backend gloo --ddp-backend legacy_ddp "
        f"--distributed-init-method tcp://127.0.0.1:{port}"
    )
    return flags, {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}


def test_a_plugin_trains_on_spawned_ranks_and_decodes_only_when_it_is_supplied(
    fairseq, data_bin, tutorial, tmp_path, logged, translations
):
    ranks, env = two_ranks()
    plugin = {"FAIRSEQ_CAPS_PLUGINS": str(tutorial / "weighted.py")}
    flags = fairseq.flags(
        *(data_bin, fairseq.small, fairseq.training, ranks, "--arch caps_transformer_tiny"),
        "--caps-routing weighted --caps-sharpness 3 --caps-loss-weight 100 --max-epoch 3",
    )
    done = fairseq.python(SPAWN_TWO, *flags, cwd=tmp_path, env=env | plugin, forked=True)
    epochs = logged(done.stdout + done.stderr, "train_caps_loss_ED2")
    # So heavy a loss must teach the mergers to drop their heads, of which they first keep half.
    assert float(epochs[-1]["train_caps_loss_ED2"]) < 0.1
    assert float(epochs[0]["train_caps_entropy_ED2"]) == 1  # read at the first update

    flags = [data_bin, "--path=checkpoints/checkpoint_last.pt", "--cpu", "--max-len-b=5"]
    refused = fairseq("generate", *flags, cwd=tmp_path, check=False)
    assert refused.returncode == 1
    assert "Traceback" not in refused.stderr
    assert re.search(
        "^error: .* the merger weighted, .* FAIRSEQ_CAPS_PLUGINS", refused.stderr, re.M
    )

    # The user's own --user-dir needs nothing but the merger's file.
    (tmp_path / "mine").mkdir()
    shutil.copy(tutorial / "weighted.py", tmp_path / "mine" / "__init__.py")
    argv = [sys.executable, "-m", "fairseq_cli.generate", *map(str, flags), "--user-dir=mine"]
    assert sorted(translations(fairseq.run(argv, cwd=tmp_path, forked=True).stdout)) == list(
        range(10)
    )


def test_an_error_in_spawned_workers_is_one_line(fairseq, train_two, data_bin, trained, caps):
    ranks, env = two_ranks()
    flags = fairseq.flags(
        *(data_bin, caps, fairseq.small, fairseq.training, ranks, "--caps-iterations 3"),
        *("--max-epoch 3 --restore-file", trained / "checkpoint2.pt"),
    )
    done = train_two(*flags, env=env, check=False)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    assert re.search(r"^error: .*--caps-iterations 2, not 3", done.stderr, re.MULTILINE)


@pytest.mark.parametrize("steps", [1, 2])
def test_a_spawned_rank_without_memory_ends_all_with_one_line(
    fairseq, train_two, data_bin, tmp_path, steps, caps
):
    (tmp_path / "memory.py").write_text("""
import time, torch
from fairseq.tasks import FairseqTask
step = FairseqTask.train_step
def train_step(task, **step_options):
    if step_options["update_num"] == 1:
        if torch.distributed.get_rank() == 1:
            raise torch.OutOfMemoryError("CUDA out of memory")
        time.sleep(3600)  # as under NCCL, which does not notice a dead rank
    return step(task, **step_options)
FairseqTask.train_step = train_step
""")
    ranks, env = two_ranks()
    env["FAIRSEQ_CAPS_PLUGINS"] = str(tmp_path / "memory.py")
    flags = (caps, fairseq.small, fairseq.training, ranks, f"--max-epoch 1 --update-freq {steps}")
    flags = fairseq.flags(data_bin, *flags)
    done = train_two(*flags, env=env, check=False)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    said = "error: rank 1 ran out of memory in update 2; resume with --max-tokens 100, and twice"
    assert said in done.stderr


def test_in_a_batch_job_a_lone_command_starts_its_own_ranks(
    fairseq, train_two, data_bin, tmp_path, caps
):
    env = {"SLURM_JOB_NODELIST": "node1", "SLURM_NNODES": "1", "SLURM_NTASKS": "2"}
    (tmp_path / "scontrol").write_text("#!/bin/sh\necho localhost\n")
    (tmp_path / "scontrol").chmod(0o755)
    ranks, loopback = two_ranks()
    env |= {**loopback, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    ranks = ranks.partition("--distributed-init-method")[0]
    flags = fairseq.flags(data_bin, caps, fairseq.small, fairseq.training, ranks, "--max-update 2")
    done = train_two(*flags, env=env)
    assert "training on 2 devices" in done.stdout + done.stderr


@pytest.mark.parametrize("optimizer", ["", "--optimizer muon --task fast_translation --bf16"])
def test_two_ranks_train_resume_and_end_with_equal_weights(
    fairseq, data_bin, tmp_path, caps, bleu, weights, logged, optimizer
):
    # Only rank 0 writes checkpoints, so each rank also saves what it holds when it stops.
    code = """
import atexit, sys, torch
from fairseq_cli.train import Trainer, cli_main
path, initialise = sys.argv.pop(1), Trainer.__init__
def remember(self, cfg, task, model, *rest):
    initialise(self, cfg, task, model, *rest)
    atexit.register(lambda: torch.save({"model": model.state_dict()}, path))
Trainer.__init__ = remember
cli_main()
"""

    def run(epochs):
        ranks, env = two_ranks()

        def rank(number):
            flags = fairseq.flags(
                *(data_bin, caps, fairseq.small, fairseq.training, bleu, f"--max-epoch {epochs}"),
                f"{ranks} --distributed-no-spawn --distributed-rank {number} {optimizer}",
            )
            options = {"cwd": tmp_path, "env": env, "forked": True}
            return fairseq.python(code, f"rank{number}.pt", *flags, **options).stdout

        with ThreadPoolExecutor() as pool:
            output, _ = pool.map(rank, range(2))
        first, second = (weights(tmp_path / f"rank{number}.pt") for number in range(2))
        torch.testing.assert_close(first, second, rtol=0, atol=0)
        return output, first["encoder.layers.0.self_attn.out_proj.vote_weight"]

    _, before = run(1)
    output, after = run(2)
    assert [line["epoch"] for line in logged(output, "train_loss")] == [2]
    assert not torch.equal(before, after)

"""What only real processes show: kills, orphans, and several ranks."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time

import pytest

from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.launch import process
from fairseq_caps.experiment.launch.process import Command
from fairseq_caps.experiment.launch.ranks import free_port

pytestmark = pytest.mark.slow

ENVIRONMENT = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}


def alive(marker):
    listing = subprocess.check_output(["ps", "-eww", "-o", "args"], text=True, errors="replace")
    return [line for line in listing.split("\n") if str(marker) in line]


def until(condition, *running):
    deadline = time.monotonic() + 300
    while not condition():
        for one in running:
            assert one.poll() is None, one.stdout.read()[-3000:]
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextlib.contextmanager
def started(*commands):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    # A shell starts background jobs with SIGINT ignored, and children would inherit that.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    running = [subprocess.Popen([sys.executable, *a], env=ENVIRONMENT, **options) for a in commands]
    signal.signal(signal.SIGINT, previous)
    try:
        yield running
    finally:
        for one in running:
            one.terminate()
            one.communicate()


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_no_descendant_outlives_the_run(tmp_path, ending):
    code = """
import pathlib, sys
from fairseq_caps.experiment.launch.process import Command, run
script = 'sh -c "touch \\\\"$0/ready\\\\"; sleep 600; :" & sleep 600; :'
run(Command(["sh", "-c", script, sys.argv[1]], {}), pathlib.Path(sys.argv[1], "log"), "waiting")
"""
    with started(["-c", code, tmp_path]) as (parent,):
        until((tmp_path / "ready").exists, parent)
        assert len(alive(tmp_path)) >= 3
        parent.send_signal(ending)
        until(lambda: not alive(tmp_path))


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo 'RuntimeError: inplace'; echo terminate; kill -ABRT $$", "RuntimeError: inplace"),
        ("echo 'error: --caps-positions Dec7: no'; exit 1", "--caps-positions Dec7: no"),
        (
            "echo '[rank1]: torch.OutOfMemoryError: CUDA'; echo bye; exit 1",
            "torch.OutOfMemoryError",
        ),
        ("echo 'OSError: No space left on device'; echo RuntimeError: pos; exit 1", "disk is full"),
        ("kill -9 $$", "signal 9"),
        ("exit 3", "status 3"),
    ],
)
def test_a_failed_stage_names_its_cause_and_its_log(tmp_path, script, cause):
    log = tmp_path / "train.log"
    log.write_text("ValueError: from an earlier attempt\n")
    (tmp_path / "script").write_text(script)
    with pytest.raises(UsageError) as error:
        process.run(Command(["sh", str(tmp_path / "script")], {}), log, "training")
    assert cause in str(error.value)
    assert str(error.value).endswith(f"(log: {log})")


def test_ctrl_c_stops_the_training_and_the_same_command_goes_on(lab):
    with started(["-m", "fairseq_caps", *lab.argv("--", "--max-update", "100000")]) as (run,):
        until((lab.training("stock") / "checkpoints/checkpoint_last.pt").exists, run)
        assert "in use by another" in lab.refused()
        run.send_signal(signal.SIGINT)
        assert run.wait(60) == 130
        assert "Traceback" not in run.stdout.read()
        until(lambda: not alive(lab.out))
    assert "--max-update was 100000" in lab.refused()


def two_nodes(lab, *words):
    common = ["-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1"]
    common += [f"--master-port={free_port()}"]
    run = ["-m", "fairseq_caps", *lab.argv("--systems", "em", *words)]
    return started(*([*common, f"--node-rank={node}", *run] for node in (0, 1)))


def outputs_of(running):
    """If a node is late, the cause may be in the other's output."""
    try:
        return [agent.communicate(timeout=400)[0] for agent in running]
    except subprocess.TimeoutExpired:
        for agent in running:
            agent.terminate()
        pytest.fail("\n".join(agent.communicate()[0][-3000:] for agent in running))


def test_two_gloo_ranks_on_two_nodes_are_killed_and_go_on(lab):
    training = lab.training("em")
    with two_nodes(lab) as running:
        until((training / "checkpoints/checkpoint_last.pt").exists, *running)
        for agent in running:  # the runs under torchrun, not the trainings under them
            subprocess.run(["pkill", "-KILL", "-P", str(agent.pid)], check=True)
        assert all(agent.wait(120) != 0 for agent in running)
        until(lambda: not alive(lab.out))
    assert not (training / "training.json").exists()

    with two_nodes(lab) as running:
        outputs = outputs_of(running)
        assert [agent.returncode for agent in running] == [0, 0], outputs
    assert "resuming from update" in outputs[0]
    assert "Report: " in outputs[0]
    log = (training / "train.log").read_text()
    assert log.count("training on 2 devices") == 2
    assert "--max-tokens 200 --update-freq 1" in log
    assert "as rank 1" in (training / "train.rank1.log").read_text()
    assert lab.summary("em")["updates"] == 94
    assert json.loads((training / "launch.json").read_text())["ranks"] == 2
    assert "$ CUDA_VISIBLE_DEVICES='' " in (training / "train.rank1.log").read_text()


# The first seed's rank 1 never exits, and the second's aborts.
BAD_EXITS = """
import atexit, os, sys, time
words = " ".join(sys.argv)
if "--distributed-rank 1" in words:
    atexit.register(os.abort if "--seed 2" in words else lambda: time.sleep(3600))
    print("will exit badly")
"""


def test_a_rank_that_hangs_or_aborts_after_its_training_does_not_stop_the_run(lab):
    (lab.root / "exits").mkdir()
    (lab.root / "exits/__init__.py").write_text(BAD_EXITS)
    lab.edit("seeds = [1]", 'seeds = [1, 2]\nplugins = ["exits"]')
    lab.edit("--max-update 94", "--max-update 4")
    with two_nodes(lab) as running:
        outputs = outputs_of(running)
    assert [agent.returncode for agent in running] == [0, 0], outputs
    assert "em seed 2: trained for 4 updates" in outputs[0]
    logs = lab.out.rglob("train.rank1.log")
    assert ["will exit badly" in log.read_text() for log in logs] == [True, True]
    until(lambda: not alive(lab.out))


# From update 32, one rank runs out of memory. The other waits, as it would under NCCL.
SMALL_MEMORY = """
import os, time, torch
from fairseq.tasks import FairseqTask
step = FairseqTask.train_step
def train_step(task, **given):
    if given["update_num"] >= 31 and task.small_rank != "none":
        if task.small_rank == str(torch.distributed.get_rank()):
            raise torch.OutOfMemoryError("CUDA out of memory")
        time.sleep(3600)
    return step(task, **given)
FairseqTask.train_step, FairseqTask.small_rank = train_step, os.environ["SMALL_RANK"]
"""


def test_when_one_rank_runs_out_of_memory_all_end_and_the_run_can_go_on(lab, monkeypatch):
    (lab.root / "memory").mkdir()
    (lab.root / "memory/__init__.py").write_text(SMALL_MEMORY)
    lab.edit("seeds = [1]", 'seeds = [1]\nplugins = ["memory"]')
    lab.edit("--max-update 94", "--max-update 36")

    def run(small_rank, *words):
        monkeypatch.setitem(ENVIRONMENT, "SMALL_RANK", small_rank)
        with two_nodes(lab, *words) as running:
            outputs = outputs_of(running)
        until(lambda: not alive(lab.out))
        return [agent.returncode for agent in running], outputs[0]

    for rank in "10":
        statuses, output = run(rank)
        assert 0 not in statuses
        (line,) = [line for line in output.split("\n") if line.startswith("error: ")]
        assert f"rank {rank} ran out of memory in update 32" in line
        assert "add -- --max-tokens 100 (" in line
    statuses, output = run("none", "--", "--max-tokens", "100")
    assert statuses == [0, 0], output
    assert lab.summary("em")["averaged_updates"] == [29, 36]
    resumed = re.search(r"resuming from update (\d+)", output)[1]
    assert f"200 to 100 after update {resumed}," in "".join(lab.report()["warnings"])

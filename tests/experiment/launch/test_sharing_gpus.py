"""Several trainings of a small model on one GPU."""

import re

import pytest

from fairseq_caps.cli import main
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.backends.fairseq.monitor import TrainingMonitor
from fairseq_caps.experiment.launch import hardware
from fairseq_caps.experiment.store.data import vocabulary_size
from fairseq_caps.experiment.store.run import Run

pytestmark = pytest.mark.slow
GB = 1 << 30


@pytest.fixture
def machine(monkeypatch):
    def set_up(free=80, cores=16, host=128):
        monkeypatch.setattr(hardware, "shareable_bytes", lambda _: free * GB)
        monkeypatch.setenv("OMP_NUM_THREADS", str(cores))
        monkeypatch.setenv("SLURM_MEM_PER_NODE", str(host << 10))

    return set_up


def plan(capsys, *argv):
    main([*argv, "--dry-run"])
    return re.search(r"(\d+ at a time, on .*) each", capsys.readouterr().out)[1]


@pytest.mark.parametrize(
    ("words", "limits", "expected"),
    [
        ("multi30k --gpus 1", {}, "9 at a time, on a share of a GPU"),
        ("multi30k --gpus 1", {"cores": 4}, "4 at a time, on a share of a GPU"),
        ("multi30k --gpus 1", {"host": 16}, "5 at a time, on a share of a GPU"),
        ("multi30k --gpus 2", {"free": 11}, "4 at a time, on a share of a GPU"),
        ("multi30k --gpus 2", {"free": 0}, "2 at a time, on 1 GPU"),
        ("multi30k --gpus 2 --jobs 1", {}, "1 at a time, on 2 GPUs"),
        ("multi30k --gpus 8 --seeds 1", {}, "3 at a time, on 1 GPU"),
        ("wmt14-en-de-base --gpus 8", {}, "1 at a time, on 8 GPUs"),
    ],
)
def test_small_models_fill_what_there_is(machine, capsys, tmp_path, words, limits, expected):
    machine(**limits)
    assert plan(capsys, "run", *words.split(), "--out", str(tmp_path)) == expected


def test_a_run_that_was_begun_on_several_gpus_keeps_them(machine, finished, capsys):
    machine()
    argv = finished.argv("--gpus", "2")
    assert plan(capsys, *argv) == "2 at a time, on 1 GPU"
    launch = finished.training("em") / "launch.json"
    launch.write_text(launch.read_text().replace('"ranks": 1', '"ranks": 2'))
    assert plan(capsys, *argv) == "1 at a time, on 2 GPUs"
    assert plan(capsys, *finished.argv("--gpus", "8")) == "2 at a time, on 2 GPUs"


@pytest.mark.parametrize(
    ("answer", "free"),
    [("echo 2048, Default", 2), ("echo 2048, Exclusive_Process", 0), ("exit 9", 0)],
)
def test_a_gpu_that_takes_one_process_is_not_shared(monkeypatch, tmp_path, answer, free):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{answer}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr(hardware, "visible_gpus", lambda: ["0"])
    monkeypatch.setattr("torch.cuda.get_device_properties", lambda _: type("P", (), {"uuid": "a"}))
    assert hardware.shareable_bytes("0") == free * GB


def test_on_a_shared_gpu_the_first_dropped_batch_stops_the_training(finished):
    training = Run.open(finished.out).trainings[0]
    alone, sharing = TrainingMonitor(training, 1), TrainingMonitor(training, 1, shares_gpu=True)
    with open(training.log, "a") as log:
        log.write("WARNING | attempting to recover from OOM in forward/backward pass\n")
    alone.check_memory()
    with pytest.raises(UsageError, match="give fewer --jobs"):
        sharing.check_memory()


def test_the_vocabulary_of_prepared_data_is_counted(original):
    words = len((original.out / "data/data-bin/dict.de.txt").read_text("utf-8").splitlines())
    assert vocabulary_size({"prepared": "data"}, original.out) == words
    assert vocabulary_size({"corpus": "custom"}, original.out) == 64_000

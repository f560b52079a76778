import dataclasses
import json
import shutil
import socket
import sys
import tempfile

import pytest
import torch

from fairseq_caps.bench.spec import Benchmark
from fairseq_caps.check import commands, numbers, runner
from fairseq_caps.cli import main
from fairseq_caps.experiment.launch import process
from fairseq_caps.experiment.launch.hardware import Slot
from fairseq_caps.routing.kernels import choice
from fairseq_caps.routing.kernels.em import EMKernel
from fairseq_caps.routing.kernels.native import NativeKernel
from fairseq_caps.routing.registry import merger_named

pytestmark = pytest.mark.slow
needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="no C++ compiler")
CPU = torch.device("cpu")
# fairseq starts one worker for each GPU that it counts.
TWO_WORKERS = """
import functools, torch, fairseq_cli.train
torch.cuda.device_count = lambda: 2
torch.multiprocessing.spawn = functools.partial(
    torch.multiprocessing.start_processes, start_method={start_method!r}
)
fairseq_cli.train.cli_main()
"""
OVERFLOWS = """
from fairseq_caps.routing import Merger, register_merger

@register_merger("overflows")
class Overflows(Merger):
    def forward(self, heads, query):
        return self.projection(heads * 1e5 / 1e5)
"""


@pytest.fixture(autouse=True)
def _small(monkeypatch, tmp_path):
    monkeypatch.setattr(numbers, "SHAPES", [(240, 6)])
    monkeypatch.setattr(runner, "SPEED", Benchmark(("routing",), ("em",), ("eager",), "tiny"))
    monkeypatch.setattr(commands, "TIMEOUT", 600)  # the machine may be busy
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for cached in (choice.checked_pass, choice.chosen_pass):
        cached.cache_clear()


@pytest.fixture
def em_findings(monkeypatch):
    monkeypatch.setattr(numbers, "registered_mergers", lambda: {"em": merger_named("em")})
    return lambda: {one.subject: one for one in numbers.findings(CPU)}


@pytest.fixture
def no_commands(monkeypatch):
    monkeypatch.setattr(commands, "findings", lambda _: [])


@pytest.fixture
def forked_commands(fairseq, monkeypatch):
    """Runs the check's commands as forks, for the tests whose subject is not how they start."""

    def run(command, log, stage, tick):
        program, *words = command.argv
        start = ["-m", program.replace("fairseq-", "fairseq_cli.")]
        if "--distributed-init-method" in words:
            start = ["-c", TWO_WORKERS.format(start_method="fork" if fairseq.can_fork else "spawn")]
        done = fairseq.run([sys.executable, *start, *words], env=command.environment, forked=True)
        log.write_text(done.stdout + done.stderr)

    monkeypatch.setattr(process, "run", run)


@needs_compiler
def test_all_holds_here(capsys, tmp_path):
    main(["check", "--format", "json"])
    report = json.loads(capsys.readouterr().out)
    assert (report["format_version"], report["ok"]) == (1, True)
    assert report["versions"]["torch"].startswith(torch.__version__.partition("+")[0])
    cpu = report["devices"][0]
    assert {one["status"] for one in cpu["findings"]} == {"ok"}
    subjects = {one["subject"] for one in cpu["findings"]}
    assert {"gate", "scalar", "em compiled", "dynamic eager", "resume", "decode"} <= subjects
    assert [(row["system"], row["kept_bytes"] > 0) for row in cpu["speed"]] == [
        ("stock", True),
        ("em eager", True),
    ]
    assert not list(tmp_path.glob("fairseq-caps-check-*"))


def test_two_ranks_train_resume_and_decode(monkeypatch, forked_commands):
    gloo = ["--distributed-backend", "gloo", "--ddp-backend", "legacy_ddp"]
    monkeypatch.setattr(commands, "_TRAINING", commands._TRAINING + gloo)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
    found = list(commands.findings(Slot((), 1, 2)))
    assert [one.status for one in found] == ["ok"] * 4, found[-1].detail
    assert "2 ranks" in found[1].detail


def test_a_command_that_does_not_end_is_a_failure_with_a_log(monkeypatch, tmp_path):
    monkeypatch.setattr(commands, "TIMEOUT", 0)
    (found,) = commands.findings(Slot((), 1, 1))
    (log,) = tmp_path.glob("fairseq-caps-check-*/prepare.log")
    assert found.status == "failed"
    assert found.detail == f"fairseq-preprocess had not ended after 0 seconds (log: {log})"


def test_a_training_that_learns_nothing_fails(monkeypatch, forked_commands):
    monkeypatch.setattr(commands, "_TRAINING", [*commands._TRAINING, "--lr", "1e-9"])
    *_, last = commands.findings(Slot((), 1, 1))
    assert (last.subject, last.status) == ("train", "failed")
    assert "the loss went from" in last.detail


@needs_compiler
@pytest.mark.parametrize(
    ("factor", "cause"), [(1.005, "the gradient of the heads is off by 0.005"), (2, "disagrees")]
)
def test_a_wrong_kernel_fails_though_the_block_could_fall_back(
    factor, cause, em_findings, monkeypatch
):
    right = NativeKernel.backward
    monkeypatch.setattr(NativeKernel, "backward", lambda *a: [factor * g for g in right(*a)])
    found = em_findings()
    assert (found["em eager"].status, found["em compiled"].status) == ("ok", "failed")
    assert cause in found["em compiled"].detail


@needs_compiler
def test_a_kernel_that_does_not_repeat_itself_fails(em_findings, monkeypatch):
    right = NativeKernel.forward

    def jittery(*args):
        return [one * (1 + 1e-5 * torch.rand(())) for one in right(*args)]

    monkeypatch.setattr(NativeKernel, "forward", jittery)
    assert "other results a second time" in em_findings()["em compiled"].detail


def test_a_missing_compiler_is_skipped_and_said(em_findings, monkeypatch):
    monkeypatch.setenv("CXX", "none")
    monkeypatch.setattr(merger_named("em"), "kernel", lambda _: EMKernel(3, 40.0 + 1e-9))
    found = em_findings()["em compiled"]
    assert found.status == "skipped"
    assert "no C++ compiler none" in found.detail


@pytest.mark.usefixtures("registry", "no_commands")
def test_a_plugin_that_fails_in_fp16_ends_it_with_one_line(monkeypatch, tmp_path, capsys):
    (tmp_path / "mine.py").write_text(OVERFLOWS)
    monkeypatch.setenv("FAIRSEQ_CAPS_PLUGINS", str(tmp_path / "mine.py"))
    mergers = {name: merger_named(name) for name in ("overflows", "gate")}
    monkeypatch.setattr(numbers, "registered_mergers", lambda: mergers)
    with pytest.raises(SystemExit, match=r"checks failed, first overflows on cpu: in fp16.* nan"):
        main(["check"])
    rows = [line.split()[:3] for line in capsys.readouterr().out.splitlines()]
    assert ["numbers", "overflows", "failed"] in rows
    assert ["numbers", "gate", "ok"] in rows


def test_an_override_is_refused(monkeypatch):
    monkeypatch.setenv("FAIRSEQ_CAPS_BACKEND", "eager")
    with pytest.raises(SystemExit, match="FAIRSEQ_CAPS_BACKEND=eager"):
        main(["check"])


@pytest.mark.parametrize(("hidden", "status"), [(None, "failed"), ("0", "failed"), ("", "ok")])
def test_a_gpu_that_torch_cannot_use_fails(hidden, status, monkeypatch, tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: Tesla V100'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if hidden is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", hidden)
    assert next(runner._findings(None, CPU, None)).status == status


@pytest.mark.parametrize(
    ("kinds", "expected"),
    [
        ("A", {"cuda:0": ("4",)}),
        ("AAA", {"cuda:0": ("4", "5")}),
        ("ABA", {"cuda:0": ("4", "6"), "cuda:1": ("5", "4")}),
    ],
)
def test_each_kind_of_gpu_is_checked_once(kinds, expected, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(kinds))
    monkeypatch.setattr(torch.cuda, "get_device_name", kinds.__getitem__)
    found = {str(device): dataclasses.astuple(slot)[::2] for device, slot in runner.devices()}
    assert found == {"cpu": ((), 1), **{name: (gpus, len(gpus)) for name, gpus in expected.items()}}

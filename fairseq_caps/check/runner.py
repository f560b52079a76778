"""Find the devices, and run every part of the check on each kind."""

import dataclasses
import importlib.metadata
import itertools
import logging
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator

import torch

import fairseq_caps
from fairseq_caps.bench import runner as bench
from fairseq_caps.bench.spec import Benchmark
from fairseq_caps.check import commands, numbers
from fairseq_caps.check.results import CheckError, DeviceReport, Finding, attempt
from fairseq_caps.experiment.launch import hardware
from fairseq_caps.experiment.launch.hardware import Slot

SPEED = Benchmark(("routing", "train", "decode"), backend=("tuned",), rounds=5)


def versions() -> dict[str, str]:
    providers = importlib.metadata.packages_distributions()
    names = {name for key in ("fairseq", "torch", "triton") for name in providers.get(key, ())}
    libraries = {name: importlib.metadata.version(name) for name in sorted(names)}
    python = platform.python_version()
    return {"fairseq-caps": fairseq_caps.__version__, "python": python, **libraries}


def reports() -> Iterator[DeviceReport]:
    bench.refuse_override()
    logging.basicConfig(level=logging.WARNING, format="%(message)s")  # before fairseq sets its own
    for device, slot in devices():
        with torch.cuda.device(device if device.type == "cuda" else -1):
            report = DeviceReport(str(device), bench.describe_device(device.type))
            for finding in _findings(report, device, slot):
                print(f"{device}: {finding.subject}: {finding.status}", file=sys.stderr)
                report.findings.append(finding)
        yield report


def devices() -> list[tuple[torch.device, Slot]]:
    """List the CPU and the first GPU of each kind. A GPU's slot adds a second, alike if it can."""
    visible = hardware.visible_gpus() if torch.cuda.is_available() else []
    kinds = [torch.cuda.get_device_name(index) for index in range(len(visible))]
    chosen = [(torch.device("cpu"), Slot((), hardware.cores(), 1))]
    for kind in dict.fromkeys(kinds):
        pair = sorted(range(len(kinds)), key=lambda index: kinds[index] != kind)[:2]
        slot = Slot(tuple(visible[index] for index in pair), 1, len(pair))
        chosen.append((torch.device("cuda", pair[0]), slot))
    return chosen


def _findings(report: DeviceReport, device: torch.device, slot: Slot) -> Iterator[Finding]:
    if device.type == "cpu":
        yield attempt("machine", "GPUs", _check_gpus_are_usable)
    yield from numbers.findings(device)
    yield from commands.findings(slot)
    yield attempt("speed", "benchmark", _measure, report, device.type)


def _check_gpus_are_usable() -> str:
    """Fail if the machine has GPUs that torch would silently leave unused."""
    if torch.cuda.is_available():
        return f"torch sees {torch.cuda.device_count()}"
    if shutil.which("nvidia-smi") and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=60)
        if listed.stdout.startswith("GPU "):
            raise CheckError(
                f"nvidia-smi lists a GPU, but torch {torch.__version__} can use none; install a "
                "build of torch for this driver, or hide the GPUs with CUDA_VISIBLE_DEVICES="
            )
    return "torch sees none, so no GPU is checked"


def _measure(report: DeviceReport, device: str) -> str:
    on_gpu = device == "cuda"
    spec = dataclasses.replace(SPEED, device=device, fp16=on_gpu)
    # On a CPU, one block alone: an update of the whole model would take a quarter of a minute.
    for table in itertools.islice(bench.measure(spec), None if on_gpu else 1):
        report.speed += table
    return f"the {spec.size} model in {'fp16' if on_gpu else 'fp32'}; reported, and not judged"

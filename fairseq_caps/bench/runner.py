"""Check a benchmark's plan against the machine, and run its parts."""

import dataclasses
import importlib.util
import logging
import os
import platform
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import torch

from fairseq_caps.bench import block, capsnet
from fairseq_caps.bench.plan import FAIRSEQ_PARTS, Measurement, Plan
from fairseq_caps.bench.timing import Progress
from fairseq_caps.errors import UsageError
from fairseq_caps.routing.kernels import BACKEND_VARIABLE


def check(plan: Plan) -> Plan:
    """The plan with its device settled, if it can run here and its labels would be true."""
    if value := os.environ.get(BACKEND_VARIABLE):
        raise UsageError(
            f"{BACKEND_VARIABLE}={value} would put every system on one back end; "
            "unset it, and use --backend"
        )
    if FAIRSEQ_PARTS.intersection(plan.part) and importlib.util.find_spec("fairseq") is None:
        raise UsageError("fairseq is not installed; only --part routing capsnet runs without it")
    if plan.device == "auto":
        plan = dataclasses.replace(plan, device="cuda" if torch.cuda.is_available() else "cpu")
    if plan.device == "cuda" and not torch.cuda.is_available():
        raise UsageError("--device cuda: torch sees no GPU")
    if plan.fp16 and plan.device != "cuda":
        raise UsageError("--fp16 needs a GPU")
    return plan


def describe_machine(plan: Plan) -> str:
    if plan.device == "cuda":
        device = torch.cuda.get_device_name()
    else:
        info = Path("/proc/cpuinfo")
        named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
        device = f"{named[1] if named else platform.machine()}, {torch.get_num_threads()} threads"
    return f"{device}; {'fp16' if plan.fp16 else 'fp32'}; torch {torch.__version__}"


def measure(plan: Plan, *, progress: Progress) -> Iterator[list[Measurement]]:
    """Yield each table as it is finished."""
    # Set first, this keeps fairseq from sending its INFO lines to the results' stream.
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    torch.manual_seed(0)
    if "routing" in plan.part:
        yield from block.measure(plan, progress)
    if FAIRSEQ_PARTS.intersection(plan.part):
        from fairseq_caps.bench import model

        # fairseq's use of hydra and torch draws pages of deprecation notices.
        warnings.simplefilter("ignore", UserWarning)
        warnings.simplefilter("ignore", FutureWarning)

        if "train" in plan.part:
            yield model.measure_training(plan, progress)
        if "decode" in plan.part:
            yield model.measure_decoding(plan, progress)
    if "capsnet" in plan.part:
        yield capsnet.measure(plan, progress)

"""Check a benchmark against the machine, and run its parts."""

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

from fairseq_caps.bench import modules
from fairseq_caps.bench.spec import FAIRSEQ_PARTS, SIZES, Benchmark, Measurement
from fairseq_caps.errors import OptionError, UsageError
from fairseq_caps.routing.attach import MergerSpec
from fairseq_caps.routing.kernels import BACKEND_VARIABLE
from fairseq_caps.routing.registry import merger_named
from fairseq_caps.routing.trial import find_fault


def refuse_override() -> None:
    if value := os.environ.get(BACKEND_VARIABLE):
        raise UsageError(f"{BACKEND_VARIABLE}={value} would override every back end; unset it")


def check(spec: Benchmark) -> Benchmark:
    """Check that the benchmark can run here as it is labelled, and choose its device."""
    refuse_override()
    if FAIRSEQ_PARTS.intersection(spec.part) and importlib.util.find_spec("fairseq") is None:
        raise UsageError("fairseq is not installed; only --part routing capsnet runs without it")
    if spec.device == "auto":
        spec = dataclasses.replace(spec, device="cuda" if torch.cuda.is_available() else "cpu")
    if spec.device == "cuda" and not torch.cuda.is_available():
        raise UsageError("--device cuda: torch sees no GPU")
    if spec.fp16 and spec.device != "cuda":
        raise UsageError("--fp16 needs a GPU")
    try:
        for name in spec.routing:
            if fault := find_fault(MergerSpec.of(merger_named(name), *SIZES[spec.size], {})):
                raise OptionError("routing", name, fault)
    except OptionError as error:
        raise error.renamed("--routing" if error.option == "routing" else error.option) from None
    return spec


def describe_device(device: str) -> str:
    if device == "cuda":
        return torch.cuda.get_device_name()
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return f"{named[1] if named else platform.machine()}, {torch.get_num_threads()} threads"


def describe_machine(spec: Benchmark) -> str:
    precision = "fp16" if spec.fp16 else "fp32"
    return f"{describe_device(spec.device)}; {precision}; torch {torch.__version__}"


def measure(spec: Benchmark) -> Iterator[list[Measurement]]:
    """Yield each table as it is finished."""
    # Set first, this keeps fairseq from sending its INFO lines to the results' stream.
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    torch.manual_seed(0)
    if FAIRSEQ_PARTS.intersection(spec.part):
        from fairseq_caps.bench import model

        # fairseq's use of hydra and torch draws pages of deprecation notices.
        warnings.simplefilter("ignore", UserWarning)
        warnings.simplefilter("ignore", FutureWarning)
        model.positions(spec)  # bad ones are refused before anything is timed
    if "routing" in spec.part:
        yield from modules.measure_mergers(spec)
    if "train" in spec.part:
        yield model.measure_training(spec)
    if "update" in spec.part:
        yield model.measure_fast_update(spec)
    if "decode" in spec.part:
        yield model.measure_decoding(spec)
    if "capsnet" in spec.part:
        yield modules.measure_capsnet(spec)

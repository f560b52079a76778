"""The Triton kernels compile for real GPUs, and fit their registers. No GPU is needed."""

import sys
from pathlib import Path

import pytest
import torch

from fairseq_caps.routing.kernels import UnavailableError, choice
from fairseq_caps.routing.kernels.dynamic import DynamicKernel

pytest.importorskip("triton")
pytestmark = pytest.mark.slow
SCRIPT = Path(__file__).parents[2] / "scripts" / "compile_kernels.py"


@pytest.fixture
def compile_kernels(fairseq, tmp_path):
    env = {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}

    def run(flags):
        done = fairseq.run([sys.executable, SCRIPT, *flags.split()], env=env, check=False)
        header, *rows = map(str.split, done.stdout.splitlines() or [done.stderr])
        return done, [dict(zip(header, row, strict=True)) for row in rows]

    return run


@pytest.mark.parametrize("sm", [80, 90])
def test_base_and_big_spill_nothing(sm, compile_kernels):
    done, rows = compile_kernels(f"--sm {sm}")
    assert done.returncode == 0, done.stdout + done.stderr
    assert [row["spilled_bytes"] for row in rows] == ["0"] * 24


def test_ragged_sizes_compile_and_a_spill_is_found(compile_kernels):
    done, rows = compile_kernels("--dtype float16 --sizes 3x5x12 1x1x24 6x24x1 32x16x64")
    assert len(rows) == 16, done.stderr
    assert {row["sizes"] for row in rows if int(row["spilled_bytes"]) > 64} == {"32x16x64"}
    assert "spill registers" in done.stderr
    assert done.returncode == 1


@pytest.mark.parametrize("lacking", ["a C compiler", "Python.h"])
def test_triton_without_its_tools_counts_as_unavailable(monkeypatch, tmp_path, lacking):
    """So `check` says skipped, and not failed."""
    monkeypatch.setenv("CC", "" if lacking == "a C compiler" else "cc")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("sysconfig.get_path", lambda _: str(tmp_path))
    job = choice.Job(DynamicKernel(3), "tuned", (4, 4, 8), torch.float32, (), torch.device("cuda"))
    with pytest.raises(UnavailableError, match=f"Triton needs {lacking}"):
        choice.checked_pass(job, "forward")

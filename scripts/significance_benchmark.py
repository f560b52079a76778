#!/usr/bin/env python
"""Time `fairseq-caps compare` against `sacrebleu --paired-bs`, as whole processes in turn."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from fairseq_caps.errors import UsageError
from fairseq_caps.scoring import options
from fairseq_caps.text.lines import read_lines


def measure(label: str, module: str, *arguments: str) -> float:
    """Print the seconds and peak memory of `python -m module` on one thread; return the seconds."""
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-m", module, *arguments],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        env={**os.environ, **threads},
        text=True,
    ) as process:
        assert process.stderr
        errors = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise UsageError(f"{module} failed: {errors.strip().rpartition(chr(10))[2]}")
    seconds = time.perf_counter() - start
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{label:<24}{seconds:8.1f} s{peak / 1e6:8,.0f} MB", flush=True)
    return seconds


def _lengthen(path: str, count: int, target: Path) -> str:
    """Repeat a file's lines, each with its number in front so that no cache knows it."""
    lines = read_lines(path)
    target.write_text("".join(f"{n} {lines[n % len(lines)]}\n" for n in range(count)), "utf-8")
    return str(target)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("systems", nargs="+", metavar="SYSTEM", help="two or more plain files")
    parser.add_argument("--ref", action="append", required=True)
    parser.add_argument("--resamples", default=str(options.RESAMPLES))
    parser.add_argument(
        "--lines", type=int, help="lengthen the files to this, and run only fairseq-caps"
    )
    args = parser.parse_args(argv)

    with tempfile.TemporaryDirectory() as folder:
        files = [*args.systems, *args.ref]
        if args.lines:
            files = [_lengthen(f, args.lines, Path(folder, str(n))) for n, f in enumerate(files)]
        systems, refs = files[: len(args.systems)], files[len(args.systems) :]
        flags = [*(f"--ref={ref}" for ref in refs), "--resamples", args.resamples]
        ours = measure("fairseq-caps compare", "fairseq_caps", "compare", *systems, *flags)
    if not args.lines:
        # Its JSON writer fails on numpy 2's floats, and only after all the work.
        flags = ["-m", "bleu", "chrf", "-f", "text", "--paired-bs", "--paired-bs-n", args.resamples]
        theirs = measure("sacrebleu --paired-bs", "sacrebleu", *refs, "-i", *systems, *flags)
        print(f"{theirs / ours:.1f} times as fast")


if __name__ == "__main__":
    main()

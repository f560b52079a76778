import statistics

import pytest
import torch

from fairseq_caps.bench.timing import Stopwatch, interleave, peak_cpu_bytes, speed_ratio


def test_every_system_gets_every_batch_and_none_always_leads():
    calls = []
    systems = {name: lambda batch, name=name: calls.append((batch, name)) for name in "ab"}
    systems["stock"] = lambda batch: calls.append((batch, "stock"))
    interleave("task", systems, range(7), device="cpu")
    assert sorted(calls) == [(batch, name) for batch in range(7) for name in systems]
    assert {name for _, name in calls[::3]} == set(systems)


def test_the_speed_error_comes_from_the_pairs():
    assert speed_ratio([1, 2, 4], [2, 4, 8]) == (0.5, 0)
    # Against a constant time, it is the standard error of a mean.
    assert speed_ratio([1, 2, 6], [1, 1, 1]) == pytest.approx(
        (3, statistics.stdev([1, 2, 6]) / 3**0.5)
    )


def test_the_stopwatch_counts_only_time_inside_its_modules(monkeypatch):
    monkeypatch.setattr("time.perf_counter", iter([1, 3, 10, 11, 20, 25]).__next__)
    module = torch.nn.Identity()
    watch = Stopwatch(module)
    for calls in (2, 1):
        watch.new_lap()
        assert [module(7) for _ in range(calls)] == [7] * calls
    monkeypatch.undo()
    assert watch.laps == [3, 5]


def test_on_a_gpu_no_timed_round_brings_a_new_shape(monkeypatch):
    for name in ("synchronize", "reset_peak_memory_stats", "memory_allocated"):
        monkeypatch.setattr(torch.cuda, name, lambda: 0)
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda: 0)
    now, seen = [0], set()
    monkeypatch.setattr("time.perf_counter", lambda: now[0])

    def run(shape):  # whichever system meets a shape first pays for it
        now[0] += 1 if shape in seen else 100
        seen.add(shape)

    table = interleave("", {"stock": run, "em": run}, range(6), device="cuda")
    assert [row.seconds for row in table] == [[1] * 5] * 2


def test_peak_memory_counts_what_is_held_at_once():
    def work():
        for _ in range(3):
            held = [torch.empty(250_000) for _ in range(2)]
            del held

    assert peak_cpu_bytes(work) == 2_000_000

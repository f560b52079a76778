import io
import sys
from types import SimpleNamespace

import pytest

from fairseq_caps.display import progress

HIDE_CURSOR, SHOW_CURSOR = "\x1b[?25l", "\x1b[?25h"


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    for name in "FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    return clock


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_log_gets_a_line_now_and_then_and_start_up_does_not_count(clock, capsys):
    with progress.task("training", 2000) as show:
        for clock.now, done in (20, 100), (25, 150), (30, 200), (59, 490), (60, 500):
            show(done, "loss 0.5" if done == 500 else "")
    assert capsys.readouterr() == (
        "",
        "training: 200 of 2,000, 0:03:00 left\ntraining: loss 0.5, 0:02:30 left\n",
    )


def test_a_long_task_does_not_flood_its_log(clock, capsys):
    with progress.task("training") as show:
        for clock.now in range(0, 7 * 86_400, 30):
            show(clock.now)
    assert 50 < len(capsys.readouterr().err.splitlines()) < 200


@pytest.mark.parametrize("stream", [io.StringIO, Terminal])
def test_a_quiet_task_shows_nothing(stream, clock, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream())
    with progress.task("training", 2, quiet=True) as show:
        clock.now = 100
        show(1)
    assert not sys.stderr.getvalue()


def test_tasks_share_a_terminal_and_results_stay_in_their_file(clock, monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setattr(sys, "stdout", results := io.StringIO())
    with progress.task("[red]first", 10) as first, progress.task("second") as second:
        clock.now = 1
        first(3)
        second(detail="reading")
        progress.say("a warning")
        print("a result")
    shown = terminal.getvalue()
    assert all(text in shown for text in ("[red]first", "3 of 10", "reading", "a warning\n"))
    assert shown.count(HIDE_CURSOR) == shown.count(SHOW_CURSOR) == 1
    assert results.getvalue() == "a result\n"


def test_an_interruption_gives_the_terminal_back(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    for times in 1, 2:
        with pytest.raises(KeyboardInterrupt), progress.task("training"):
            raise KeyboardInterrupt
        assert sys.stderr is terminal
        assert terminal.getvalue().count(SHOW_CURSOR) == times

"""Running a fairseq command so that nothing of it outlives us, and saying why it failed."""

import contextlib
import multiprocessing
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fairseq_caps.errors import UsageError
from fairseq_caps.routing.registry import PLUGINS_VARIABLE

# The command leads a process group, beside a shell that waits on a pipe from us. The pipe closes
# when we are done or dead, `kill -9` included, and the shell then kills the group: the command,
# the ranks that it spawned and their data loaders.
_GUARD = 'exec 3<&0 </dev/null; { read -r _ <&3; kill -KILL 0; } & exec "$@" 3<&-'
_NOT_INHERITED = (
    "TORCHELASTIC_USE_AGENT_STORE",  # a training would look for torchrun's store at its own address
    PLUGINS_VARIABLE,  # a command gets the run folder's copies
)
# Left alone, glibc hands each step's memory back to the system, and the next step pays for it anew.
_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
_CAUSE = re.compile(r"^(?:\[rank\d+\]: )?(?:(?:[\w-]+: )?error: |(?=[\w.]*(?:Error|Exception)\b))")
_NOT_FOUND = 127  # the shell's status
_NEARLY_FULL = 16 << 20  # bytes
_TICK = 0.2  # seconds
_GENERATING = Path(__file__).with_name("generating.py")


@dataclass(frozen=True)
class Command:
    argv: list[str]
    environment: dict[str, str]
    folder: Path | None = None  # to start in

    def __str__(self) -> str:
        settings = (f"{name}={shlex.quote(value)}" for name, value in self.environment.items())
        return " ".join([*settings, shlex.join(self.argv)])


def run(command: Command, log: Path, stage: str, tick: Callable[[], None] = lambda: None) -> None:
    """Run to the end, adding all output to `log`. `tick` is called often, and may raise."""
    start = _note_in_log(command, log)
    with _start(command, log) as child:  # leaving closes the pipe, and waits
        while True:
            try:
                child.wait(timeout=_TICK)
                break
            except subprocess.TimeoutExpired:
                tick()
    if child.returncode != 0:
        raise _failure(stage, log, start, child.returncode)


class Generator(contextlib.ExitStack):
    """Runs `fairseq-generate` commands in turn in one process, which leaving the context ends.

    The process starts with the first command, and keeps that one's environment.
    """

    _child: subprocess.Popen[bytes] | None = None

    def run(self, command: Command, log: Path, stage: str, tick: Callable[[], None]) -> None:
        start = _note_in_log(command, log)
        if self._child is None:
            self._connection, theirs = multiprocessing.Pipe()
            self.enter_context(self._connection)
            with theirs:
                # With -m, files of the current folder could stand in for modules.
                argv = [sys.executable, str(_GENERATING), str(theirs.fileno())]
                server = Command(argv, command.environment)
                self._child = self.enter_context(_start(server, log, theirs.fileno()))
        try:
            self._connection.send((command.argv, log))
            while not self._connection.poll(_TICK) and self._child.poll() is None:
                tick()
            if self._connection.poll():
                return self._connection.recv()
        except (EOFError, ConnectionError):
            pass
        raise _failure(stage, log, start, self._child.wait())


def _note_in_log(command: Command, log: Path) -> int:
    """Write the command to the log, and give the place where it starts."""
    with open(log, "ab") as output:
        start = output.tell()
        output.write(f"\n$ {command}\n".encode(errors="replace"))
    return start


def _start(command: Command, log: Path, *descriptors: int) -> subprocess.Popen[bytes]:
    inherited = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    environment = {**_ALLOCATOR, **inherited, **command.environment}
    environment |= {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8", "LOGLEVEL": "INFO"}
    with open(log, "ab") as output:
        return subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, "guard", _find(command.argv[0]), *command.argv[1:]],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=environment,
            cwd=command.folder,
            pass_fds=descriptors,
            start_new_session=True,
        )


def _failure(stage: str, log: Path, start: int, status: int) -> UsageError:
    return UsageError(f"{stage} failed: {_cause(log, start, status)} (log: {log})")


def _find(program: str) -> str:
    """Prefer this Python's own scripts, so that the environment need not be activated."""
    found = shutil.which(program, path=sysconfig.get_path("scripts")) or shutil.which(program)
    if found is None:
        raise UsageError(f"{program} is not installed; see docs/fairseq.md")
    return found


def _cause(log: Path, start: int, status: int) -> str:
    with open(log, "rb") as file:
        file.seek(max(start, log.stat().st_size - (1 << 16)))
        tail = file.read().decode(errors="replace")
    # torch words a failed write as a position in its zip file; a full disk may leave no words.
    if "No space left on device" in tail or shutil.disk_usage(log.parent).free < _NEARLY_FULL:
        return "the disk is full"
    if refused := re.search(r"Disk quota exceeded|File too large", tail):
        return f"a checkpoint could not be written: {refused[0].lower()}"
    matches = filter(None, map(_CAUSE.match, reversed(tail.split("\n"))))
    cause = next((match.string[match.end() :].strip()[:400] for match in matches), None)
    # torch may abort while Python is leaving because of an error.
    if status < 0 and not (cause and status == -signal.SIGABRT):
        hint = ", as happens when memory runs out" if status == -signal.SIGKILL else ""
        return f"it was ended by signal {-status} ({signal.strsignal(-status)}){hint}"
    if status == _NOT_FOUND:
        cause = tail.strip().rpartition("\n")[2][:400]
    return cause or f"it ended with status {status}"

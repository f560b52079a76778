"""Running a child process so that nothing of it outlives us, and saying why it failed."""

import os
import pickle
import re
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from fairseq_caps.errors import UsageError
from fairseq_caps.routing.registry import PLUGINS_VARIABLE
from fairseq_caps.training import allocator

# The command leads a process group, beside a shell that waits on a pipe from us. The pipe closes
# when we are done or dead, `kill -9` included, and the shell then kills the group: the command,
# the ranks that it spawned and their data loaders.
_GUARD = 'exec 3<&0 </dev/null; { read -r _ <&3; kill -KILL 0; } & exec "$@" 3<&-'
_NOT_INHERITED = (
    "TORCHELASTIC_USE_AGENT_STORE",  # a training would look for torchrun's store at its own address
    PLUGINS_VARIABLE,  # a command gets the run folder's copies
)
_CAUSE = re.compile(r"^(?:\[rank\d+\]: )?(?:(?:[\w-]+: )?error: |(?=[\w.]*(?:Error|Exception)\b))")
_NOT_FOUND = 127  # the shell's status
_NEARLY_FULL = 16 << 20  # bytes
_TICK = 0.2  # seconds
# How our Python programs begin. They import this very copy of the package, and nothing from the
# current folder, where a user's file could stand in for a module.
_PRELUDE = f"""
import sys
root = {str(Path(__file__).parents[3])!r}
sys.path = [place for place in sys.path if place]
if root not in sys.path:
    sys.path.insert(0, root)
"""
_CALL = f"""{_PRELUDE}
import pathlib, pickle
from fairseq_caps.errors import UsageError
exchange = pathlib.Path(sys.argv[1])
try:
    result = pickle.loads(exchange.read_bytes())()
except UsageError as error:
    sys.exit(f"error: {{error}}")
exchange.write_bytes(pickle.dumps(result))
"""

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Command:
    argv: list[str]
    environment: dict[str, str]
    folder: Path | None = None  # to start in

    def __str__(self) -> str:
        settings = (f"{name}={shlex.quote(value)}" for name, value in self.environment.items())
        return " ".join([*settings, shlex.join(self.argv)])


def shell_line(*words: object) -> str:
    return shlex.join(map(str, words))


def comment(text: str) -> str:
    """Make text a shell's comment, even if a quoted path in it holds a line feed."""
    return "# " + text.replace("\n", "\n# ")


def run(command: Command, log: Path, stage: str, tick: Callable[[], None] = lambda: None) -> None:
    """Run a command to its end, adding its output to `log`. `tick` is called often, and may raise.

    `stage` names the work in the error, should the command fail.
    """
    inherited = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    environment = {**allocator.ENVIRONMENT, **inherited, **command.environment}
    environment |= {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8", "LOGLEVEL": "INFO"}
    with open(log, "ab", buffering=0) as output:
        start = output.tell()
        output.write(f"\n$ {command}\n".encode(errors="replace"))
        child = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, "guard", _find(command.argv[0]), *command.argv[1:]],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=environment,
            cwd=command.folder,
            start_new_session=True,
        )
    with child:  # leaving closes the pipe, and waits
        while True:
            try:
                child.wait(timeout=_TICK)
                break
            except subprocess.TimeoutExpired:
                tick()
    if child.returncode != 0:
        raise UsageError(f"{stage} failed: {_cause(log, start, child.returncode)} (log: {log})")


def call(
    function: Callable[[], _Result],
    environment: dict[str, str],
    log: Path,
    stage: str,
    tick: Callable[[], None],
) -> _Result:
    """Call a function in a new Python process, which has its own devices and plugins.

    The function and its result must be picklable. The other arguments are those of `run`.
    """
    with tempfile.TemporaryDirectory(prefix="fairseq-caps-") as folder:
        exchange = Path(folder, "call.pickle")
        exchange.write_bytes(pickle.dumps(function))
        run(Command([sys.executable, "-c", _CALL, str(exchange)], environment), log, stage, tick)
        result: _Result = pickle.loads(exchange.read_bytes())
    return result


def program(module: str, argument: str) -> list[str]:
    """Give the command line that calls a module's `main` with one argument."""
    return [
        sys.executable,
        "-c",
        f"{_PRELUDE}import {module}\n{module}.main(sys.argv[1])",
        argument,
    ]


def _find(name: str) -> str:
    """Find a program, first among this Python's, so that its environment need not be active."""
    path = shutil.which(name, path=sysconfig.get_path("scripts")) or shutil.which(name)
    if path is None:
        raise UsageError(f"{name} is not installed; see docs/install.md")
    return path


def _cause(log: Path, start: int, status: int) -> str:
    """Say why a command failed, from its exit status and its part of the log."""
    with open(log, "rb") as file:
        file.seek(max(start, log.stat().st_size - (1 << 16)))
        tail = file.read().decode(errors="replace")
    # torch reports a failed write as a position in its zip file, and a full log says nothing.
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

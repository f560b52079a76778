"""Runs Python commands as forks of a process that has imported torch and fairseq.

Those imports take longer than most of the commands that the tests run. The warm process never
imports fairseq_caps, so each command loads the plugin as it does for a user.
"""

import atexit
import gc
import importlib
import json
import logging
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import types
from pathlib import Path

STREAMS = ("stdin", "stdout", "stderr")


class WarmProcess:
    """The tests' handle on one warm process, which runs one command at a time."""

    def __init__(self, env):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._server = subprocess.Popen([sys.executable, __file__], env=env, text=True, **pipes)

    def run(self, argv, *, env, timeout, cwd=".", input=""):
        """Do what `subprocess.run` does with `python -m MODULE ...` or `python -c CODE ...`."""
        with tempfile.TemporaryDirectory() as folder:
            stdin, stdout, stderr = (Path(folder, name) for name in STREAMS)
            stdin.write_text(input)
            request = [argv[1:], env, os.path.abspath(cwd), folder, timeout]
            print(json.dumps(request), file=self._server.stdin, flush=True)
            status = int(self._server.stdout.readline())
            done = subprocess.CompletedProcess(argv, status, stdout.read_text(), stderr.read_text())
        if status == -signal.SIGALRM:
            raise subprocess.TimeoutExpired(argv, timeout, done.stdout, done.stderr)
        return done

    def close(self):
        with self._server:
            self._server.kill()


def warm_up():
    gc.disable()  # collecting would take a third of the time
    for module in ("fairseq", "torch._dynamo"):  # torch's optimisers import the second
        importlib.import_module(module)
    assert "fairseq_caps" not in sys.modules
    gc.freeze()
    gc.enable()


def fork_for_each_request():
    """Answer each request with its fork's exit status. Only the forks return, with the request."""
    for line in sys.stdin:
        if not (fork := os.fork()):
            return json.loads(line)
        print(os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1]), flush=True)
    os._exit(0)


def become_command(words, env, cwd, folder, timeout):
    signal.alarm(timeout)
    for descriptor, name in enumerate(STREAMS):
        with open(Path(folder, name), "a+") as file:
            file.seek(0)
            os.dup2(file.fileno(), descriptor)
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    # Forks would otherwise draw the same numbers, and hide a missing seed.
    sys.modules["torch"].seed()
    sys.modules["numpy"].random.seed()

    option, program, *arguments = words
    if "fairseq_cli.train" in program:  # which sets up logging before fairseq's import can
        logging.root.handlers.clear()
    sys.argv = [option, *arguments]
    sys.path.insert(0, cwd)
    if option == "-m":
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        exec(program, vars(main))


def exit_after(command):
    """Run `command` and exit as Python does, but without the second spent on freeing modules."""
    status = 0
    try:
        command()
    except SystemExit as stop:
        status = stop.code or 0
        if not isinstance(status, int):
            print(status, file=sys.stderr)
            status = 1
    except BaseException:
        sys.excepthook(*sys.exc_info())
        status = 1
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    del sys.path[0]  # this folder, whose subfolders would pass for packages
    warm_up()
    request = fork_for_each_request()
    exit_after(lambda: become_command(*request))

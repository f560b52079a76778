import os
import re
import runpy
import signal
import subprocess
import sys
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import pytest
import torch

import fairseq_caps
from fairseq_caps.corpora.toy import sentence_pairs

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when anything first imports it

# pytest's importlib mode puts no folder of tests on the path.
WarmProcess = runpy.run_path(str(Path(__file__).with_name("warm_process.py")))["WarmProcess"]
READ_AT_START = ("PYTHON", "OMP_", "MKL_", "TORCH", "TRITON_", "LANG", "LC_")  # variables' prefixes

SMALL = (
    "--encoder-layers 2 --decoder-layers 2 --encoder-embed-dim 24 --encoder-ffn-embed-dim 32 "
    "--encoder-attention-heads 4 --decoder-attention-heads 4"
)
TRAINING = (
    "--optimizer adam --lr 3e-3 --max-tokens 200 --num-workers 0 --distributed-world-size 1 "
    "--log-format json --cpu --ignore-unused-valid-subsets"
)


@pytest.fixture(scope="session", autouse=True)
def _no_overrides():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("FAIRSEQ_CAPS_BACKEND", raising=False)
        patch.delenv("FAIRSEQ_CAPS_PLUGINS", raising=False)
        yield


@pytest.fixture
def registry():
    """Forgets the mergers and plugins that a test registers."""
    from fairseq_caps.routing import registry

    before = registry._mergers.copy()
    yield registry
    registry._mergers = before
    registry._import_files.cache_clear()
    registry._plugins.clear()


@pytest.fixture(scope="session")
def tutorial(tmp_path_factory):
    """A folder with the files that docs/mergers.md shows, each named in its first line."""
    folder = tmp_path_factory.mktemp("tutorial")
    page = (Path(__file__).parents[1] / "docs" / "mergers.md").read_text(encoding="utf-8")
    for text, name in re.findall(r"```\w+\n(# (\w+\.\w+)\n.*?)```", page, re.DOTALL):
        (folder / name).write_text(text, encoding="utf-8")
    return folder


@pytest.fixture
def plugins(registry, tutorial, monkeypatch):
    """The tutorial's mergers, `halved` and `weighted`, in this process and in those it starts."""
    paths = os.pathsep.join(str(tutorial / name) for name in ("mine.py", "weighted.py"))
    monkeypatch.setenv("FAIRSEQ_CAPS_PLUGINS", paths)


@pytest.fixture(scope="session", autouse=True)
def _interruptible():
    """A shell's background job ignores Ctrl-C, and so would every command that a test starts."""
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


class Fairseq:
    """Runs fairseq's commands as a user does: each in its own process, with our --user-dir.

    A command is forked from a process that has imported torch and fairseq, but not the plugin.
    `python` and `run` start a new interpreter, which takes seconds longer, unless `forked` is set.
    """

    small = SMALL
    training = TRAINING
    user_dir = fairseq_caps.__path__[0]
    can_fork = sys.platform == "linux" and not torch.cuda.is_available()  # a fork loses CUDA

    def __init__(self):
        self._idle = defaultdict(list)  # warm processes, by the variables that they started with

    def flags(self, *words):
        """Strings are split at spaces; paths are kept whole."""
        flags = [part for word in words for part in (word.split() if type(word) is str else [word])]
        return [*map(str, flags), "--user-dir", self.user_dir]

    def __call__(self, command, *words, forked=True, **options):
        module = [sys.executable, "-m", f"fairseq_cli.{command}"]
        return self.run([*module, *self.flags(*words)], forked=forked, **options)

    def python(self, code, *args, **options):
        return self.run([sys.executable, "-c", code, *map(str, args)], **options)

    def run(self, argv, *, check=True, env=None, forked=False, **options):
        env = {**os.environ, "PYTHONWARNINGS": "ignore", "OMP_NUM_THREADS": "1", **(env or {})}
        options |= {"env": env, "timeout": 600}
        if forked and self.can_fork:
            done = self._fork(argv, **options)
        else:
            done = subprocess.run(argv, capture_output=True, text=True, **options)
        assert not check or done.returncode == 0, done.stdout[-500:] + done.stderr[-3000:]
        return done

    def _fork(self, argv, env, **options):
        at_start = frozenset(item for item in env.items() if item[0].startswith(READ_AT_START))
        try:
            process = self._idle[at_start].pop()
        except IndexError:
            process = WarmProcess(env)
        try:
            done = process.run(argv, env=env, **options)
        except BaseException:
            process.close()
            raise
        self._idle[at_start].append(process)
        return done

    def close(self):
        for processes in self._idle.values():
            for process in processes:
                process.close()


@pytest.fixture(scope="session")
def fairseq():
    with closing(Fairseq()) as commands:
        yield commands


@pytest.fixture(scope="session")
def data_bin(fairseq, tmp_path_factory):
    """No split's size is a multiple of 8: train 101, valid 13, valid1 3, test 10, test1 5."""
    folder = tmp_path_factory.mktemp("corpus")
    pairs = iter(sentence_pairs(132, seed=0))
    for name, count in {"train": 101, "valid": 13, "valid1": 3, "test": 10, "test1": 5}.items():
        sides = zip(*(next(pairs) for _ in range(count)), strict=True)
        for lang, lines in zip(("en", "de"), sides, strict=True):
            (folder / f"{name}.{lang}").write_text("\n".join(lines) + "\n", encoding="utf-8")
    fairseq(
        "preprocess",
        "-s en -t de --trainpref train --validpref valid,valid1 --testpref test,test1",
        "--joined-dictionary",
        cwd=folder,
    )
    return folder / "data-bin"


@pytest.fixture(scope="session")
def cases():
    return Path(__file__).parent / "cases"


@pytest.fixture(scope="session")
def shared_data():
    root = os.environ.get("FAIRSEQ_CAPS_DATA")
    if not root:
        pytest.skip("FAIRSEQ_CAPS_DATA does not name a folder of real data")
    return Path(root).resolve()


@pytest.fixture(scope="session")
def multi30k(shared_data):
    return shared_data / "multi30k"

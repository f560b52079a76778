import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import fairseq_caps
from fairseq_caps.corpora.toy import sentence_pairs

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when anything first imports it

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
    """Runs fairseq's commands as a user does: in a new process, with our --user-dir."""

    small = SMALL
    training = TRAINING
    user_dir = fairseq_caps.__path__[0]

    def flags(self, *words):
        """Strings are split at spaces; paths are kept whole."""
        flags = [part for word in words for part in (word.split() if type(word) is str else [word])]
        return [*map(str, flags), "--user-dir", self.user_dir]

    def __call__(self, command, *words, **options):
        module = [sys.executable, "-m", f"fairseq_cli.{command}"]
        return self.run([*module, *self.flags(*words)], **options)

    def python(self, code, *args, **options):
        return self.run([sys.executable, "-c", code, *map(str, args)], **options)

    def run(self, argv, *, check=True, env=None, **options):
        env = {**os.environ, "PYTHONWARNINGS": "ignore", "OMP_NUM_THREADS": "1", **(env or {})}
        done = subprocess.run(argv, capture_output=True, text=True, env=env, timeout=600, **options)
        assert not check or done.returncode == 0, done.stdout[-500:] + done.stderr[-3000:]
        return done


@pytest.fixture(scope="session")
def fairseq():
    return Fairseq()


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

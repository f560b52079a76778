import json
import multiprocessing
import os
import shutil
import zipfile

import filelock
import pytest

from fairseq_caps.cli import main
from fairseq_caps.corpora.toy import sentence_pairs
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.launch import process

RECIPE = '''
format_version = 1
seeds = [1]

[data]
corpus = "custom"
source_lang = "en"
target_lang = "de"
train = "text/train"
valid = "text/dev"
test = ["text/news", "talks=text/other"]
moses = true
vocab_size = 60

[train]
flags = """
--arch caps_transformer_tiny --encoder-layers 1 --decoder-layers 1 --share-all-embeddings
--encoder-embed-dim 16 --encoder-ffn-embed-dim 16 --dropout 0.1 --caps-backend eager
--max-source-positions 96 --optimizer adam --lr 1e-2 --num-workers 0
--max-update 94 --save-interval-updates 29 --max-tokens 200
"""
tokens_per_update = 400
average = 3

[decode]
flags = "--beam 2 --max-len-b 8 --num-workers 0"

[score]
endpoint = ["news"]

[systems]
stock.flags = "--caps-positions none"
em.flags = "--caps-routing em"
'''
UNFORKED = process.run
# The command's own code, in a process of its own, but forked from one that has imported fairseq.
FORKED = """
import importlib, os, sys, torch
torch.set_num_threads(1)
log = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
os.dup2(log, 1), os.dup2(log, 2)
os.environ["FAIRSEQ_CAPS_PLUGINS"] = command.environment.get("FAIRSEQ_CAPS_PLUGINS", "")
if command.argv[1] == "-c":
    sys.argv = ["-c", *command.argv[3:]]
    exec(command.argv[2])
else:
    sys.argv = command.argv
    importlib.import_module(sys.argv[0].replace("fairseq-", "fairseq_cli.")).cli_main()
"""
# Not fairseq_caps.models, which imports the plugins of the environment that it finds.
PRELOADED = [
    "fairseq_cli.train",
    "torch._dynamo",
    "fairseq_caps.experiment.evaluation",
    "sacremoses",
    "fairseq_caps.experiment.backends.huggingface.trainer",  # passed over if it cannot be imported
    "peft",
]


class Lab:
    """A folder with a small corpus and a recipe for it, and a run folder to be."""

    def __init__(self, root):
        self.root, self.recipe, self.out = root, root / "tiny.toml", root / "my run"
        self.commands = []

    def stock(self):
        (self.root / "text").mkdir()
        pairs = iter(sentence_pairs(480, seed=3))
        for name, count in {"train": 330, "dev": 13, "news": 75, "other": 61}.items():
            sides = zip(*(next(pairs) for _ in range(count)), strict=True)
            for lang, lines in zip(("en", "de"), sides, strict=True):
                (self.root / "text" / f"{name}.{lang}").write_text("\n".join(lines) + "\n", "utf-8")
        self.recipe.write_text(RECIPE)
        return self

    def edit(self, old, new):
        assert old in self.recipe.read_text()
        self.recipe.write_text(self.recipe.read_text().replace(old, new))

    def graft(self, flags="--max-update 4 --save-interval-updates 2 --lr 1e-5"):
        self.edit("[decode]", f'[graft]\nflags = "{flags}"\n[decode]')

    def argv(self, *words):
        return ["run", str(self.recipe), "--out", str(self.out), "--gpus", "0", *words]

    def run(self, *words):
        """`fairseq-caps run` in this process. Returns the stages that started a process."""
        return self._main(self.argv(*words))

    def decode(self, *words):
        return self._main(["decode", str(self.out), "--gpus", "0", *map(str, words)])

    def _main(self, argv):
        self.commands = []
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(process, "run", self._fork)
            main(argv)
        return self.commands

    def lines(self, system, name, seed=1):
        path = self.training(system, seed) / f"translations/{name}.txt"
        return path.read_text("utf-8").splitlines()

    def forget_settings(self):
        """Leave the results without records of their settings, as earlier releases did."""
        for path in self.out.rglob("seed*/settings.json"):
            path.unlink()
        for path in self.out.rglob("translations/*.json"):
            record = json.loads(path.read_text())
            record.pop("settings", None)
            path.write_text(json.dumps(record))

    def snapshot(self):
        """Every file of the run folder, to show that something left it alone."""
        paths = (path for path in self.out.rglob("*") if path.is_file() and path.name != ".lock")
        return {path: path.read_bytes() for path in paths}

    def refused(self, *words):
        with pytest.raises(SystemExit) as error:
            self.run(*words)
        assert "\n" not in str(error.value)
        assert not self.commands
        return str(error.value).removeprefix("error: ")

    def _fork(self, command, log, stage, tick):
        if command.argv[0] == "sh":  # a recipe's own
            return UNFORKED(command, log, stage, tick)
        self.commands.append(stage)
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(PRELOADED)
        child = context.Process(target=exec, args=(FORKED, {"command": command, "log": str(log)}))
        child.start()
        child.join()
        tick()
        if child.exitcode:
            raise UsageError(f"{stage} failed: {log.read_text()[-2000:]}")

    def training(self, system, seed=1):
        return self.out / "systems" / system / f"seed{seed}"

    def summary(self, system, seed=1):
        return json.loads((self.training(system, seed) / "training.json").read_text())

    def report(self):
        main(["report", str(self.out)])
        return json.loads((self.out / "report.json").read_text("utf-8"))


@pytest.fixture(autouse=True)
def _unrendered_plots(request, monkeypatch):
    """A report's plots are built but not saved, which takes nine tenths of its time."""
    if "rendered_plots" not in request.fixturenames:
        monkeypatch.setattr("fairseq_caps.experiment.report.plots.render", lambda *_: b"")


@pytest.fixture
def rendered_plots():
    """Ask for this to get the real files."""


@pytest.fixture(scope="session")
def new_lab():
    return lambda root: Lab(root).stock()


@pytest.fixture
def lab(tmp_path, new_lab):
    return new_lab(tmp_path)


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    """A finished run, with its checkpoints, trained once for all workers. Not to be changed."""
    shared = tmp_path_factory.getbasetemp()
    shared = shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared
    lab = Lab(shared / "original")
    with filelock.FileLock(shared / "original.lock"):
        if not lab.root.exists():
            lab.root.mkdir()
            lab.stock().run("--keep-checkpoints")
    return lab


@pytest.fixture
def finished(original, tmp_path):
    """That run, copied to another place."""
    return Lab(shutil.copytree(original.root, tmp_path / "moved"))


@pytest.fixture(scope="session")
def damage():
    """Changes one byte of a checkpoint's largest tensor, and not the file's length."""

    def damage(path):
        with zipfile.ZipFile(path) as archive:
            tensors = (one for one in archive.infolist() if "/data/" in one.filename)
            largest = max(tensors, key=lambda one: one.file_size)
        content = bytearray(path.read_bytes())
        content[largest.header_offset + largest.file_size // 2 + 100] ^= 1
        path.unlink()  # it may have other links
        path.write_bytes(content)

    return damage


@pytest.fixture(scope="session")
def same_weights():
    import torch

    import fairseq_caps.models  # noqa: F401

    def same(first, second):
        a, b = (torch.load(path)["model"] for path in (first, second))
        names = [name for name in a if "_float_tensor" not in name]  # uninitialised, upstream
        return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in names)

    return same

"""A tiny model through fairseq's own commands, in fp16: train, resume and decode."""

import json
import math
import re
import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import fairseq_caps
from fairseq_caps.check.results import CheckError, Finding, attempt
from fairseq_caps.corpora.toy import sentence_pairs
from fairseq_caps.experiment.launch import process
from fairseq_caps.experiment.launch.hardware import Slot
from fairseq_caps.experiment.launch.ranks import free_port
from fairseq_caps.routing.kernels import BACKEND_VARIABLE

UPDATES = 40
SENTENCES = {"train": 1500, "valid": 50, "test": 21}
TIMEOUT = 180  # seconds for one command; ranks that cannot reach each other would wait for long
_TRAINING = f"""
    --arch caps_transformer_tiny --encoder-layers 1 --decoder-layers 1 --share-all-embeddings
    --encoder-embed-dim 64 --encoder-ffn-embed-dim 64 --caps-routing em --caps-positions all
    --optimizer adam --lr 5e-3 --max-tokens 256 --max-update {UPDATES} --fp16-init-scale 4
    --save-interval-updates {UPDATES // 2} --log-interval 1 --log-format json
""".split()
_DECODING = ["--beam", "4", "--max-len-b", "20", "--distributed-world-size", "1"]


def findings(slot: Slot) -> Iterator[Finding]:
    """Run the steps in turn, up to the first failure. After one, the folder stays for its logs."""
    trial = _Trial(slot, Path(tempfile.mkdtemp(prefix="fairseq-caps-check-")))
    for step in (trial.prepare, trial.train, trial.resume, trial.decode):
        finding = attempt("commands", step.__name__, step)
        yield finding
        if finding.status == "failed":
            return
    shutil.rmtree(trial.folder)


class _Trial:
    def __init__(self, slot: Slot, folder: Path) -> None:
        self.slot, self.folder, self.valid_loss = slot, folder, math.nan

    def prepare(self) -> str:
        pairs = iter(sentence_pairs(sum(SENTENCES.values()), seed=0))
        words = ["-s", "en", "-t", "de", "--joined-dictionary", "--destdir", self._path("data")]
        for split, count in SENTENCES.items():
            sides = zip(*(next(pairs) for _ in range(count)), strict=True)
            for language, lines in zip(("en", "de"), sides, strict=True):
                (self.folder / f"{split}.{language}").write_text("\n".join(lines) + "\n", "utf-8")
            words += [f"--{split}pref", self._path(split)]
        self._run("prepare", ["fairseq-preprocess", *words])
        return f"{SENTENCES['train']:,} synthetic pairs"

    def train(self) -> str:
        losses, self.valid_loss = self._train("train")
        outcome = f"the loss went from {losses[1]:.2f} to {self.valid_loss:.2f}"
        if not self.valid_loss < losses[1] - 1:
            raise self._failure("train", outcome)
        return f"in fp16 on {self.slot}; {outcome}"

    def resume(self) -> str:
        (halfway,) = self.folder.glob(f"train/checkpoint_*_{UPDATES // 2}.pt")
        losses, valid_loss = self._train("resume", "--restore-file", str(halfway))
        if min(losses) <= UPDATES // 2:
            raise self._failure("resume", f"it began at update {min(losses)}")
        outcome = f"loss {valid_loss:.3f}, and {self.valid_loss:.3f} unbroken"
        if not abs(valid_loss - self.valid_loss) < 0.05:  # a GPU's sums do not repeat to the bit
            raise self._failure("resume", outcome)
        return outcome

    def decode(self) -> str:
        tuned, reference = (self._mean_score(backend) for backend in ("tuned", "reference"))
        outcome = f"mean score {tuned:.3f}, and {reference:.3f} by the equations"
        if not abs(tuned - reference) < 0.05:
            raise self._failure("decode-tuned", outcome)
        return outcome

    def _train(self, name: str, *more: str) -> tuple[dict[int, float], float]:
        """Train, and return the loss at each update and the last validation loss."""
        words = [*_TRAINING, *more, "--save-dir", self._path(name)]
        words += ["--distributed-world-size", str(self.slot.ranks)]
        if self.slot.ranks > 1:
            words += ["--distributed-init-method", f"tcp://127.0.0.1:{free_port()}"]
        if not self.slot.gpus:
            words += ["--fp16-no-flatten-grads"]  # flat ones need a GPU
        log = self._fairseq(name, "fairseq-train", words)
        records = list(map(json.loads, re.findall(r'\{"epoch".*\}$', log, re.MULTILINE)))
        losses = {int(row["num_updates"]): float(row["loss"]) for row in records if "loss" in row}
        if max(losses, default=0) != UPDATES:
            raise self._failure(name, f"it made {max(losses, default=0)} of {UPDATES} updates")
        return losses, [float(row["valid_loss"]) for row in records if "valid_loss" in row][-1]

    def _mean_score(self, backend: str) -> float:
        name = f"decode-{backend}"
        words = ["--path", self._path("resume/checkpoint_last.pt"), *_DECODING]
        log = self._fairseq(name, "fairseq-generate", words, **{BACKEND_VARIABLE: backend})
        scores = list(map(float, re.findall(r"^H-\d+\t(\S+)", log, re.MULTILINE)))
        if len(scores) != SENTENCES["test"]:
            raise self._failure(name, f"it gave {len(scores)} of {SENTENCES['test']} translations")
        return statistics.fmean(scores)

    def _fairseq(self, name: str, program: str, words: list[str], **environment: str) -> str:
        argv = [program, self._path("data"), "--user-dir", fairseq_caps.__path__[0], *words]
        argv += ["--fp16", "--num-workers", "0", *([] if self.slot.gpus else ["--cpu"])]
        return self._run(name, argv, **environment)

    def _run(self, name: str, argv: list[str], **environment: str) -> str:
        deadline = time.monotonic() + TIMEOUT

        def tick() -> None:
            if time.monotonic() > deadline:
                raise self._failure(name, f"{argv[0]} had not ended after {TIMEOUT} seconds")

        command = process.Command(argv, self.slot.environment() | environment)
        process.run(command, log := self.folder / f"{name}.log", argv[0], tick)
        return log.read_text("utf-8", errors="replace")

    def _path(self, name: str) -> str:
        return str(self.folder / name)

    def _failure(self, name: str, what: str) -> CheckError:
        return CheckError(f"{what} (log: {self._path(name)}.log)")

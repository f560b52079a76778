"""The recipe's own command for scoring, such as COMET's."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fairseq_caps import files
from fairseq_caps.corpora import EvalSet
from fairseq_caps.display import progress
from fairseq_caps.display.escaping import escape_terminal
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.launch import process
from fairseq_caps.experiment.launch.hardware import Slot
from fairseq_caps.experiment.launch.process import Command
from fairseq_caps.experiment.store import scores
from fairseq_caps.experiment.store.training import SCORES, Training
from fairseq_caps.text.lines import read_lines

_TRIED = 3  # sentences


@dataclass(frozen=True)
class Scorer:
    text: str  # for the shell. Paths reach it as variables, so none is ever read as shell code.
    folder: Path  # in which it starts

    def command(
        self, slot: Slot, source: Path, reference: Path, output: Path, out: Path
    ) -> Command:
        paths = {"SOURCE": source, "REFERENCE": reference, "HYPOTHESIS": output, "SCORES": out}
        environment = slot.alone().environment() | {name: str(one) for name, one in paths.items()}
        return Command(["sh", "-c", self.text], environment, self.folder)

    def score(
        self, training: Training, chosen: EvalSet, slot: Slot, tick: Callable[[], None]
    ) -> None:
        texts = chosen.source, chosen.references[0], training.output(chosen.name)
        stage = f"[score] command on {chosen.name} of {training}"
        with files.atomic(training.output(chosen.name, SCORES)) as out:
            log = training.output(chosen.name, f"{SCORES}.log")
            _run(self.command(slot, *texts, out), chosen.segments, log, stage, tick)

    def try_out(self, valid: EvalSet, slot: Slot, log: Path) -> None:
        """On a few references, so that a mistake in it costs no training."""
        with tempfile.TemporaryDirectory(prefix="fairseq-caps-") as name:
            paths = [Path(name, one) for one in ("source", "reference", "hypothesis", "scores")]
            for path, whole in zip(paths, (valid.source, *valid.references[:1] * 2), strict=False):
                files.write_text(path, "".join(f"{line}\n" for line in read_lines(whole)[:_TRIED]))
            count = min(_TRIED, valid.segments)
            _run(self.command(slot, *paths), count, log, "trying [score] command", lambda: None)
        log.unlink()


def _run(command: Command, count: int, log: Path, stage: str, tick: Callable[[], None]) -> None:
    out = Path(command.environment["SCORES"])
    for path in (log, out):
        path.unlink(missing_ok=True)
    with progress.task(stage):
        process.run(command, log, stage, tick)
    try:
        if not out.exists():
            raise UsageError('it wrote nothing to "$SCORES"')
        scores.read_external_scores(out, count, "$SCORES")
    except UsageError as error:
        # In a pipeline, the program that failed need not be the one whose status counts.
        printed = log.read_text(errors="replace").partition(str(command))[2].strip()
        last = f"; it printed: {escape_terminal(printed.splitlines()[-1][:300])}" if printed else ""
        raise UsageError(f"{stage} failed: {error}{last} (log: {log})") from None

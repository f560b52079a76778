"""The recipe's own command for scoring, such as COMET's."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fairseq_caps import files
from fairseq_caps.corpora import EvalSet
from fairseq_caps.display import progress
from fairseq_caps.display.escaping import escape_terminal
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.launch import process
from fairseq_caps.experiment.launch.jobs import Job
from fairseq_caps.experiment.store import scores
from fairseq_caps.experiment.store.run import Run
from fairseq_caps.experiment.store.training import SCORES, Training
from fairseq_caps.text.lines import read_lines

_VARIABLES = ("SOURCE", "REFERENCE", "HYPOTHESIS", "SCORES")
_TRIAL_SENTENCES = 3


@dataclass(frozen=True)
class ExternalMetric:
    command: str  # for the shell. Paths reach it as variables, so none is read as shell code.
    folder: Path  # in which it starts

    @classmethod
    def of(cls, run: Run) -> "ExternalMetric | None":
        """Give the run's metric, if it has one. An earlier release's run recorded no folder."""
        if not (command := run.recipe.score.command):
            return None
        if not (folder := run.command_folder or Path.cwd()).is_dir():
            raise UsageError(
                f"[score] command starts in {folder}, which is gone; give the run command again, "
                "with the recipe where it now is"
            )
        return cls(command, folder)

    def score(self, training: Training, eval_set: EvalSet, job: Job) -> None:
        name = eval_set.name
        texts = eval_set.source, eval_set.references[0], training.output(name)
        log, stage = training.output(name, f"{SCORES}.log"), f"on {name} of {training}"
        with files.atomic(training.output(name, SCORES)) as out:
            self._run([*texts, out], eval_set.segments, log, f"[score] command {stage}", job)

    def try_out(self, valid: EvalSet, job: Job, log: Path) -> None:
        """Score a few references, so that a mistake in the command costs no training."""
        count = min(_TRIAL_SENTENCES, valid.segments)
        with tempfile.TemporaryDirectory(prefix="fairseq-caps-") as folder:
            paths = [Path(folder, name.lower()) for name in _VARIABLES]
            texts = valid.source, valid.references[0], valid.references[0]
            for path, text in zip(paths, texts, strict=False):
                files.write_lines(path, read_lines(text)[:count])
            self._run(paths, count, log, "trying [score] command", job)
        log.unlink()

    def _run(self, paths: Sequence[Path], count: int, log: Path, stage: str, job: Job) -> None:
        """Run the command on a path for each of its variables, and check its `count` numbers."""
        environment = job.slot.first_device().environment()
        environment |= dict(zip(_VARIABLES, map(str, paths), strict=True))
        command = process.Command(["sh", "-c", self.command], environment, self.folder)
        out = paths[-1]
        for path in (log, out):
            path.unlink(missing_ok=True)
        with progress.task(stage):
            process.run(command, log, stage, job.check_interrupt)
        try:
            if not out.exists():
                raise UsageError('it wrote nothing to "$SCORES"')
            scores.read_external_scores(out, count, "$SCORES")
        except UsageError as error:
            # In a pipeline, the program that failed need not be the one whose status counts.
            printed = (
                log.read_text(errors="replace").partition(str(command))[2].strip().splitlines()
            )
            last = f"; it printed: {escape_terminal(printed[-1][:300])}" if printed else ""
            raise UsageError(f"{stage} failed: {error}{last} (log: {log})") from None

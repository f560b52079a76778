"""A whole run: prepare, then every training on the slots that there are, then the report."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from fairseq_caps import files
from fairseq_caps.corpora import EvalSet
from fairseq_caps.corpora.prepared import settings_of
from fairseq_caps.display.progress import say
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment import report
from fairseq_caps.experiment.launch.jobs import side_by_side
from fairseq_caps.experiment.launch.schedule import Schedule
from fairseq_caps.experiment.launch.stages import Stages
from fairseq_caps.experiment.spec import scan
from fairseq_caps.experiment.store import changes, plugins, recipe_files, reuse, scores
from fairseq_caps.experiment.store.data import prepare_or_check
from fairseq_caps.experiment.store.run import RECORD, Run, check_ours
from fairseq_caps.experiment.store.source import Source


def execute(
    schedule: Schedule,
    recipe_file: Path,
    source: Source,
    originals: dict[str, Path],
    others: Sequence[Run],
    keep_checkpoints: bool,
) -> str:
    """Do what neither this run nor one of `others` has done, and return the results as text."""
    run = asked = schedule.asked
    root = asked.root
    check_ours(root)
    root.mkdir(parents=True, exist_ok=True)
    with files.exclusive(root):
        if (root / RECORD).exists():
            run = changes.continued(Run.open(root), asked, schedule.slots[0].ranks)
        if others and run.fingerprint is None:  # their data must come out again
            run = dataclasses.replace(run, text_rules=others[0].text_rules)
        run.save()
        if recipe_file.resolve() != (root / "recipe.toml").resolve():
            files.write_text(root / "recipe.toml", recipe_files.read_text(recipe_file))
        plugins.copy_into(run, originals)
        data = prepare_or_check(run, source)
        for warning in scores.ceilings(run.setup, data)[1]:
            say(f"warning: {warning}")
        rules = settings_of(data).rules
        run = dataclasses.replace(
            run, fingerprint=data.fingerprint, valid=data.valid.name, text_rules=rules
        )
        run.save()

        # In a scan, test sets wait for the winner.
        sets = list(dict.fromkeys([data.valid, *([] if run.recipe.scan else run.test_sets(data))]))
        for other in others:
            reuse.take(run, other, asked.starts_and_trainings, [one.name for one in sets])
        stages = Stages(data, schedule.world, keep_checkpoints)
        try:
            _train_and_translate(schedule, stages, sets)
            if run.recipe.scan:
                _test_the_winner(run, schedule, stages)
        except (UsageError, OSError):
            with contextlib.suppress(UsageError, OSError):  # the first cause is the one to tell
                report.write(run)
            raise
        say("scoring, and writing the report")
        return report.write(run)


def _train_and_translate(schedule: Schedule, stages: Stages, sets: Sequence[EvalSet]) -> None:
    asked = schedule.asked
    if waiting := sum(not training.trained for training in asked.starts_and_trainings):
        say(
            f"{waiting} of {len(asked.starts_and_trainings)} trainings to do, {schedule}; "
            f"logs are under {asked.root / 'systems'}"
        )
    side_by_side(stages, schedule.slots, asked.starts, [])
    side_by_side(stages, schedule.slots, asked.trainings, sets)


def _test_the_winner(run: Run, schedule: Schedule, stages: Stages) -> None:
    if winner := scores.scan_winner(run, scores.on_validation_set(run, stages.data)):
        say(f"{winner} is best on {run.valid}, so it and the baseline translate the test sets")
        tested = [one for one in run.trainings if scan.is_tested(run.recipe, one.system, winner)]
        side_by_side(stages, schedule.slots, tested, stages.data.tests)

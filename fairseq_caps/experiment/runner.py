"""A whole run: prepare, then every training on the slots that there are, then the report."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fairseq_caps import files
from fairseq_caps.corpora import EvalSet, Prepared
from fairseq_caps.corpora.prepared import settings_of
from fairseq_caps.display.progress import say
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment import report
from fairseq_caps.experiment.launch import estimate, jobs, lengths
from fairseq_caps.experiment.launch.outside import Scorer
from fairseq_caps.experiment.launch.schedule import Schedule
from fairseq_caps.experiment.launch.stages import Keep, Stages
from fairseq_caps.experiment.spec import scan
from fairseq_caps.experiment.store import changes, extension, plugins, recipe_files, reuse, scores
from fairseq_caps.experiment.store.data import prepare_or_check
from fairseq_caps.experiment.store.run import RECORD, Run, check_ours
from fairseq_caps.experiment.store.source import Source


@dataclass(frozen=True)
class Order:
    """One `fairseq-caps run`."""

    schedule: Schedule
    recipe_file: Path
    source: Source
    originals: dict[str, Path]  # of the plugins
    others: Sequence[Run]  # to take finished trainings from
    keep: Keep


def execute(order: Order) -> str:
    """Do what neither this run nor another has done, and return the results as text."""
    schedule = order.schedule
    with _claimed(order) as (stored, run):
        stages = None
        if stored and extension.is_longer(stored, run.config):
            # All that could refuse it comes before its results are set aside.
            data = prepare_or_check(run, order.source)
            stages = _stages(order, run, data, run.command_folder, will_train=True)
            run = extension.reopen(stored, run)
            schedule = dataclasses.replace(schedule, asked=run)  # every training alike
        if stored:
            changes.drop_outdated_scores(stored, run)
        run, data = _prepare(run, order)
        if stages:
            report.write(run)  # or the old verdict would stand until the end
        # In a scan, test sets wait for the winner.
        sets = list(dict.fromkeys([data.valid, *([] if run.recipe.scan else run.test_sets(data))]))
        for other in order.others:
            reuse.take(run, other, schedule.asked.starts_and_trainings, [one.name for one in sets])
        stages = stages or _stages(order, schedule.asked, data, run.command_folder)
        try:
            _train_and_translate(schedule, stages, sets)
            if run.recipe.scan:
                _test_the_winner(run, schedule, stages)
        except (UsageError, OSError):
            with contextlib.suppress(UsageError, OSError):  # the first cause is the one to tell
                report.write(run)
            raise
        say("scoring, and writing the report")
        summary = report.write(run)
        if all(one.diverged for one in run.trainings):
            raise UsageError(
                f"every training diverged; try a lower --lr (log: {run.trainings[0].log})"
            )
        return summary


def measure(order: Order) -> str:
    """Prepare the data, and return what the recipe would take. No result is touched."""
    with _claimed(order) as (stored, run):
        if stored and stored.started():
            data = prepare_or_check(run, order.source)
        else:
            run, data = _prepare(run, order)
        if order.others:
            say("note: this counts the trainings that --reuse would save, too")
        is_longer = bool(stored and extension.is_longer(stored, run.config))
        schedule = dataclasses.replace(order.schedule, asked=run) if is_longer else order.schedule
        stages = _stages(order, schedule.asked, data, run.command_folder)
        return estimate.for_recipe(schedule, stages, order.originals, is_longer=is_longer)


@contextlib.contextmanager
def _claimed(order: Order) -> Iterator[tuple[Run | None, Run]]:
    """Hold the folder. Gives the run that it has, and that run with the order added."""
    asked = order.schedule.asked
    check_ours(asked.root)
    asked.root.mkdir(parents=True, exist_ok=True)
    with files.exclusive(asked.root):
        stored = Run.open(asked.root) if (asked.root / RECORD).exists() else None
        ranks = order.schedule.slots[0].ranks
        run = changes.continued(stored, asked, ranks) if stored else asked
        home = order.recipe_file.resolve().parent
        if stored and home == stored.root.resolve():  # the run's copy of a recipe from elsewhere
            home = stored.command_folder or home
        yield (
            stored,
            dataclasses.replace(run, command_folder=home if run.recipe.score.command else None),
        )


def _prepare(run: Run, order: Order) -> tuple[Run, Prepared]:
    if order.others and run.fingerprint is None:  # their data must come out again
        run = dataclasses.replace(run, text_rules=order.others[0].text_rules)
    run.save()
    if order.recipe_file.resolve() != (run.root / "recipe.toml").resolve():
        files.write_text(run.root / "recipe.toml", recipe_files.read_text(order.recipe_file))
    plugins.copy_into(run, order.originals)
    data = prepare_or_check(run, order.source, is_reused=bool(order.others))
    for warning in scores.ceilings(run.config, data)[1]:
        say(f"warning: {warning}")
    rules = settings_of(data).rules
    run = dataclasses.replace(
        run, fingerprint=data.fingerprint, valid=data.valid.name, text_rules=rules
    )
    run.save()
    return run, data


def _stages(
    order: Order, asked: Run, data: Prepared, home: Path | None, *, will_train: bool = False
) -> Stages:
    """After the checks that need the data."""
    lengths.check(asked, data, dict.fromkeys([data.valid, *asked.test_sets(data)]))
    command = asked.recipe.score.command
    scorer = Scorer(command, home) if command and home else None
    if scorer and (will_train or not all(training.trained for training in asked.trainings)):
        scorer.try_out(data.valid, order.schedule.slots[0], asked.root / "scores.log")
    return Stages(data, order.schedule.world, order.keep, scorer)


def _train_and_translate(schedule: Schedule, stages: Stages, sets: Sequence[EvalSet]) -> None:
    asked = schedule.asked
    if waiting := sum(not training.trained for training in asked.starts_and_trainings):
        say(
            f"{waiting} of {len(asked.starts_and_trainings)} trainings to do, {schedule}; "
            f"logs are under {asked.root / 'systems'}"
        )
    jobs.complete(stages, schedule.slots, asked.starts, [])
    jobs.complete(stages, schedule.slots, asked.trainings, sets)


def _test_the_winner(run: Run, schedule: Schedule, stages: Stages) -> None:
    if winner := scores.scan_winner(run, scores.on_validation_set(run, stages.data)):
        say(f"{winner} is best on {run.valid}, so it and the baseline translate the test sets")
        tested = [one for one in run.trainings if scan.is_tested(run.recipe, one.system, winner)]
        jobs.complete(stages, schedule.slots, tested, stages.data.tests)

"""A whole run: prepare, then every training on the slots that there are, then the report."""

import contextlib
import dataclasses
import queue
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from fairseq_caps import files
from fairseq_caps.display.progress import say
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment import changes, data, folder, hardware, recipe, report, reuse, scan
from fairseq_caps.experiment.folder import Run, Training
from fairseq_caps.experiment.hardware import Slot
from fairseq_caps.experiment.plan import Plan
from fairseq_caps.experiment.stages import Stages


def execute(
    plan: Plan,
    recipe_file: Path,
    source: data.Source,
    *,
    keep_checkpoints: bool,
    others: Sequence[Run] = (),
) -> str:
    """Do what neither this run nor one of `others` has done, and return the results as text."""
    folder.check_ours(plan.out)
    plan.out.mkdir(parents=True, exist_ok=True)
    with files.exclusive(plan.out):
        run = Run(plan.out, plan.setup, plan.trainings, None, None)
        if (plan.out / folder.RECORD).exists():
            run = changes.continued(Run.open(plan.out), plan)
        run.save()
        if recipe_file.resolve() != (plan.out / "recipe.toml").resolve():
            files.write_text(plan.out / "recipe.toml", recipe.read_text(recipe_file))
        prepared = data.ensure(run, source)
        run = dataclasses.replace(run, fingerprint=prepared.fingerprint, valid=prepared.valid.name)
        run.save()

        # In a scan, test sets wait for the winner.
        sets = (prepared.valid, *(() if plan.setup.recipe.scan else prepared.tests))
        for other in others:
            reuse.take(run, other, [*plan.starts, *plan.trainings], [one.name for one in sets])
        stages = Stages(plan.setup, prepared, plan.world, keep_checkpoints)
        try:
            _train_and_translate(run, plan, stages)
        except (UsageError, OSError):
            with contextlib.suppress(UsageError, OSError):  # the first cause is the one to tell
                report.write(run)
            raise
        say("scoring, and writing the report")
        return report.write(run)


def _train_and_translate(run: Run, plan: Plan, stages: Stages) -> None:
    valid, tests = stages.data.valid.name, [one.name for one in stages.data.tests]
    is_scan = run.setup.recipe.scan
    planned = [*plan.starts, *plan.trainings]
    waiting = sum(not training.trained for training in planned)
    if waiting:
        say(
            f"{waiting} of {len(planned)} trainings to do, {len(plan.slots)} at a time, "
            f"on {hardware.describe(plan.slots[0])} each; logs are under {plan.out / 'systems'}"
        )
    _side_by_side(stages, plan.slots, plan.starts, [])
    _side_by_side(stages, plan.slots, plan.trainings, [valid] if is_scan else [valid, *tests])
    if is_scan:
        winner = scan.winner(run, valid, scan.validation_bleu(run, stages.data))
        if winner:
            say(f"{winner} is best on {valid}, so it and the baseline translate the test sets")
            finalists = (run.setup.recipe.baseline, winner)
            chosen = [training for training in run.trainings if training.system in finalists]
            _side_by_side(stages, plan.slots, chosen, tests)


def _side_by_side(
    stages: Stages, slots: list[Slot], trainings: list[Training], set_names: Sequence[str]
) -> None:
    """After a failure nothing new starts, but what is running may finish."""
    waiting: queue.SimpleQueue[Training] = queue.SimpleQueue()
    for training in trainings:
        waiting.put(training)
    failed = threading.Event()

    def work(slot: Slot) -> None:
        while not failed.is_set() and not stages.interrupted.is_set():
            try:
                stages.complete(waiting.get_nowait(), slot, set_names)
            except queue.Empty:
                return
            except BaseException as error:
                failed.set()
                if len(slots) > 1 and not stages.interrupted.is_set():
                    say(f"{error}; stopping once the other jobs have finished")
                raise

    with ThreadPoolExecutor(len(slots)) as pool:
        try:
            jobs = [pool.submit(work, slot) for slot in slots]
            wait(jobs)
        except KeyboardInterrupt:
            stages.interrupted.set()
            say("interrupted; the same command goes on from the last checkpoint")
            raise
    for job in jobs:
        job.result()

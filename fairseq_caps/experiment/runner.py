"""A whole run: prepare the data, train and evaluate on the slots that there are, and report."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

from fairseq_caps import files
from fairseq_caps.corpora import EvalSet, Prepared
from fairseq_caps.corpora.prepared import settings_of
from fairseq_caps.display.progress import say
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment import estimate, extension, report, reuse, validity
from fairseq_caps.experiment.backends import get_backend
from fairseq_caps.experiment.evaluation import evaluate
from fairseq_caps.experiment.external_metric import ExternalMetric
from fairseq_caps.experiment.launch.jobs import Job, side_by_side
from fairseq_caps.experiment.request import Keep, RunRequest
from fairseq_caps.experiment.store import origin, plugins, recipe_files, scores
from fairseq_caps.experiment.store.data import prepare_or_check
from fairseq_caps.experiment.store.run import RECORD, Run, check_is_run_folder_or_empty
from fairseq_caps.experiment.store.training import Training, remove_checkpoints


def execute(request: RunRequest) -> str:
    """Do what neither this run nor a reused one has done, and return the results as text."""
    with _hold_folder(request) as (stored, run):
        # `stored` is the folder's run so far, `run` adds the request, and `asked` is to do now.
        is_extended = stored is not None and extension.is_longer(stored, run.config)
        if stored and is_extended:
            # Everything that could refuse the extension comes before results are set aside.
            _check_with_data(request, run, prepare_or_check(run, request.source), will_train=True)
            run = extension.reopen(stored, run)
        if stored:
            validity.drop_outdated_scores(stored, run)
        run, data = _prepare(run, request)
        if is_extended:
            report.write(run)  # or the old verdict would stand until the end
        # An extension applies to every training, whichever systems and seeds are asked for.
        asked = run if is_extended else _narrowed(run, request)
        # Validation comes first, to choose the length penalty. A scan's tests wait for its winner.
        sets = list(dict.fromkeys([data.valid, *([] if run.recipe.scan else run.test_sets(data))]))
        _take_reused(request, run, [*asked.starts, *asked.trials], [data.valid])
        if not asked.trials:
            _take_reused(request, run, asked.trainings, sets)
        if not is_extended:
            will_train = not all(training.trained for training in asked.trainings)
            _check_with_data(request, asked, data, will_train=will_train)
        try:
            _announce(request, asked)
            _complete(request, asked, asked.starts, data, [])  # a graft needs its start finished
            if asked.trials:
                run = _choose_rates(request, run, asked, data)
                asked = _narrowed(run, request)
                _take_reused(request, run, asked.trainings, sets)
            _complete(request, asked, asked.trainings, data, sets)
            if run.recipe.scan:
                _test_scan_winner(request, run, data)
        except (UsageError, OSError):
            with contextlib.suppress(UsageError, OSError):  # the first cause is the one to tell
                report.write(run)
            raise
        say("scoring, and writing the report")
        summary = report.write(run)
        if all(training.diverged for training in run.trainings):
            log = run.trainings[0].log
            raise UsageError(f"every training diverged; try a lower --lr (log: {log})")
        return summary


def estimate_cost(request: RunRequest) -> str:
    """Prepare the data, and return what the recipe would take. No result is touched."""
    with _hold_folder(request) as (stored, run):
        if stored and stored.started():
            data = prepare_or_check(run, request.source)
        else:
            run, data = _prepare(run, request)
        if request.reuse:
            say("note: this counts the trainings that --reuse would save, too")
        is_extended = stored is not None and extension.is_longer(stored, run.config)
        asked = run if is_extended else _narrowed(run, request)
        due = [training for training in (*asked.starts, *asked.trials) if not training.trained]
        due += [training for training in asked.trainings if is_extended or not training.trained]
        if not due:
            return f"Every training in {run.root} is finished."
        _check_with_data(request, asked, data, will_train=True)
        return estimate.describe(request, due, data)


@contextlib.contextmanager
def _hold_folder(request: RunRequest) -> Iterator[tuple[Run | None, Run]]:
    """Lock the folder. Yield its stored run, or None, and that run merged with the request."""
    root = request.run.root
    check_is_run_folder_or_empty(root)
    root.mkdir(parents=True, exist_ok=True)
    with files.exclusive(root):
        stored = Run.open(root) if (root / RECORD).exists() else None
        run = validity.merge(stored, request.run, request.slots[0].ranks) if stored else request.run
        home = request.recipe_file.resolve().parent
        if stored and home == root.resolve():  # the run's copy of a recipe from elsewhere
            home = stored.command_folder or home
        command_folder = home if run.recipe.score.command else None
        yield stored, dataclasses.replace(run, command_folder=command_folder)


def _narrowed(run: Run, request: RunRequest) -> Run:
    """Keep only the trainings that this command asks for."""
    return dataclasses.replace(run, systems_and_seeds=request.run.systems_and_seeds)


def _prepare(run: Run, request: RunRequest) -> tuple[Run, Prepared]:
    """Store the run with its recipe, plugins and data."""
    if request.reuse and run.fingerprint is None:  # --reuse needs identical data
        run = dataclasses.replace(run, preprocessing_version=request.reuse[0].preprocessing_version)
    run.save()
    if request.recipe_file.resolve() != (run.root / "recipe.toml").resolve():
        files.write_text(run.root / "recipe.toml", recipe_files.read_text(request.recipe_file))
    plugins.copy_into(run, request.plugin_files)
    data = prepare_or_check(run, request.source, is_reused=bool(request.reuse))
    for warning in scores.ceilings(run, data)[1]:
        say(f"warning: {warning}")
    if request.origin:
        origin.copy_into(run, functools.partial(_copy_origin, request.origin, run))
    version = settings_of(data).preprocessing_version
    run = dataclasses.replace(
        run, fingerprint=data.fingerprint, valid=data.valid.name, preprocessing_version=version
    )
    run.save()
    return run, data


def _copy_origin(source: origin.Source, run: Run, target: Path) -> None:
    backend = get_backend(run.recipe.model)
    origin.require(source)
    if (identity := backend.identify(source)) != run.config.origin:
        raise UsageError(f"this run started from {run.config.origin}, but {source} is {identity}")
    backend.copy_origin(source, target)


def _check_with_data(request: RunRequest, run: Run, data: Prepared, *, will_train: bool) -> None:
    """Check the lengths of the sentences, and try the external metric before any training."""
    get_backend(run.recipe.model).check_data(run, data)
    if will_train and (metric := ExternalMetric.of(run)):
        metric.try_out(data.valid, Job(request.slots[0]), run.root / "scores.log")


def _take_reused(
    request: RunRequest, run: Run, wanted: list[Training], sets: Sequence[EvalSet]
) -> None:
    for other in request.reuse if wanted else ():
        reuse.take(run, other, wanted, [eval_set.name for eval_set in sets])


def _announce(request: RunRequest, run: Run) -> None:
    if waiting := sum(not training.trained for training in run.all_trainings):
        say(
            f"{waiting} of {len(run.all_trainings)} trainings to do, "
            f"{request.describe_slots()}; logs are under {run.root / 'systems'}"
        )


def _choose_rates(request: RunRequest, run: Run, asked: Run, data: Prepared) -> Run:
    """Try each learning rate, and store each system's best on the validation set."""
    _complete(request, asked, asked.trials, data, [data.valid])
    config, measure = run.config, scores.measure_of(run.config)
    for system in dict.fromkeys(trial.system for trial in asked.trials):
        if not (by_rate := scores.of_rates(asked, data, system)):
            raise UsageError(f"{system} diverged at every learning rate; give lower ones")
        best = (min if measure.lower_is_better else max)(by_rate, key=by_rate.__getitem__)
        say(f"{system}: --lr {best} has the best {measure.title} on {data.valid.name}")
        config = config.with_rate(system, best)
    run = dataclasses.replace(run, config=config)
    run.save()
    return run


def _complete(
    request: RunRequest,
    run: Run,
    trainings: list[Training],
    data: Prepared,
    sets: Sequence[EvalSet],
) -> None:
    """Bring these trainings to their end and evaluate them, skipping whatever is done."""
    metric = ExternalMetric.of(run)

    def complete(training: Training, job: Job) -> None:
        # A trial is never extended, so it needs no checkpoint.
        keep = "none" if training.trial_rate and request.keep == "one" else request.keep
        reuse.share_untouched(training, run, [eval_set.name for eval_set in sets])
        if not training.trained:
            _train(training, job, keep)
        _remove_spare_files(training, keep)
        evaluate(training, job, data=data, sets=sets, metric=metric)

    side_by_side(complete, trainings, request.slots, request.world)


def _train(training: Training, job: Job, keep: Keep) -> None:
    summary = get_backend(training.config.recipe.model).train(training, job)
    # A diverged training keeps its checkpoints, since nothing else holds those weights.
    summary.checkpoints_kept = summary.diverged or keep == "all"
    summary.write(training.summary_file)
    if summary.diverged:
        return say(f"{training} diverged, and counts as translating nothing (log: {training.log})")
    message = f"{training}: trained for {summary.updates:,} updates"
    if training.config.recipe.train.weights == "best" and summary.averaged_updates:
        message += f", best after {summary.averaged_updates[0]:,}"
    if summary.valid_loss is not None:
        message += f", validation loss {summary.valid_loss:.3f}"
    say(message)


def _remove_spare_files(training: Training, keep: Keep) -> None:
    """Delete a finished training's checkpoints, except those that are to be kept."""
    training.grafted.unlink(missing_ok=True)
    summary = training.summary()
    if summary.checkpoints_kept and keep != "none":
        return
    if summary.resume_name and (kept := training.checkpoints / summary.resume_name).exists():
        kept.replace(training.resume_file)
    if keep == "none":
        training.resume_file.unlink(missing_ok=True)
    remove_checkpoints(training.checkpoints)
    with contextlib.suppress(OSError):  # it holds files of the user's, or is gone already
        training.checkpoints.rmdir()


def _test_scan_winner(request: RunRequest, run: Run, data: Prepared) -> None:
    if winner := scores.scan_winner(run, scores.on_validation_set(run, data)):
        say(f"{winner} is best on {run.valid}, so it and the baseline translate the test sets")
        tested = [t for t in run.trainings if run.recipe.is_tested(t.system, winner)]
        _complete(request, run, tested, data, data.tests)

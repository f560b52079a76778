"""The one rule for what a run folder's results are still good for.

Each result has a record of the settings that it depends on; `spec/settings.py` lists them. If the
record agrees with what is asked, the result is kept, or taken from another run by `reuse.py`. If
only the length has grown, `extension.py` resumes the training. Any other difference is refused by
name. So a setting is free until a result depends on it, and a mistyped flag that stopped the first
training can simply be corrected.
"""

import dataclasses
from collections.abc import Iterator

from fairseq_caps.errors import UsageError
from fairseq_caps.experiment import extension
from fairseq_caps.experiment.spec import flags, settings
from fairseq_caps.experiment.spec.config import ResolvedConfig
from fairseq_caps.experiment.store.run import Run
from fairseq_caps.experiment.store.training import SCORES, Training


def training_differences(
    existing: Training, wanted: Training, *, ignore_length: bool = False
) -> list[str]:
    """List the settings in which a started training is not the one that is wanted."""
    recorded, plugins = existing.recorded_settings(), existing.launch().plugins
    needed = settings.of_training(wanted.config, wanted.system, plugins, start=wanted.is_start)
    if not ignore_length:  # run.json records it, since it changes for all trainings at once
        recorded = recorded | settings.of_length(
            existing.config, existing.system, start=existing.is_start
        )
        needed |= settings.of_length(wanted.config, wanted.system, start=wanted.is_start)
    return settings.differences(recorded, needed)


def translation_differences(existing: Training, set_name: str, config: ResolvedConfig) -> list[str]:
    """List the settings in which a stored translation is not the one that `config` asks for."""
    recorded = existing.decoding(set_name).settings
    if recorded is None:  # an earlier release stored none, so they follow from run.json
        recorded = settings.of_translation(existing.config)
    return settings.differences(recorded, settings.of_translation(config))


def merge(stored: Run, asked: Run, ranks: int) -> Run:
    """Add `asked` to the folder's run, or refuse it. Each training would get `ranks` devices.

    If all trainings diverged before any checkpoint, changed settings clear them instead.
    """
    if not (started := stored.started()):
        return asked
    # A system that was trained stays in the report, even if the recipe no longer has it.
    recipe = asked.recipe.with_systems_of(stored.recipe, [t.system for t in started])
    tested = [training for training in started if training in stored.trainings]
    # A rate stands once a seed has trained with it. The others are chosen from the trials again.
    rates = {t.system: rate for t in tested if (rate := stored.config.rates.get(t.system))}
    config = dataclasses.replace(asked.config, recipe=recipe, rates=rates)
    if is_extended := extension.is_longer(stored, config):
        extension.check(stored, config)
    may_change_length = is_extended or extension.can_stop_sooner(stored, config)
    # Trainings that run.json does not list were copied into the folder, and are held to the rule.
    copied = [t for t in asked.all_trainings if t not in started and t.started]
    differences = dict.fromkeys(
        _differences(stored, [*started, *copied], config, may_change_length)
    )
    if differences and all(t.diverged and not t.has_checkpoint for t in started):
        for training in started:  # as after a mistyped rate; there is nothing to lose
            training.summary_file.unlink()
            training.clear_earlier_attempt()
        return asked
    if differences:
        raise UsageError(
            f"{stored.root} holds results made with other settings: {'; '.join(differences)}. "
            "Give the same recipe, flags and hardware, or another --out"
        )
    for training in started:
        _check_can_resume(training, asked, ranks, is_extended=is_extended)
    kept = [(training.system, training.seed) for training in tested]
    together = list(dict.fromkeys([*kept, *asked.systems_and_seeds]))
    return dataclasses.replace(stored, config=config, systems_and_seeds=together)


def _differences(
    stored: Run, started: list[Training], config: ResolvedConfig, may_change_length: bool
) -> Iterator[str]:
    """Compare `config` with the record of every result in the folder."""
    old = stored.config
    if in_folder := settings.differences(settings.of_folder(old), settings.of_folder(config)):
        yield from in_folder
        return  # every training would differ as well
    for training in started:
        is_tested = not (training.is_start or training.trial_rate)
        if (
            is_tested
            and config.recipe.is_tuned(training.system)
            and training.system not in config.rates
        ):
            yield f"{training} did not get its --lr from [train] learning_rates"
        own_flags = {**training.config.recipe.systems[training.system].flags}
        own_flags |= config.recipe.systems[training.system].flags
        ignore_length = may_change_length and not training.is_start and not flags.length(own_flags)
        wanted = dataclasses.replace(training, config=config)
        yield from training_differences(training, wanted, ignore_length=ignore_length)
        for name in training.translated_sets():
            yield from translation_differences(training, name, config)
    if config.rates:
        yield from settings.differences(settings.of_rates(old), settings.of_rates(config))
    was_tested = any(earlier.tested for earlier in stored.extensions)
    if was_tested or any(training.tested_sets(stored.valid) for training in started):
        # An endpoint that is chosen after the test scores are known would prove nothing.
        yield from settings.differences(settings.of_verdict(old), settings.of_verdict(config))
    # Until the command has scored the endpoint it can be mended, should it fail on a test set.
    has_scored = any(t.has_external_scores(*config.recipe.score.endpoint) for t in started)
    if has_scored or config.rates:
        yield from settings.differences(*map(settings.of_external_scores, (old, config)))


def drop_outdated_scores(stored: Run, run: Run) -> None:
    """Delete the external metric's scores, if its command has been mended since."""
    if settings.of_external_scores(stored.config) != settings.of_external_scores(run.config):
        for training in stored.started():
            for name in training.translated_sets():
                training.output(name, SCORES).unlink(missing_ok=True)


def _check_can_resume(training: Training, asked: Run, ranks: int, *, is_extended: bool) -> None:
    start = training.start
    # Trained again it might differ, and the systems would not share one start.
    if start and start in asked.starts and not start.trained:
        raise UsageError(
            f"{start.folder} is gone, and {training} started from it; restore it, or give "
            "another --out"
        )
    will_resume = training in asked.all_trainings and not training.trained
    will_resume |= is_extended and not training.is_start
    if will_resume and (before := training.launch().ranks) != ranks:
        raise UsageError(
            f"{training} was started on {before} device(s), and on {ranks} it would get other "
            f"batches. Give the same again, or delete {training.folder}"
        )

"""Going on in a run folder: what may be added, and which changes are refused.

A setting is fixed once a result depends on it, and not before. So a mistyped flag that stopped the
first training can simply be corrected.
"""

import dataclasses

from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.spec import settings
from fairseq_caps.experiment.spec.config import ResolvedConfig
from fairseq_caps.experiment.spec.flags import LENGTH
from fairseq_caps.experiment.store import extension
from fairseq_caps.experiment.store.run import Run
from fairseq_caps.experiment.store.training import SCORES, Training, own_checkpoints


def continued(stored: Run, asked: Run, ranks: int) -> Run:
    """`stored` with `asked` added to it, to be trained on so many ranks. It may be longer."""
    if not (started := stored.started()):
        return asked
    # A system that was trained stays in the report, even if the recipe no longer has it.
    recipe = asked.recipe.with_systems_of(stored.recipe, [one.system for one in started])
    config = dataclasses.replace(asked.config, recipe=recipe)
    used = stored.plugins_in_use()
    old, new = (_fixed(one, stored, started, used) for one in (stored.config, config))
    if is_longer := extension.is_longer(stored, config):
        extension.check(stored, config)
    if is_longer or extension.can_end_sooner(stored, config):
        free = [f"{'[graft] ' * bool(recipe.graft)}{flag}" for flag in LENGTH]
        old, new = ({key: one[key] for key in one if key not in free} for one in (old, new))
    if differences := settings.differences(old, new):
        if all(one.diverged and not own_checkpoints(one.checkpoints) for one in started):
            for training in started:  # as after a mistyped rate; nothing else depends on it
                training.summary_file.unlink()
                training.clear_earlier_attempt()
            return asked
        raise UsageError(
            f"{stored.root} holds results made with other settings: {'; '.join(differences)}. "
            "Give the same recipe, flags and hardware, or another --out"
        )
    for training in started:
        _check_can_go_on(training, asked, ranks, is_longer=is_longer)
    kept = [(one.system, one.seed) for one in started if not one.is_start]
    together = list(dict.fromkeys([*kept, *asked.systems_and_seeds]))
    return dataclasses.replace(stored, config=config, systems_and_seeds=together)


def _fixed(
    config: ResolvedConfig, stored: Run, started: list[Training], plugins: set[str]
) -> settings.Settings:
    """The settings on which the results so far depend."""
    fixed = settings.of_every_checkpoint(config) | settings.of_plugins(config, plugins)
    if not all(training.is_start for training in started):
        fixed |= settings.of_going_on_from_a_start(config)
    for training in started:
        fixed |= settings.of_system(config, training.system)
    if any(training.translated_sets() for training in started):
        fixed |= settings.of_translations(config)
    was_tested = any(one.tested for one in stored.extensions)
    if was_tested or any(training.tested_sets(stored.valid) for training in started):
        # Chosen after the test scores are seen, an endpoint would prove nothing.
        fixed |= settings.of_verdict(config)
    # Until then it can be mended, should it fail on a test set.
    if any(one.has_external_scores(*config.recipe.score.endpoint) for one in started):
        fixed |= settings.of_external_scores(config)
    return fixed


def drop_outdated_scores(stored: Run, run: Run) -> None:
    if settings.of_external_scores(stored.config) != settings.of_external_scores(run.config):
        for training in stored.trainings:
            for name in training.translated_sets():
                training.output(name, SCORES).unlink(missing_ok=True)


def _check_can_go_on(training: Training, asked: Run, ranks: int, *, is_longer: bool) -> None:
    start = training.start
    # Trained again it might differ, and the systems would not share one start.
    if start and start in asked.starts and not start.trained:
        raise UsageError(
            f"{start.folder} is gone, and {training} went on from it; restore it, or give "
            "another --out"
        )
    is_due = training in asked.starts_and_trainings and not training.trained
    is_due |= is_longer and not training.is_start
    if is_due and (was := training.launch().ranks) != ranks:
        raise UsageError(
            f"{training} was started on {was} device(s), and on {ranks} it would get other "
            f"batches. Give the same again, or delete {training.folder}"
        )

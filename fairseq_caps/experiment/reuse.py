"""`run --reuse`: taking finished trainings from another run, in place of repeating them."""

import filecmp
from collections.abc import Iterable, Sequence

from fairseq_caps import files
from fairseq_caps.display.progress import say
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment import validity
from fairseq_caps.experiment.spec import settings
from fairseq_caps.experiment.spec.flags import UNTOUCHED
from fairseq_caps.experiment.store.run import Run
from fairseq_caps.experiment.store.training import LOSSES, SCORES, Training


def take(run: Run, other: Run, wanted: Iterable[Training], set_names: Sequence[str]) -> None:
    """Copy each wanted training that `other` has, with its translations of these sets."""
    if other.fingerprint != run.fingerprint:
        raise UsageError(f"--reuse {other.root}: it was run on other data")
    offered = [t for t in other.started() if t.trained and t.model.exists()]
    has_match = False
    for training in wanted:
        match = next((existing for existing in offered if _is_same(existing, training)), None)
        has_match = has_match or match is not None
        if match and not training.started:
            _copy(match, training, () if training.is_start else set_names)
            summary = match.summary()
            summary.checkpoints_kept, summary.reused = False, True
            summary.tested_before |= _could_have_guided_choice(match, training, other.valid)
            summary.write(training.summary_file)
            say(f"{training}: taken from {match.folder}")
    if not has_match:
        say(f"note: no finished training in {other.root} has the flags and seed of one here")


def share_untouched(training: Training, run: Run, set_names: Sequence[str]) -> None:
    """Give an untouched pretrained model the results of another seed, which cannot differ."""
    if UNTOUCHED not in training.flags or training.started:
        return
    seeds = run.by_system()[training.system]
    if other := next((seed for seed in seeds if seed.is_scored(*set_names)), None):
        _copy(other, training, set_names)
        other.summary().write(training.summary_file)


def _is_same(existing: Training, wanted: Training) -> bool:
    """Tell whether two trainings on the same data have the same seed, settings and start."""
    if existing.seed != wanted.seed or validity.training_differences(existing, wanted):
        return False
    if not (existing.start and wanted.start):
        return not (existing.start or wanted.start)
    # A graft must start from the very model that this run has.
    first, second = existing.start.model, wanted.start.model
    return first.is_file() and second.is_file() and filecmp.cmp(first, second, shallow=False)


def _copy(existing: Training, training: Training, set_names: Sequence[str]) -> None:
    training.clear_earlier_attempt()
    for source in (existing.model, existing.resume_file):
        files.remove(target := training.folder / source.name)
        if source.exists():
            files.link_or_copy(source, target)
    if (name := existing.summary().resume_name) and (existing.checkpoints / name).exists():
        files.copy(existing.checkpoints / name, training.resume_file)  # it may yet be written to
    suffixes = ["log", "json", "txt", LOSSES]
    if existing.config.recipe.score.command == training.config.recipe.score.command:
        suffixes.append(SCORES)
    paths = [existing.log, existing.launch_file]
    for name in filter(existing.has_translated, set_names):
        if not validity.translation_differences(existing, name, training.config):
            paths += [existing.output(name, suffix) for suffix in suffixes]
    for path in paths:
        if path.exists():
            files.copy(path, training.folder / path.relative_to(existing.folder))
    training.record_settings()


def _could_have_guided_choice(existing: Training, training: Training, valid: str | None) -> bool:
    """Tell whether known test scores could have guided a scan's candidates, or the endpoint."""
    if training.is_start or not existing.tested_sets(valid):
        return False
    before, now = (
        settings.of_scoring(config) | settings.of_external_scores(config)
        for config in (existing.config, training.config)
    )
    return before != now or training.config.recipe.is_candidate(training.system)

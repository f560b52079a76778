"""Taking finished trainings from another run, where training them again would repeat them."""

import filecmp
from collections.abc import Iterable, Sequence

from fairseq_caps.display.progress import say
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.spec import scan, settings
from fairseq_caps.experiment.store.copying import copy, link_or_copy
from fairseq_caps.experiment.store.run import Run
from fairseq_caps.experiment.store.training import LOSSES, SCORES, Training


def take(run: Run, other: Run, wanted: Iterable[Training], set_names: Sequence[str]) -> None:
    """Copy each training of `wanted` that `other` has, with its translations of these sets."""
    if other.fingerprint != run.fingerprint:
        raise UsageError(f"--reuse {other.root}: it was run on other data")
    offered = [*other.trainings, *other.starts_on_disk()]
    offered = [one for one in offered if one.trained and one.model.is_file()]
    other_search = settings.differences(*(settings.of_translations(r.config) for r in (run, other)))
    matched = False
    for training in wanted:
        twin = next((one for one in offered if _alike(training, one)), None)
        matched = matched or twin is not None
        if twin and not training.started:
            _copy(twin, training, () if other_search or training.is_start else set_names)
            summary = twin.summary()
            summary.checkpoints_kept, summary.reused = False, True
            summary.tested_before |= _is_no_longer_blind(training, twin, other.valid)
            summary.write(training.summary_file)
            say(f"{training}: taken from {twin.folder}")
    if not matched:
        say(f"note: no finished training in {other.root} has the flags and seed of one here")


def _alike(ours: Training, theirs: Training) -> bool:
    """Whether two trainings on the same data have the same seed, settings and start."""
    used = theirs.launch().plugins
    both = (
        settings.of_model(t.config, t.system, start=t.is_start)
        | settings.of_plugins(t.config, used)
        for t in (ours, theirs)
    )
    if ours.seed != theirs.seed or settings.differences(*both):
        return False
    if not (ours.start and theirs.start):
        return not (ours.start or theirs.start)
    # The graft must go on from the very model that this run has.
    first, second = ours.start.model, theirs.start.model
    return first.is_file() and second.is_file() and filecmp.cmp(first, second, shallow=False)


def _copy(twin: Training, training: Training, set_names: Sequence[str]) -> None:
    training.clear_earlier_attempt()
    for source, target in (twin.model, training.model), (twin.resume_file, training.resume_file):
        target.unlink(missing_ok=True)
        if source.exists():
            link_or_copy(source, target)
    if (name := twin.summary().resume_name) and (twin.checkpoints / name).exists():
        copy(twin.checkpoints / name, training.resume_file)  # no link: fairseq may write into it
    paths = [twin.log, twin.launch_file]
    same_command = twin.config.recipe.score.command == training.config.recipe.score.command
    suffixes = ("log", "json", "txt", LOSSES, *[SCORES] * same_command)
    for name in filter(twin.has_translated, set_names):
        paths += [twin.output(name, suffix) for suffix in suffixes]
    for path in paths:
        if path.exists():
            copy(path, training.folder / path.relative_to(twin.folder))


def _is_no_longer_blind(training: Training, twin: Training, valid: str | None) -> bool:
    """Whether test scores of `twin` could have guided a scan's candidates, or the endpoint."""
    if training.is_start or not twin.tested_sets(valid):
        return False
    ours, theirs = (
        settings.of_scores(one.config) | settings.of_external_scores(one.config)
        for one in (training, twin)
    )
    return ours != theirs or scan.is_candidate(training.config.recipe, training.system)

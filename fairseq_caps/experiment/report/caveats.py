"""Everything that a referee should know before trusting a run's figures."""

import itertools
from collections.abc import Iterable, Iterator
from statistics import fmean

from fairseq_caps.experiment.report import rates
from fairseq_caps.experiment.report.results import Results, TrainingResult, is_untrained
from fairseq_caps.experiment.report.verdict import FLAT, FROZEN, idle_routing, set_label
from fairseq_caps.scoring.tables import length_findings

_OVERFITTED = 0.05  # bits per token above the lowest validation loss
_FALLING = 0.02  # bits per token, over the last quarter of training

LinesBySet = dict[str, list[int]]


def collect(results: Results, baseline: str, further: list[str]) -> list[str]:
    """List the warnings, each once. `baseline` is the recipe's, which may not have been run."""
    average = results.settings.average
    trainings = [training for training in results.trainings if not training.diverged]
    trained = [training for training in trainings if not is_untrained(training)]
    starts = [start for start in results.starts if not start.diverged]
    warnings = [
        *_of_run(results, baseline),
        *_of_trainings(trained, average),
        *_of_trainings(starts, average, prefix="the start of "),
        *_of_convergence(trainings),
        *of_cut(training.cut for training in trainings),
        *of_pieces(training.in_pieces for training in results.trainings),
        *of_hindsight(results, baseline),
        *_of_tests(results),
        *_of_lengths(results),
        *rates.caveats(results),
        *_of_routing(trainings),
        *further,
    ]
    for comparison in results.of_kind("endpoint", "all"):
        # The advice names flags of `compare`, which `run` does not have.
        notices = (notice for notice in comparison.scores.warnings if notice.code != "length")
        warnings += [notice.finding for notice in notices]
    return list(dict.fromkeys(warnings))


def _of_run(results: Results, baseline: str) -> Iterator[str]:
    if results.unfinished:
        yield f"Not finished: {', '.join(results.unfinished)}."
    if extra := results.settings.extra_flags:
        yield f"The recipe was overridden with {extra}."
    if results.baseline != baseline and len(results.systems) > 1:
        yield f"The recipe's baseline was not run, so {results.baseline} takes its place."
    if results.published and (reason := results.published.not_comparable):
        yield f"The figures of {results.published.source} are left out: {reason}."


def of_hindsight(results: Results, baseline: str) -> Iterator[str]:
    """Warn of choices that were made when test scores may already have been known."""
    if results.scan:
        tests = set(results.test_sets)
        seen = {training.system for training in results.trainings if tests & {*training.translated}}
        if earlier := sorted(seen - {baseline, results.winner}):
            yield (
                f"{', '.join(earlier)} won before the scan was extended, and so has test scores. "
                "If those scores prompted the extension, the test is no longer blind."
            )
    reused = {training.system for training in results.trainings if training.tested_before}
    if earlier := sorted(reused):
        yield (
            f"Models of {', '.join(earlier)} come from a run in which they already translated the "
            "test sets. If those scores guided this recipe, the test is no longer blind."
        )
    for extension in results.extensions:
        warning = (
            f"The run was made longer, from {extension.length}; the results at that length are in "
            f"{extension.folder}."
        )
        if extension.tested:
            warning += " If their test scores prompted the extension, the test is no longer blind."
        yield warning
    if names := [decoding.name for decoding in results.afterwards]:
        yield (
            f"{len(names)} more decoding(s) were made afterwards: {', '.join(names)}. They have no "
            "part in the verdict."
        )


def _by_set(trainings: Iterable[LinesBySet]) -> dict[str, list[list[int]]]:
    """Regroup each training's line numbers by set, leaving out the empty lists."""
    by_set: dict[str, list[list[int]]] = {}
    for sets in trainings:
        for name in filter(sets.get, sets):
            by_set.setdefault(name, []).append(sets[name])
    return by_set


def of_pieces(trainings: Iterable[LinesBySet]) -> Iterator[str]:
    """Warn of source sentences that had to be split, given each training's lines."""
    for name, by_training in _by_set(trainings).items():
        lines = set().union(*by_training)
        yield (
            f"{len(lines):,} sentence(s) of {name} were too long for the model, and were "
            f"translated in pieces; the first is line {min(lines):,}."
        )


def of_cut(trainings: Iterable[LinesBySet]) -> Iterator[str]:
    """Warn of translations that reached the length limit, given each training's lines."""
    for name, by_training in _by_set(trainings).items():
        yield (
            f"{sum(map(len, by_training)):,} translation(s) of {name}, from {len(by_training)} "
            "training(s), were cut off at the length limit. Either a model repeats itself, or "
            "--max-len-a and --max-len-b under [decode] are too low."
        )


def _of_convergence(trainings: list[TrainingResult]) -> Iterator[str]:
    falls: dict[str, list[float]] = {}
    for training in trainings:
        if len(training.valid_curve) > 1:
            *earlier, (end, loss) = training.valid_curve
            update, before = min(earlier, key=lambda point: abs(point[0] - 0.75 * end))
            # Scaled down to a quarter of training, where validations were further apart.
            fall = (before - loss) * min(1, 0.25 * end / (end - update))
            falls.setdefault(training.system, []).append(fall)
    if falling := {name: fmean(seeds) for name, seeds in falls.items() if fmean(seeds) > _FALLING}:
        yield (
            f"The validation loss of {', '.join(falling)} was still falling, by up to "
            f"{max(falling.values()):.2f} bits in the last quarter of training (averaged over "
            "seeds). A system that merely learns more slowly may therefore look worse."
        )


def _of_tests(results: Results) -> Iterator[str]:
    settings, scores = results.settings, results.endpoint_scores
    if results.is_validation_only:
        yield (
            "The endpoint is the validation set, so these scores can choose but not confirm a "
            "winner. To confirm it, use a test set."
        )
    if scores and results.is_tested:
        if settings.paired_seeds and not scores.paired_seeds:
            yield "The systems do not all have the same seeds, so the test does not pair them."
        if len(results.losses) < (1 if results.is_validation_only else 2):
            yield (
                "A comparison of the loss is left out, since some trainings have no stored losses. "
                "Running the recipe again adds them, unless a model was deleted or diverged."
            )
    if len(penalties := settings.length_penalties) > 2:
        for end, which in ((penalties[0], "lowest"), (penalties[-1], "highest")):
            if count := sum(training.length_penalty == end for training in results.trainings):
                yield (
                    f"{count} training(s) chose the {which} length penalty of the list, {end:g}; "
                    "a value beyond it might suit them better."
                )


def _of_lengths(results: Results) -> Iterator[str]:
    for comparison in results.of_kind("endpoint", "control", "size"):
        for finding in length_findings(comparison.scores.systems):
            yield f"On {set_label(comparison.sets)}, {finding}."


def _of_routing(trainings: list[TrainingResult]) -> Iterator[str]:
    meanings = {
        "flat": f"at least {FLAT} of its maximum, so each head feeds all capsules about equally",
        "frozen": f"below {FROZEN} of its maximum, so each head feeds essentially one capsule",
    }
    for state, places in idle_routing(trainings).items():
        yield f"Routing ended {state} in {places}: the couplings' entropy is {meanings[state]}."


def _of_trainings(trainings: list[TrainingResult], average: int, prefix: str = "") -> Iterator[str]:
    if len(counts := sorted({training.updates for training in trainings})) > 1:
        yield f"The trainings differ in length, from {counts[0]:,} to {counts[-1]:,} updates."
    elif len({tuple(training.averaged_updates) for training in trainings}) > 1 and average > 1:
        yield "The trainings averaged checkpoints from different updates; report.json lists them."
    if len(sizes := sorted({training.max_tokens for training in trainings})) > 1:
        yield (
            f"--max-tokens differs among the trainings, from {sizes[0]} to {sizes[-1]}; the tokens "
            "per update are the same."
        )
    if len({training.hardware for training in trainings}) > 1:
        yield "The trainings ran on different hardware, so their speeds cannot be compared."
    if len({str(versions) for training in trainings for versions in training.versions}) > 1:
        yield "The trainings ran with different software versions; report.json lists them."
    overfitted = []
    for training in trainings:
        name = prefix + training.name
        if (averaged := len(training.averaged_updates)) < average:
            yield f"Only {averaged} checkpoint(s) could be averaged, not {average}."
        for (_, was), (update, now) in itertools.pairwise(training.max_tokens_by_update):
            yield (
                f"{name} went from --max-tokens {was} to {now} after update {update:,}, with the "
                "same tokens per update. From then on, its batches differed from other systems'."
            )
        if steps := training.out_of_memory_steps:
            yield f"{name} ran out of memory in {steps:,} step(s), whose batches were dropped."
        if skipped := training.sentences_too_long:
            yield f"Training left out {skipped:,} sentence pair(s) too long for a batch or model."
        if any((training.valid_loss or 0) > loss + _OVERFITTED for _, loss in training.valid_curve):
            overfitted.append(name)
    if overfitted:
        yield (
            f"The validation loss of {', '.join(overfitted)} ended more than {_OVERFITTED} bits "
            "above its lowest value, so training may have run too long."
        )

"""Everything that a referee should know before trusting a run's figures."""

import itertools
from collections.abc import Iterable, Iterator
from statistics import fmean

from fairseq_caps.experiment.report import routing
from fairseq_caps.experiment.report.results import Results, TrainingResult

_OVERFITTED = 0.05  # bits a token above the lowest validation loss
_FALLING = 0.02  # bits a token, over the last quarter of training


def collect(results: Results, baseline: str, further: list[str]) -> list[str]:
    """`baseline` is the recipe's, which may not have been run."""
    average = results.settings.average
    sound, starts = (
        [one for one in group if not one.diverged] for group in (results.trainings, results.starts)
    )
    found = [
        *_of_run(results, baseline),
        *_of_trainings(sound, average),
        *_of_trainings(starts, average, prefix="the start of "),
        *_of_convergence(sound),
        *of_cut(one.cut for one in sound),
        *of_pieces(one.in_pieces for one in results.trainings),
        *of_hindsight(results, baseline),
        *_of_tests(results),
        *_of_routing(sound),
        *further,
    ]
    for comparison in results.comparisons:
        if comparison.kind in ("endpoint", "all"):
            # The advice names flags of `compare`, which `run` does not have.
            found += [notice.finding for notice in comparison.scores.warnings]
    return list(dict.fromkeys(found))


def _of_run(results: Results, baseline: str) -> Iterator[str]:
    if results.unfinished:
        yield f"Not finished: {', '.join(results.unfinished)}."
    if extra := results.settings.extra_flags:
        yield f"The recipe was overridden with {extra}."
    if results.baseline != baseline and len(results.systems) > 1:
        yield f"The recipe's baseline was not run, so {results.baseline} takes its place."
    if results.published and (obstacle := results.published.not_comparable):
        yield f"The figures of {results.published.source} are left out: {obstacle}."


def of_hindsight(results: Results, baseline: str) -> Iterator[str]:
    """What was chosen once test scores may have been known."""
    if results.scan:
        tests = set(results.test_sets)
        seen = {one.system for one in results.trainings if tests & set(one.translated)}
        if earlier := sorted(seen - {baseline, results.winner}):
            yield (
                f"{', '.join(earlier)} won before the scan was extended, and translated the test "
                "sets. If those scores prompted the extension, the test is no longer blind."
            )
    if earlier := sorted({one.system for one in results.trainings if one.tested_before}):
        yield (
            f"Models of {', '.join(earlier)} come from a run in which they translated the test "
            "sets. If those scores guided this recipe, the test is no longer blind."
        )
    for one in results.extensions:
        blind = " If its test scores prompted that, the test is no longer blind." * one.tested
        yield f"The run was made longer, from {one.length}; see {one.folder}.{blind}"
    if names := [one.name for one in results.afterwards]:
        yield (
            f"{len(names)} more decoding(s) were made afterwards: {', '.join(names)}. They have no "
            "part in the verdict."
        )


def of_pieces(trainings: Iterable[dict[str, list[int]]]) -> Iterator[str]:
    """Given each training's lines that were too long, by set."""
    found: dict[str, set[int]] = {}
    for sets in trainings:
        for name in filter(sets.get, sets):
            found.setdefault(name, set()).update(sets[name])
    for name, lines in found.items():
        yield (
            f"{len(lines):,} sentence(s) of {name} were too long for the model, and were "
            f"translated in pieces; the first is line {min(lines):,}."
        )


def of_cut(trainings: Iterable[dict[str, list[int]]]) -> Iterator[str]:
    """Given each training's lines whose translation reached the limit of its length, by set."""
    found: dict[str, list[int]] = {}
    for sets in trainings:
        for name in filter(sets.get, sets):
            found.setdefault(name, []).append(len(sets[name]))
    for name, counts in found.items():
        yield (
            f"{sum(counts):,} translation(s) of {name}, by {len(counts)} training(s), were cut at "
            "the limit of their length. Either a model repeats itself, or --max-len-a and "
            "--max-len-b under [decode] are too low."
        )


def _of_convergence(trainings: list[TrainingResult]) -> Iterator[str]:
    falls: dict[str, list[float]] = {}
    for one in (one for one in trainings if one.valid_curve[1:]):
        *earlier, (end, loss) = one.valid_curve
        update, before = min(earlier, key=lambda point: abs(point[0] - 0.75 * end))
        # At that pace, where validations were further apart.
        falls.setdefault(one.system, []).append(
            (before - loss) * min(1, 0.25 * end / (end - update))
        )
    if falling := {s: fmean(seeds) for s, seeds in falls.items() if fmean(seeds) > _FALLING}:
        yield (
            f"The validation loss of {', '.join(falling)} was still falling, by up to "
            f"{max(falling.values()):.2f} bits in the last quarter of training (the mean of the "
            "seeds). A system that only learns more slowly then looks worse."
        )


def _of_tests(results: Results) -> Iterator[str]:
    settings, endpoint = results.settings, results.comparison("endpoint")
    if results.is_validation_only:
        yield "The endpoint is the validation set, so these scores can choose but not confirm."
    if settings.paired_seeds and endpoint and endpoint.against and not endpoint.scores.paired_seeds:
        yield "The systems do not all have the same seeds, so the test does not pair them."
    if endpoint and endpoint.against and len(results.losses) < 2 - results.is_validation_only:
        yield (
            "A test of the loss is left out, since some trainings lack theirs. Running the recipe "
            "again adds it, if they still have their models and did not diverge."
        )
    if len(listed := settings.length_penalties) > 2:
        for end, which in ((listed[0], "lowest"), (listed[-1], "highest")):
            if count := sum(one.length_penalty == end for one in results.trainings):
                yield (
                    f"{count} training(s) chose the {which} length penalty of the list, {end:g}; "
                    "one beyond it might suit them better."
                )


def _of_routing(trainings: list[TrainingResult]) -> Iterator[str]:
    meanings = {
        "flat": f"{routing.FLAT} of uniform's or more",
        "frozen": f"below {routing.FROZEN} of uniform's, so each head goes wholly one way",
    }
    for state, systems in routing.idle_places(trainings).items():
        places = ", ".join(f"{name} at {at}" for name in systems for at in systems[name])
        yield f"Routing ended {state} in {places}: the couplings' entropy is {meanings[state]}."


def _of_trainings(trainings: list[TrainingResult], average: int, prefix: str = "") -> Iterator[str]:
    if len(counts := sorted({one.updates for one in trainings})) > 1:
        yield f"The trainings differ in length, from {counts[0]:,} to {counts[-1]:,} updates."
    elif len({tuple(one.averaged_updates) for one in trainings}) > 1 and average > 1:
        yield "The trainings do not all average the same checkpoints; report.json has each one's."
    if len(sizes := sorted({one.max_tokens for one in trainings})) > 1:
        yield (
            f"--max-tokens differs among the trainings, from {sizes[0]} to {sizes[-1]}; the tokens "
            "an update are the same."
        )
    if len({one.hardware for one in trainings}) > 1:
        yield "The trainings ran on different hardware, so their speeds cannot be compared."
    if len({str(versions) for one in trainings for versions in one.versions}) > 1:
        yield "The trainings were not all made with the same versions; report.json has each one's."
    overfitted = []
    for one in trainings:
        name = f"{prefix}{one.system} seed {one.seed}"
        if (averaged := len(one.averaged_updates)) < average:
            yield f"Only {averaged} checkpoint(s) could be averaged, not {average}."
        for (_, was), (update, now) in itertools.pairwise(one.max_tokens_by_update):
            yield (
                f"{name} went from --max-tokens {was} to {now} after update {update:,}, with the "
                "same tokens an update. From there on, its batches were not the other systems'."
            )
        if steps := one.out_of_memory_steps:
            yield f"{name} ran out of memory in {steps:,} step(s), whose batches fairseq dropped."
        if skipped := one.sentences_too_long:
            yield f"fairseq left out {skipped:,} sentence pair(s) as too long for a batch or model."
        if any((one.valid_loss or 0) > loss + _OVERFITTED for _, loss in one.valid_curve):
            overfitted.append(name)
    if overfitted:
        yield (
            f"The validation loss of {', '.join(overfitted)} ended more than {_OVERFITTED} bits "
            "above its lowest, so training may be too long."
        )

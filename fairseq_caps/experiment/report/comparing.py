"""The systems against each other: the tests, and the sentences on which they differ most."""

import dataclasses
import re
from collections.abc import Iterable, Iterator

import numpy as np

from fairseq_caps import scoring
from fairseq_caps.corpora import EvalSet, Prepared
from fairseq_caps.experiment.report.controls import Controls
from fairseq_caps.experiment.report.results import (
    Example,
    Kind,
    LossComparison,
    Output,
    SetComparison,
    is_untrained,
)
from fairseq_caps.experiment.store import word_counts
from fairseq_caps.experiment.store.run import Groups, Run
from fairseq_caps.experiment.store.training import Training
from fairseq_caps.scoring import differences, word_accuracy
from fairseq_caps.text.lines import read_lines

_EXAMPLES = 3  # in each direction


def comparisons(
    run: Run, scores: dict[str, scoring.Scores], groups: Groups, controls: Controls | None
) -> Iterator[SetComparison]:
    """Compare on the endpoint, then against the controls, on each test set, and on their mean.

    There are no `controls` until the baseline is among `groups`.
    """

    def compare(kind: Kind, sets: list[str], systems: Iterable[str] = groups) -> SetComparison:
        chosen = {name: scores[name] for name in sets}
        return of_sets(run, kind, chosen, {name: groups[name] for name in systems}, bool(controls))

    endpoint, published = run.recipe.score.endpoint, run.recipe.published
    yield compare("endpoint", endpoint)
    if controls:
        for control, systems in controls.of_routing.items():
            yield compare("control", endpoint, [control, *systems])
        for control, systems in controls.of_size.items():
            yield compare("size", endpoint, [control, *systems])
    if len(scores) > 1:
        yield from (compare("set", [name]) for name in scores)
        if set(scores) != set(endpoint):
            yield compare("all", list(scores))
    if published and len(published.sets) > 1 and set(published.sets) < set(scores):
        yield compare("published", published.sets)


def of_sets(
    run: Run, kind: Kind, scores: dict[str, scoring.Scores], groups: Groups, has_baseline: bool
) -> SetComparison:
    """Compare on the mean of these sets. No system may stand in for an unfinished baseline."""
    sets, names = list(scores.values()), [*groups]
    if has_baseline:
        result = scoring.compare_scores(sets, systems=names, paired_seeds=_are_paired(run, groups))
    else:
        alone = [scoring.compare_scores(sets, systems=[name]) for name in names]
        rows = tuple(comparison.systems[0] for comparison in alone)
        result = dataclasses.replace(alone[0], systems=rows, by_length=())
    warnings = tuple(notice for notice in result.warnings if not _is_expected(notice, groups))
    result = dataclasses.replace(result, warnings=warnings)
    return SetComparison(kind, [*scores], names[0] if has_baseline and names[1:] else None, result)


def _is_expected(notice: scoring.Notice, groups: Groups) -> bool:
    """Tell whether a warning about a user's files has an innocent cause in a run."""
    if notice.code == "tokenized":
        # The run detokenised its translations itself; loose full stops in them are the model's.
        return bool(re.match(r"(\S+/)?systems/", notice.message))
    # A model that was not trained has no spread over seeds to understate.
    return notice.code == "same-seeds" and any(
        notice.message.startswith(f"two seeds of {name} ")
        and all(is_untrained(training.summary()) for training in group)
        for name, group in groups.items()
    )


def by_frequency(
    run: Run, data: Prepared, sets: list[EvalSet], groups: Groups, scores: scoring.Scores
) -> tuple[scoring.FrequencyBucket, ...]:
    """Measure word accuracy over all `sets`, in the tokens that gave `scores`."""
    assert scores._protocol
    if not (counts_and_splitter := word_counts.of_run(run, data, scores._protocol)):
        return ()

    def translations(training: Training) -> list[str]:
        return [line for test_set in sets for line in read_lines(training.output(test_set.name))]

    outputs = {system: list(map(translations, group)) for system, group in groups.items()}
    reference = [line for test_set in sets for line in read_lines(test_set.references[0])]
    return tuple(word_accuracy.by_frequency(outputs, reference, *counts_and_splitter))


def losses(run: Run, sets: list[str], groups: Groups) -> LossComparison | None:
    """Compare the losses if every training has them; one left out would move its system's mean."""
    if not all(training.has_losses(*sets) for group in groups.values() for training in group):
        return None
    by_system: dict[str, list[np.ndarray]] = {system: [] for system in groups}
    too_long = 0
    for name in sets:
        on_set = [np.array([seed.losses(name) for seed in group]) for group in groups.values()]
        fits = np.concatenate(on_set)[..., 1].all(0)  # systems may differ in the length they take
        too_long += int((~fits).sum())
        for system, seeds in zip(groups, on_set, strict=True):
            by_system[system].append(seeds[:, fits])
    paired = _are_paired(run, groups)
    systems = differences.compare_losses(by_system, paired_seeds=paired)
    return LossComparison(sets=sets, paired_seeds=paired, too_long=too_long, systems=systems)


def _are_paired(run: Run, groups: Groups) -> bool:
    """Pair the seeds only if all systems have the same ones. None is dropped to make pairs."""
    seeds = {tuple(training.seed for training in group) for group in groups.values()}
    return run.recipe.score.paired_seeds and len(seeds) == 1


def examples(
    sets: list[EvalSet], scores: dict[str, scoring.Scores], groups: Groups
) -> Iterator[Example]:
    """Find where each system gains and loses most against the baseline, in chrF over seeds."""
    baseline, *others = groups
    places = [(test_set, line) for test_set in sets for line in range(test_set.segments)]
    on_sets = [scores[test_set.name] for test_set in sets]
    chrf = {name: np.hstack([scored.sentence_chrf(name) for scored in on_sets]) for name in groups}
    for system in others:
        gaps = chrf[system].mean(0) - chrf[baseline].mean(0)
        gains = [i for i in np.argsort(-gaps, kind="stable")[:_EXAMPLES] if gaps[i] > 1e-9]
        drops = [i for i in np.argsort(gaps, kind="stable")[:_EXAMPLES] if gaps[i] < -1e-9]
        for index in gains + drops:
            test_set, line = places[index]
            # Of the pairs of seeds that differ in this direction, the one nearest the mean.
            pairs = chrf[system][:, index] - chrf[baseline][:, index, None]
            misfit = np.where(pairs * gaps[index] > 0, np.abs(pairs - gaps[index]), np.inf)
            seeds = np.unravel_index(misfit.argmin(), misfit.shape)
            outputs = []
            for name, seed in zip((baseline, system), seeds, strict=True):
                training = groups[name][seed]
                text = read_lines(training.output(test_set.name))[line]
                outputs.append(Output(system=name, seed=training.seed, text=text))
            references = (read_lines(path)[line] for path in test_set.references)
            yield Example(
                system=system,
                set=test_set.name,
                line=line + 1,
                chrf_delta=float(gaps[index]),
                source=read_lines(test_set.source)[line],
                reference=next(filter(str.strip, references), ""),
                outputs=outputs,
            )

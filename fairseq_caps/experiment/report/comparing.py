"""The systems against each other: the tests, and the sentences on which they differ most."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from fairseq_caps import scoring
from fairseq_caps.corpora import EvalSet
from fairseq_caps.experiment.report.controls import Controls
from fairseq_caps.experiment.report.results import (
    Example,
    Kind,
    LossComparison,
    Output,
    SetComparison,
)
from fairseq_caps.experiment.store.run import Groups, Run
from fairseq_caps.scoring.losses import compare_losses
from fairseq_caps.text.lines import read_lines

_EXAMPLES = 3  # in each direction


def comparisons(
    run: Run, scores: dict[str, scoring.Scores], groups: Groups, controls: Controls | None
) -> Iterator[SetComparison]:
    """The endpoint first. Then it against the controls, each test set, and the mean of all.

    There are no `controls` until the baseline is among `groups`.
    """
    systems, has_baseline = [*groups], controls is not None

    def without_root(notice: scoring.Notice) -> scoring.Notice:  # a report goes to other people
        message, advice = (s.replace(f"{run.root}/", "") for s in (notice.message, notice.advice))
        return dataclasses.replace(notice, message=message, advice=advice)

    def compared(kind: Kind, sets: list[str], names: list[str] = systems) -> SetComparison:
        chosen = [scores[name] for name in sets]
        if has_baseline:
            paired = _are_paired(run, {name: groups[name] for name in names})
            result = scoring.compare_scores(chosen, systems=names, paired_seeds=paired)
        else:  # no other system may stand in for a baseline that is not finished
            alone = [scoring.compare_scores(chosen, systems=[name]) for name in names]
            rows = tuple(each.systems[0] for each in alone)
            result = dataclasses.replace(alone[0], systems=rows, by_length=())
        result = dataclasses.replace(result, warnings=tuple(map(without_root, result.warnings)))
        return SetComparison(kind, sets, names[0] if has_baseline and names[1:] else None, result)

    endpoint, published = run.recipe.score.endpoint, run.recipe.published
    yield compared("endpoint", endpoint)
    if controls:
        yield from (
            compared("control", endpoint, [c, *of]) for c, of in controls.of_routing.items()
        )
        yield from (compared("size", endpoint, [c, *of]) for c, of in controls.of_size.items())
    if len(scores) > 1:
        yield from (compared("set", [name]) for name in scores)
        if set(scores) != set(endpoint):
            yield compared("all", list(scores))
    if published and len(published.sets) > 1 and set(published.sets) < set(scores):
        yield compared("published", published.sets)


def losses(run: Run, sets: list[str], groups: Groups) -> LossComparison | None:
    """None unless every training has them, since one left out would move its system's mean."""
    if not all(one.has_losses(*sets) for group in groups.values() for one in group):
        return None
    found = {
        s: [[one.losses(name) for one in group] for name in sets] for s, group in groups.items()
    }
    paired = _are_paired(run, groups)
    systems = compare_losses(found, paired_seeds=paired)
    return LossComparison(sets=sets, paired_seeds=paired, systems=systems)


def _are_paired(run: Run, groups: Groups) -> bool:
    """No seed is dropped to make pairs."""
    seeds = {tuple(one.seed for one in group) for group in groups.values()}
    return run.recipe.score.paired_seeds and len(seeds) == 1


def examples(
    sets: list[EvalSet], scores: dict[str, scoring.Scores], groups: Groups
) -> Iterator[Example]:
    """Where each system gains and loses most against the baseline, in chrF averaged over seeds."""
    baseline, *others = groups
    places = [(one, line) for one in sets for line in range(one.segments)]
    chrf = {s: np.hstack([scores[one.name].sentence_chrf(s) for one in sets]) for s in groups}
    for system in others:
        gaps = chrf[system].mean(0) - chrf[baseline].mean(0)
        gains = [i for i in np.argsort(-gaps, kind="stable")[:_EXAMPLES] if gaps[i] > 1e-9]
        losses = [i for i in np.argsort(gaps, kind="stable")[:_EXAMPLES] if gaps[i] < -1e-9]
        for index in gains + losses:
            chosen, line = places[index]
            # Of the pairs of seeds that differ in this direction, the one nearest the mean.
            pairs = chrf[system][:, index] - chrf[baseline][:, index, None]
            misfit = np.where(pairs * gaps[index] > 0, np.abs(pairs - gaps[index]), np.inf)
            seeds = np.unravel_index(misfit.argmin(), misfit.shape)
            outputs = []
            for name, seed in zip((baseline, system), seeds, strict=True):
                typical = groups[name][seed]
                text = read_lines(typical.output(chosen.name))[line]
                outputs.append(Output(system=name, seed=typical.seed, text=text))
            references = (read_lines(path)[line] for path in chosen.references)
            yield Example(
                system=system,
                set=chosen.name,
                line=line + 1,
                chrf_delta=float(gaps[index]),
                source=read_lines(chosen.source)[line],
                reference=next(filter(str.strip, references), ""),
                outputs=outputs,
            )

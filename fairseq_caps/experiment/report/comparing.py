"""The systems against each other: the tests, and the sentences on which they differ most."""

import dataclasses
import re
from collections.abc import Iterator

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
)
from fairseq_caps.experiment.store import word_counts
from fairseq_caps.experiment.store.run import Groups, Run
from fairseq_caps.scoring import word_accuracy
from fairseq_caps.scoring.losses import SentenceLosses, compare_losses
from fairseq_caps.scoring.protocols import Protocol
from fairseq_caps.text.lines import read_lines

_EXAMPLES = 3  # in each direction


def comparisons(
    run: Run, scores: dict[str, scoring.Scores], groups: Groups, controls: Controls | None
) -> Iterator[SetComparison]:
    """The endpoint first. Then it against the controls, each test set, and the mean of all.

    There are no `controls` until the baseline is among `groups`.
    """
    systems, has_baseline = [*groups], controls is not None

    def compared(kind: Kind, sets: list[str], names: list[str] = systems) -> SetComparison:
        chosen = {name: scores[name] for name in sets}
        return of_sets(run, kind, chosen, {name: groups[name] for name in names}, has_baseline)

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


def of_sets(
    run: Run, kind: Kind, scores: dict[str, scoring.Scores], groups: Groups, has_baseline: bool
) -> SetComparison:
    """On the mean of these sets. No system may stand in for a baseline that is not finished."""
    chosen, names = list(scores.values()), [*groups]
    if has_baseline:
        result = scoring.compare_scores(
            chosen, systems=names, paired_seeds=_are_paired(run, groups)
        )
    else:
        alone = [scoring.compare_scores(chosen, systems=[name]) for name in names]
        rows = tuple(each.systems[0] for each in alone)
        result = dataclasses.replace(alone[0], systems=rows, by_length=())
    # The run detokenised its translations itself; loose full stops in them are the model's.
    warnings = [
        notice
        for notice in result.warnings
        if notice.code != "tokenized" or not re.match(r"(\S+/)?systems/", notice.message)
    ]
    result = dataclasses.replace(result, warnings=tuple(warnings))
    return SetComparison(kind, [*scores], names[0] if has_baseline and names[1:] else None, result)


def with_word_accuracy(
    endpoint: SetComparison,
    run: Run,
    data: Prepared,
    sets: list[EvalSet],
    groups: Groups,
    protocol: Protocol,
) -> SetComparison:
    """Over the sentences of all `sets`."""
    if not (counted := word_counts.of_run(run, data, protocol)):
        return endpoint
    outputs = {
        system: [[line for one in sets for line in read_lines(t.output(one.name))] for t in group]
        for system, group in groups.items()
    }
    reference = [line for one in sets for line in read_lines(one.references[0])]
    buckets = tuple(word_accuracy.by_frequency(outputs, reference, *counted))
    return dataclasses.replace(
        endpoint, scores=dataclasses.replace(endpoint.scores, by_frequency=buckets)
    )


def losses(run: Run, sets: list[str], groups: Groups) -> LossComparison | None:
    """None unless every training has them, since one left out would move its system's mean."""
    if not all(one.has_losses(*sets) for group in groups.values() for one in group):
        return None
    found: dict[str, list[list[SentenceLosses]]] = {system: [] for system in groups}
    too_long = 0
    for name in sets:
        own = {system: [one.losses(name) for one in group] for system, group in groups.items()}
        tokens = np.array([seed for seeds in own.values() for seed in seeds])[..., 1]
        shared = np.flatnonzero(tokens.all(0))  # systems may differ in the length that they take
        too_long += tokens.shape[1] - len(shared)
        for system, seeds in own.items():
            found[system].append([[seed[at] for at in shared] for seed in seeds])
    paired = _are_paired(run, groups)
    systems = compare_losses(found, paired_seeds=paired)
    return LossComparison(sets=sets, paired_seeds=paired, too_long=too_long, systems=systems)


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

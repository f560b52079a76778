"""The one table for a paper: the systems by the test sets, with their sizes and significance."""

import re
from collections.abc import Iterator

from fairseq_caps.display.tables import Table
from fairseq_caps.experiment.report import verdict
from fairseq_caps.experiment.report.results import Results
from fairseq_caps.experiment.report.verdict import listed
from fairseq_caps.scoring import Comparison, holm, metrics, tables
from fairseq_caps.scoring.options import MUCH_LONGER
from fairseq_caps.scoring.significance import ALPHA

Columns = list[tuple[str, Comparison]]  # each with its heading


def table(results: Results) -> Table | None:
    if not (endpoint := results.endpoint_scores):
        return None
    columns = [
        (single.sets[0], endpoint if single.sets == results.endpoint else single.scores)
        for single in results.of_kind("set")
    ]
    if all(scores is not endpoint for _, scores in columns):
        columns.append(("Mean" if results.endpoint[1:] else results.endpoint[0], endpoint))
    marks = _marks(columns, endpoint)
    sizes = {system.name: system.parameters for system in results.systems}
    rows = [[name, _size(sizes[name])] for name in endpoint.results()]
    for index, (_, scores) in enumerate(columns):
        for row, (name, cell) in zip(rows, tables.score_cells(scores).items(), strict=True):
            row.append(marks.get((index, name), "") + cell)
    subject = results.metric_title + (" (lower is better)" if results.lower_is_better else "")
    if results.is_validation_only:
        subject += " on the validation set"
    signatures = dict.fromkeys(
        part for _, scores in columns for part in scores.signatures[results.metric].split("; ")
    )
    return Table(
        tables.caption(endpoint, subject),
        ["System", "Params", *(heading for heading, _ in columns)],
        rows,
        [
            *_of_scores(results, columns, endpoint),
            *_of_marks(columns, endpoint, any_marked=bool(marks)),
            *(_of_lengths(columns) if results.metric == metrics.DEFAULT else ()),
            f"Signature: {'; '.join(signatures)}",
        ],
        label=f"tab:{re.sub('[^A-Za-z0-9]+', '-', results.recipe).strip('-') or 'results'}",
    )


def _size(parameters: int | None) -> str:
    """Write a number of parameters to three digits, as in 2.64M."""
    if not parameters:
        return ""
    rounded = float(f"{parameters:.3g}")
    unit, suffix = (1e9, "B") if rounded >= 1e9 else (1e6, "M") if rounded >= 1e6 else (1e3, "k")
    return f"{rounded / unit:#.3g}".removesuffix(".") + suffix


def _marks(columns: Columns, endpoint: Comparison) -> dict[tuple[int, str], str]:
    """Give an arrow to each significant difference, by its column's index and its system.

    The endpoint's are the verdict's. All other cells are one family for Holm's correction, or a
    table of many test sets would show a gain by chance.
    """
    marks = {}
    for is_endpoint in (True, False):
        family = [
            (index, name, result.p, "↑" if (result.delta or 0) > 0 else "↓")
            for index, (_, scores) in enumerate(columns)
            for name, result in scores.results().items()
            if (scores is endpoint) == is_endpoint and result.p is not None
        ]
        corrected = holm([p for _, _, p, _ in family])
        for (index, name, _, arrow), p in zip(family, corrected, strict=True):
            if p <= ALPHA:
                marks[index, name] = arrow
    return marks


def _of_scores(results: Results, columns: Columns, endpoint: Comparison) -> Iterator[str]:
    if results.unfinished:
        yield f"Provisional: {len(results.unfinished)} of {results.planned} trainings are missing."
    seeds = {system.name: system.seed_count for system in endpoint.systems}
    if len(counts := set(seeds.values())) > 1:
        each = listed([f"{count} for {name}" for name, count in seeds.items()])
        yield f"Mean ± standard deviation over seeds: {each}."
    elif (count := counts.pop()) > 1:
        yield f"Mean ± standard deviation over {count} seeds."
    else:
        yield "One seed per system."
    if untrained := [name for name in seeds if name in results.untrained]:
        yield f"With no training, {listed(untrained)} cannot vary with the seed."
    if results.winner:
        yield (
            f"Of {len(results.systems) - 1} candidates, {results.winner} was chosen on the "
            "validation set."
        )
    if results.endpoint[1:]:
        is_of_all = set(results.endpoint) == set(results.test_sets)
        sets = "all sets" if is_of_all else listed(results.endpoint)
        yield f"The last column is the endpoint, the mean of {sets}."
    elif columns[1:]:
        yield f"The endpoint is {results.endpoint[0]}."
    yield from verdict.divergence(results)
    yield from verdict.overlap(results.data, results.test_sets)


def _of_marks(columns: Columns, endpoint: Comparison, *, any_marked: bool) -> Iterator[str]:
    baseline, *others = endpoint.systems
    if not (test := tables.significance_notes(endpoint)):
        return
    families = []
    if others[1:]:
        families.append("over the systems" + (" in the endpoint's column" if columns[1:] else ""))
    if (cells := len(others) * (len(columns) - 1)) > 1:
        families.append(f"over the {cells} comparisons outside the endpoint's column")
    level = f"p ≤ {ALPHA}, uncorrected"
    if families:
        level = f"p ≤ {ALPHA} after Holm's correction {', and '.join(families)}"
    if any_marked:
        yield f"↑ and ↓ mark scores significantly above and below {baseline.name}'s ({level})."
    else:
        yield f"No score differs significantly from {baseline.name}'s ({level})."
    yield f"{test[0]} It counts the variance from {tables.what_is_counted(endpoint)}."


def _of_lengths(columns: Columns) -> Iterator[str]:
    names = {
        system.name: None
        for _, scores in columns
        for system in scores.systems
        if system.differs_in_length
    }
    if names:
        baseline, where = columns[0][1].systems[0].name, " on some sets" if columns[1:] else ""
        yield (
            f"The translations of {listed([*names])} differ in length from {baseline}'s by over "
            f"{MUCH_LONGER:.0%}{where}, {tables.LENGTH_MATTERS}."
        )

"""The tables of a comparison, for `compare` and for a run's report alike.

Give a `Comparison` to `score_table` or `length_table`, and the result to `display.tables`:

    score_table(endpoint, subject="The endpoint: news", always_seeds=True)
    length_table(endpoint, subject="on news")  # if `endpoint.by_length`

Other tables take their cells from `difference_columns`, `mean_and_sd`, `figure` and `p_value`, and
end their captions with `protocol_label`. Systems that were scored apart and put in one `Comparison`
have no p, so they get neither the test's columns nor its notes.
"""

from collections.abc import Callable
from typing import Any

from fairseq_caps.display.tables import Table
from fairseq_caps.scoring import metrics
from fairseq_caps.scoring.results import ComparisonData


def score_table(
    result: ComparisonData,
    metric: str = metrics.DEFAULT,
    *,
    subject: str | None = None,
    always_seeds: bool = False,
) -> Table:
    """A row a system, with every metric's score and the test of `metric`.

    The caption is `subject`, by default the number of sentences, and then the protocol. The column
    of seeds is left out when no system has several, unless `always_seeds`.
    """
    systems, shown = result.systems, metrics.load_all()
    several = any(system.seed_count > 1 for system in systems)
    columns = {"System": [system.name for system in systems]}
    if several or always_seeds:
        columns["Seeds"] = [str(system.seed_count) for system in systems]
    for each in shown:
        columns[each.title] = [
            mean_and_sd(getattr(system, each.field()), getattr(system, each.field("sd")))
            for system in systems
        ]
    columns |= difference_columns(result, metric)
    size = f"{result.sentences:,} sentence{'s' * (result.sentences != 1)}"
    if result.test_sets > 1:
        size = f"Mean of {result.test_sets} test sets, {size}"
    return Table(
        f"{subject or size}, {protocol_label(result)}",
        list(columns),
        [list(row) for row in zip(*columns.values(), strict=True)],
        [
            *(["Scores are the mean ± the standard deviation over seeds."] if several else []),
            *significance_notes(result),
            *(f"{one.title} signature: {getattr(result, one.field('signature'))}" for one in shown),
        ],
    )


def length_table(
    result: ComparisonData, metric: str = metrics.DEFAULT, *, subject: str | None = None
) -> Table:
    """A column for each bucket of `result.by_length`. `subject` goes before the protocol."""
    buckets, shown = result.by_length, metrics.load(metric)
    rows = [
        [system.name, *(figure(getattr(one, shown.field())[system.name]) for one in buckets)]
        for system in result.systems
    ]
    title = f"{shown.title} by source length in {buckets[0].unit}"
    return Table(
        ", ".join(filter(None, [title, subject, protocol_label(result)])),
        ["System", *(bucket.label for bucket in buckets)],
        [*rows, ["(sentences)", *(f"{bucket.sentences:,}" for bucket in buckets)]],
    )


def difference_columns(
    result: ComparisonData, metric: str = metrics.DEFAULT
) -> dict[str, list[str]]:
    """By heading, a cell for each system; the baseline's is empty. Holm's p needs two tests."""
    shown = metrics.load(metric)

    def cells(fact: str, write: Callable[[Any], str]) -> list[str]:
        values = (getattr(system, shown.field(fact)) for system in result.systems)
        return ["" if value is None else write(value) for value in values]

    tests = sum(system.p is not None for system in result.systems)
    columns = {}
    if tests:
        columns[f"{shown.title} diff."] = cells("delta", "{:+.2f}".format)
        columns["95% interval"] = cells("ci", "[{0[0]:+.2f}, {0[1]:+.2f}]".format)
        columns["p"] = cells("p", p_value)
    if tests > 1:
        columns["Holm p"] = cells("p_holm", p_value)
    return columns


def figure(value: float | None, form: str = ".2f") -> str:
    return "" if value is None else format(value, form)


def mean_and_sd(mean: float | None, sd: float | None, form: str = ".2f") -> str:
    return figure(mean, form) + ("" if sd is None else f" ± {sd:{form}}")


def p_value(p: float) -> str:
    return "<0.0001" if p < 0.00005 else f"{p:.4f}"


def protocol_label(result: ComparisonData) -> str:
    return f"protocol {result.protocol} ({result.protocol_description})"


def significance_notes(result: ComparisonData) -> list[str]:
    """What the interval and p do and do not count, in sentences."""
    baseline, *others = result.systems
    if all(system.p is None for system in others):
        return []
    draws = f"{result.resamples:,} resamples, seed {result.seed}"
    if result.test == "randomization":
        return [
            f"Two-sided p against {baseline.name} by approximate randomisation, and intervals by "
            f"paired bootstrap ({draws}).",
            "Seed variance is not counted: randomisation covers the choice of test sentences only.",
        ]
    found = [f"Two-sided p against {baseline.name} by paired bootstrap ({draws})."]
    without = [system.name for system in others if not system.seed_variance]
    if len(without) < len(others):
        found.append(
            f"Intervals and p count both test sentences and seeds (Welch's t)"
            f"{' where both sides have several' if without else ''}."
        )
        sides = [baseline, *(system for system in others if system.seed_variance)]
        if any(system.seed_count == 2 for system in sides):
            found.append("Two seeds give only a rough idea of their spread; three are safer.")
    if without:
        who = f" for {', '.join(without)}" if len(without) < len(others) else ""
        found.append(
            f"Seed variance is not counted{who}: with one seed on a side, the test covers the "
            "choice of test sentences only."
        )
    return found

"""The tables of a comparison and their cells, for `compare` and for a run's report alike.

Systems that were scored apart and put in one `Comparison` have no p, so they get neither the test's
columns nor its notes.
"""

from collections.abc import Callable, Sequence
from typing import Any

from fairseq_caps.display.tables import Table
from fairseq_caps.scoring.measure import Measure
from fairseq_caps.scoring.power import POWER, TARGET
from fairseq_caps.scoring.results import POWER_FACTS, ComparisonData, FrequencyBucket, SystemResult
from fairseq_caps.scoring.significance import ALPHA


def score_table(
    result: ComparisonData,
    metric: str | None = None,
    *,
    subject: str | None = None,
    always_seeds: bool = False,
) -> Table:
    """A row a system, with every metric's score and the test of `metric`, or of its own.

    The caption is `subject`, by default the number of sentences, and then the protocol. The column
    of seeds is left out when no system has several, unless `always_seeds`.
    """
    systems, shown = result.systems, [Measure.within(result, name) for name in result.metrics]
    several = any(system.seed_count > 1 for system in systems)
    columns = {"System": [system.name for system in systems]}
    if several or always_seeds:
        columns["Seeds"] = [str(system.seed_count) for system in systems]
    for each in shown:
        columns[each.title] = [score_cell(each, one) for one in systems]
    columns |= difference_columns(result, metric)
    size = f"{result.sentences:,} sentence{'s' * (result.sentences != 1)}"
    if result.test_sets > 1:
        size = f"Mean of {result.test_sets} test sets, {size}"
    return Table.of_columns(
        _caption(result, subject or size),
        columns,
        *(["Scores are the mean ± the standard deviation over seeds."] if several else []),
        *(f"{one.title}: lower is better." for one in shown if one.lower_is_better),
        *significance_notes(result),
        *(f"{one.title} signature: {one.read(result, 'signature')}" for one in shown),
    )


def length_table(
    result: ComparisonData, metric: str | None = None, *, subject: str | None = None
) -> Table:
    """A column for each bucket of `result.by_length`. `subject` goes before the protocol."""
    buckets, shown = result.by_length, Measure.within(result, metric)
    rows = [
        [system.name, *(figure(shown.read(one)[system.name], shown.form) for one in buckets)]
        for system in result.systems
    ]
    title = f"{shown.title} by source length in {buckets[0].unit}"
    return Table(
        _caption(result, title, subject),
        ["System", *(bucket.label for bucket in buckets)],
        [*rows, ["(sentences)", *(f"{bucket.sentences:,}" for bucket in buckets)]],
    )


def frequency_table(buckets: Sequence[FrequencyBucket], *, subject: str | None = None) -> Table:
    rows = [
        [name, *(figure(one.f_measure[name], ".1f") for one in buckets)]
        for name in buckets[0].f_measure
    ]
    return Table(
        ", ".join(filter(None, ["Word accuracy by frequency in the training text", subject])),
        ["System", *(bucket.label for bucket in buckets)],
        [*rows, ["(words)", *(f"{bucket.words:,}" for bucket in buckets)]],
        ["The F-measure of the words against the first reference, in percent. It is not tested."],
    )


def _caption(result: ComparisonData, *parts: str | None) -> str:
    return ", ".join(filter(None, [*parts, result.protocol_description and protocol_label(result)]))


def score_cell(measure: Measure, system: SystemResult) -> str:
    return mean_and_sd(measure.read(system), measure.read(system, "sd"), measure.form)


def difference_columns(result: ComparisonData, metric: str | None = None) -> dict[str, list[str]]:
    """By heading, a cell for each system; the baseline's is empty. Holm's p needs two tests."""
    shown = Measure.within(result, metric)
    return significance_columns(result.systems, shown.title, shown.read, f"+{shown.form}")


def significance_columns(
    rows: Sequence[Any], title: str, read: Callable[[Any, str], Any] = getattr, form: str = "+.2f"
) -> dict[str, list[str]]:
    def cells(fact: str, write: Callable[[Any], str]) -> list[str]:
        values = (read(row, fact) for row in rows)
        return ["" if value is None else write(value) for value in values]

    tests = sum(row.p is not None for row in rows)
    columns = {}
    if tests:
        columns[f"{title} diff."] = cells("delta", lambda delta: format(delta, form))
        columns["95% interval"] = cells("ci", lambda ci: f"[{ci[0]:{form}}, {ci[1]:{form}}]")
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


def is_detected(system: SystemResult, measure: Measure) -> bool:
    p = measure.read(system, "p_holm")
    return p is not None and p <= ALPHA


def power_notes(result: ComparisonData) -> list[str]:
    """For each system with no detected difference, what the test could have found."""
    measure, (base, *others) = Measure.within(result), result.systems
    level = [one for one in others if one.p is not None and not is_detected(one, measure)]
    return [f"{one.name} against {base.name}: {_power(one, measure)}." for one in level]


def _power(system: SystemResult, measure: Measure) -> str:
    detectable, limit, seeds = (measure.read(system, fact) for fact in POWER_FACTS)
    if detectable is None:
        return "their scores do not vary, so the test's power is unknown"
    found = (
        f"a true difference of {measure.amount(detectable)} would be found {POWER:.0%} of the time"
    )
    target, least = f"{TARGET} {measure.title}", format(limit or 0, measure.form)
    if not system.seed_variance:
        found += " if seeds made no difference"
        unknown = f"; the seeds needed for {target} can be told only from a test that counts them"
        return found + unknown * (not measure.is_outside)
    if measure.is_outside:
        return f"{found}; with any number of seeds, this test set's limit is {least}"
    if seeds is None:
        return (
            f"{found}; the test set is too small to find {target} with any number of seeds "
            f"(its limit is {least})"
        )
    return f"{found}; {target} needs {seeds:,} seeds a system"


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
    users: dict[str, list[str]] = {}
    for system in others:
        users.setdefault(_test_name(result, system), []).append(system.name)
    tests = [name + f" for {', '.join(who)}" * (len(users) > 1) for name, who in users.items()]
    found = [f"Two-sided p against {baseline.name} by {'; by '.join(tests)}, with {draws}."]
    without = [system.name for system in others if not system.seed_variance]
    if len(without) < len(others):
        found.append(
            "Intervals and p count both test sentences and seeds"
            f"{' where both sides have several' if without else ''}: the variance from resampling "
            "the sentences is added to that of the seeds."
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


def _test_name(result: ComparisonData, system: SystemResult) -> str:
    if not system.seed_variance:
        return "paired bootstrap"
    if result.paired_seeds:
        return "a test of the differences (paired, seed by seed)"
    return "Banerjee's bound on t"

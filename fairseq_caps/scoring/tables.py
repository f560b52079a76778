"""The tables of a comparison and their cells, for `compare` and for a run's report alike.

Systems that were scored apart and put in one `Comparison` have no p, so they get neither the test's
columns nor its notes.
"""

from collections.abc import Callable, Sequence
from typing import Any

from fairseq_caps.display.tables import Table
from fairseq_caps.scoring import metrics
from fairseq_caps.scoring.power import POWER, TARGET
from fairseq_caps.scoring.results import ComparisonData, SystemResult
from fairseq_caps.scoring.significance import ALPHA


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
        columns[each.title] = [mean_and_sd(each.read(one), each.read(one, "sd")) for one in systems]
    columns |= difference_columns(result, metric)
    size = f"{result.sentences:,} sentence{'s' * (result.sentences != 1)}"
    if result.test_sets > 1:
        size = f"Mean of {result.test_sets} test sets, {size}"
    return Table.of_columns(
        f"{subject or size}, {protocol_label(result)}",
        columns,
        *(["Scores are the mean ± the standard deviation over seeds."] if several else []),
        *significance_notes(result),
        *(f"{one.title} signature: {one.read(result, 'signature')}" for one in shown),
    )


def length_table(
    result: ComparisonData, metric: str = metrics.DEFAULT, *, subject: str | None = None
) -> Table:
    """A column for each bucket of `result.by_length`. `subject` goes before the protocol."""
    buckets, shown = result.by_length, metrics.load(metric)
    rows = [
        [system.name, *(figure(shown.read(one)[system.name]) for one in buckets)]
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
    return significance_columns(result.systems, shown.title, shown.read)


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


def is_detected(system: SystemResult) -> bool:
    return system.p_holm is not None and system.p_holm <= ALPHA


def power_notes(result: ComparisonData) -> list[str]:
    """For each system with no detected difference in BLEU, what the test could have found."""
    base, *others = result.systems
    level = [one for one in others if one.p is not None and not is_detected(one)]
    return [f"{one.name} against {base.name}: {_power(one)}." for one in level]


def _power(system: SystemResult) -> str:
    if system.detectable is None:
        return "their scores do not vary, so the test's power is unknown"
    found = (
        f"a true difference of {system.detectable:.2f} BLEU would be found {POWER:.0%} of the time"
    )
    if not system.seed_variance:
        return (
            f"{found} if seeds made no difference; the seeds needed for {TARGET} BLEU can be told "
            "only from a test that counts them"
        )
    if system.seeds_needed is None:
        return (
            f"{found}; the test set is too small to find {TARGET} BLEU with any number of seeds "
            f"(its limit is {system.detectable_limit or 0:.2f})"
        )
    return f"{found}; {TARGET} BLEU needs {system.seeds_needed:,} seeds a system"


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
        how = "paired, seed by seed" if result.paired_seeds else "Welch's t"
        found.append(
            f"Intervals and p count both test sentences and seeds ({how})"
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

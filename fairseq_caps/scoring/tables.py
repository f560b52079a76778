"""The tables of a comparison and their cells, for `compare` and for a run's report alike.

Systems that were scored apart and put in one `Comparison` have no p, so they get neither the test's
columns nor its notes.
"""

import csv
import io
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from fairseq_caps.display.escaping import escape_csv
from fairseq_caps.display.tables import Table
from fairseq_caps.scoring.measure import Measure, flat_name
from fairseq_caps.scoring.options import FEW_SENTENCES
from fairseq_caps.scoring.power import POWER, TARGET
from fairseq_caps.scoring.significance import ALPHA

if TYPE_CHECKING:
    from fairseq_caps.scoring.results import Comparison, LengthBucket, MetricResult, SystemResult

# Short translations pay the brevity penalty, and long ones lose precision.
LENGTH_MATTERS = "which alone can change BLEU by about the same percentage"


def score_table(comparison: "Comparison", subject: str = "", notes: Sequence[str] = ()) -> Table:
    """Make a row for each system, with every metric's score and p, and one metric's whole test.

    A report gives a `subject`, which replaces the number of sentences in the caption and keeps the
    column of seeds even if no system has several. `notes` come before the table's own.
    """
    systems, measures = comparison.systems, list(map(comparison.measure, comparison.metrics))
    has_seeds = any(system.seed_count > 1 for system in systems)
    columns = {"System": [system.name for system in systems]}
    if has_seeds or subject:
        columns["Seeds"] = [str(system.seed_count) for system in systems]
    for measure in measures:
        columns[measure.title] = list(score_cells(comparison, measure.name).values())
    columns |= difference_columns(comparison, of_all_metrics=False)
    size = counted(comparison.sentences, "sentence")
    if comparison.test_sets > 1:
        size = f"Mean of {comparison.test_sets} test sets, {size}"
    notes = [*notes, *length_notes(comparison)]
    if has_seeds:
        notes.append("Scores are the mean ± the standard deviation over seeds.")
    notes += [f"{title}: lower is better." for _, title, is_lower in measures if is_lower]
    notes += significance_notes(comparison)
    notes += [f"{title} signature: {comparison.signatures[name]}" for name, title, _ in measures]
    return Table.of_columns(caption(comparison, subject or size), columns, *notes)


def length_table(comparison: "Comparison", subject: str = "") -> Table | None:
    """Make a row for each system in each bucket of source length that is large enough."""
    if not (buckets := [bucket for bucket in comparison.by_length if not bucket.is_too_small]):
        return None
    measure = comparison.measure()
    spec, rows = measure.format_spec, []
    for bucket in buckets:
        differences = bucket.differences(measure.name)
        for name, score in bucket.by_metric[measure.name].items():
            rows.append([f"{bucket.label}, {name}", f"{bucket.sentences:,}", figure(score, spec)])
            if differences:
                ends = bucket.intervals[measure.name].get(name)
                rows[-1] += [figure(differences.get(name), f"+{spec}"), interval(ends, f"+{spec}")]
    header, notes = ["Length, system", "Sentences", measure.title], small_bucket_notes(comparison)
    if buckets[0].intervals:
        header += [f"{measure.title} diff.", "95% interval"]
        notes.insert(0, bucket_interval_note(comparison))
    title = f"{measure.title} by source length in {buckets[0].unit}"
    return Table(caption(comparison, title, subject), header, rows, notes)


def what_is_counted(comparison: "Comparison") -> str:
    """Name the sources of chance that the intervals and p account for."""
    with_seeds = [system.seed_variance for system in comparison.systems[1:]]
    if all(with_seeds):
        return "test sentences and seeds"
    if any(with_seeds):
        return "test sentences, and seeds where both systems have several"
    return "test sentences only, not seeds"


def bucket_interval_note(comparison: "Comparison") -> str:
    return (
        f"The intervals of the differences from {comparison.systems[0].name} count "
        f"{what_is_counted(comparison)}. They are not corrected for several lengths or systems, so "
        "one in twenty may leave out zero by chance."
    )


def small_bucket_notes(comparison: "Comparison") -> list[str]:
    if not (small := [bucket for bucket in comparison.by_length if bucket.is_too_small]):
        return []
    sizes = ", ".join(f"{bucket.label} has {bucket.sentences}" for bucket in small)
    return [f"Source lengths with fewer than {FEW_SENTENCES} sentences are left out: {sizes}."]


def length_findings(systems: Sequence["SystemResult"]) -> list[str]:
    """Name the systems whose translations differ much in length from the first's, if any do."""
    changes = [
        f"{system.name} ({system.length_difference:+.1%})"
        for system in systems
        if system.differs_in_length
    ]
    if not changes:
        return []
    return [
        f"the translations of {', '.join(changes)} differ in length from those of "
        f"{systems[0].name}, {LENGTH_MATTERS}"
    ]


def length_notes(comparison: "Comparison") -> list[str]:
    return [f"T{finding[1:]}." for finding in length_findings(comparison.systems)]


def frequency_table(comparison: "Comparison", subject: str = "") -> Table | None:
    if not (buckets := comparison.by_frequency):
        return None
    columns = {"System": [*buckets[0].f_measure, "(words)"]}
    for bucket in buckets:
        cells = [f"{score:.1f}" for score in bucket.f_measure.values()]
        columns[bucket.label] = [*cells, f"{bucket.words:,}"]
    return Table.of_columns(
        ", ".join(filter(None, ["Word accuracy by frequency in the training text", subject])),
        columns,
        "The F-measure of the words against the first reference, in percent. These differences "
        "are not tested for significance.",
    )


def as_csv(comparison: "Comparison") -> str:
    """Write a row for each system, and then one for each system in each length bucket."""
    protocol = {"protocol": comparison.protocol}
    for metric, signature in comparison.signatures.items():
        protocol[flat_name(metric, "signature")] = signature
    rows = []
    for bucket in (None, *comparison.by_length):
        for system in comparison.systems:
            row: dict[str, Any] = {"name": escape_csv(system.name), "seeds": system.seed_count}
            if bucket:
                row |= {metric: scores[system.name] for metric, scores in bucket.by_metric.items()}
                row |= _differences_in(bucket, system.name)
                # With the unit, or a spreadsheet would read 11-20 as a date.
                row["source_length"] = f"{bucket.label} {bucket.unit}"
                row |= {"sentences": bucket.sentences, **protocol}
            else:
                row |= _scores_and_tests(comparison, system)
                row |= {"source_length": "all", "sentences": comparison.sentences, **protocol}
                row |= {"detectable": system.detectable, "seeds_needed": system.seeds_needed}
                row["length_difference"] = system.length_difference
            rows.append(row)
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().removesuffix("\n")


def _differences_in(bucket: "LengthBucket", system: str) -> dict[str, float]:
    fields: dict[str, float] = {}
    for metric, intervals in bucket.intervals.items():
        if system in intervals:
            names = (flat_name(metric, name) for name in ("delta", "ci_low", "ci_high"))
            values = bucket.differences(metric)[system], *intervals[system]
            fields |= dict(zip(names, values, strict=True))
    return fields


def _scores_and_tests(comparison: "Comparison", system: "SystemResult") -> dict[str, Any]:
    scores: dict[str, Any] = {}
    tests: dict[str, Any] = {}
    for metric, result in system.by_metric.items():
        scores |= {metric: result.mean, flat_name(metric, "sd"): result.sd}
        low, high = result.ci or (None, None)
        test = {"delta": result.delta, "ci_low": low, "ci_high": high}
        test |= {"p": result.p, "p_holm": result.p_holm}
        tests |= {flat_name(metric, name): value for name, value in test.items()}
    counted = "paired" if comparison.paired_seeds else "counted"
    settings = {
        "seed_variance": counted if system.seed_variance else "not counted",
        "test": comparison.test,
        "resamples": comparison.resamples,
        "seed": comparison.seed,
    }
    return scores | tests | (dict.fromkeys(settings) if system.p is None else settings)


def caption(comparison: "Comparison", *parts: str) -> str:
    """Join the parts, and add the protocol if text was scored."""
    if comparison.protocol_description:
        parts += (f"protocol {comparison.protocol} ({comparison.protocol_description})",)
    return ", ".join(filter(None, parts))


def score_cells(comparison: "Comparison", metric: str | None = None) -> dict[str, str]:
    """Write each system's mean and standard deviation, by its name."""
    spec, results = comparison.measure(metric).format_spec, comparison.results(metric)
    return {name: mean_and_sd(result.mean, result.sd, spec) for name, result in results.items()}


def difference_columns(
    comparison: "Comparison", *, of_all_metrics: bool = True
) -> dict[str, list[str]]:
    """Make the columns of the deciding metric's test, and then each other metric's corrected p.

    A table that has those metrics' scores can do without the differences `of_all_metrics`.
    """
    measure, results = comparison.measure(), comparison.results()
    columns = significance_columns(results.values(), measure.title, f"+{measure.format_spec}")
    p = "Holm p" if "Holm p" in columns else "p"
    for other in map(comparison.measure, comparison.metrics if columns else ()):
        if other != measure:
            rows = comparison.results(other.name).values()
            theirs = significance_columns(rows, other.title, f"+{other.format_spec}")
            if of_all_metrics:
                columns[f"{other.title} diff."] = theirs[f"{other.title} diff."]
            columns[f"{other.title} {p}"] = theirs[p]
    return columns


def significance_columns(
    rows: Collection["MetricResult"], title: str, spec: str
) -> dict[str, list[str]]:
    """Make the test's columns, by heading. The baseline's cells are empty."""
    tests = sum(row.p is not None for row in rows)
    columns = {}
    if tests:
        columns[f"{title} diff."] = [figure(row.delta, spec) for row in rows]
        columns["95% interval"] = [interval(row.ci, spec) for row in rows]
        columns["p"] = [p_value(row.p) for row in rows]
    if tests > 1:
        columns["Holm p"] = [p_value(row.p_holm) for row in rows]
    return columns


def figure(value: float | None, spec: str = ".2f") -> str:
    return "" if value is None else format(value, spec)


def interval(ends: tuple[float, float] | None, spec: str) -> str:
    return f"[{ends[0]:{spec}}, {ends[1]:{spec}}]" if ends else ""


def mean_and_sd(mean: float | None, sd: float | None, spec: str = ".2f") -> str:
    return figure(mean, spec) + ("" if sd is None else f" ± {sd:{spec}}")


def p_value(p: float | None) -> str:
    return "<0.0001" if p is not None and p < 0.00005 else figure(p, ".4f")


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def is_detected(result: "MetricResult") -> bool:
    return result.p_holm is not None and result.p_holm <= ALPHA


def power_notes(comparison: "Comparison") -> list[str]:
    """Say, for each system with no detected difference, what the test could have detected."""
    return [
        f"{name} against {comparison.systems[0].name}: {_power(result, comparison.measure())}."
        for name, result in comparison.results().items()
        if result.p is not None and not is_detected(result)
    ]


def _power(result: "MetricResult", measure: Measure) -> str:
    if result.detectable is None:
        return "their scores do not vary, so the test's power is unknown"
    power = (
        f"the test had an {POWER:.0%} chance of detecting a true difference of "
        f"{measure.amount(result.detectable)}"
    )
    target, limit = f"{TARGET} {measure.title}", measure.amount(result.detectable_limit or 0)
    if not result.seed_variance:
        power += ", assuming that the seed makes no difference"
        if measure.is_external:
            return power
        return f"{power}. This test ignores seeds, so it cannot say how many {target} would take"
    if measure.is_external:
        return f"{power}. On this test set, more seeds could bring that down only to {limit}"
    if result.seeds_needed is None:
        return (
            f"{power}. More seeds could bring that down only to {limit}, so detecting {target} "
            "would take a larger test set"
        )
    return f"{power}. Detecting {target} would take {result.seeds_needed:,} seeds per system"


def significance_notes(comparison: "Comparison") -> list[str]:
    """Say which test gave p and the interval, and what sources of chance it counts."""
    baseline, *others = comparison.systems
    if all(system.p is None for system in others):
        return []
    draws = f"{comparison.resamples:,} resamples, random seed {comparison.seed}"
    if comparison.test == "randomization":
        return [
            f"Two-sided p against {baseline.name} by approximate randomisation, and intervals by "
            f"paired bootstrap ({draws}).",
            "Seed variance is not counted: randomisation covers the choice of test sentences only.",
        ]
    with_seeds = [system for system in others if system.seed_variance]
    without = ", ".join(system.name for system in others if not system.seed_variance)
    test = "Banerjee's bound on t"
    if comparison.paired_seeds:
        test = "a test that is paired seed by seed"
    if not with_seeds:
        test = "paired bootstrap"
    elif without:
        test += f" for {', '.join(system.name for system in with_seeds)}"
        test += f", and by paired bootstrap for {without}"
    notes = [f"Two-sided p against {baseline.name} by {test} ({draws})."]
    if with_seeds:
        notes.append(
            "Intervals and p count both test sentences and seeds"
            f"{' where both systems have several seeds' if without else ''}: the variance from "
            "resampling the sentences is added to that of the seeds."
        )
        if any(system.seed_count == 2 for system in (baseline, *with_seeds)):
            notes.append("Two seeds give only a rough idea of their spread; three are safer.")
    if without:
        notes.append(
            f"Seed variance is not counted{f' for {without}' if with_seeds else ''}: when either "
            "system has only one seed, the test covers the choice of test sentences only."
        )
    return notes

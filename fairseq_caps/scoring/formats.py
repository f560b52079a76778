"""A comparison as text, in each of `compare`'s formats."""

import csv
import io
import json
from typing import TYPE_CHECKING, Any

from fairseq_caps.display.escaping import escape_csv
from fairseq_caps.display.tables import latex, markdown, terminal
from fairseq_caps.scoring import options, tables
from fairseq_caps.scoring.measure import flat_name

if TYPE_CHECKING:
    from fairseq_caps.scoring.results import Comparison, SystemResult


def write(comparison: "Comparison", format: str, metric: str) -> str:
    options.check_choice("--format", format, options.FORMATS)
    options.check_choice("--metric", metric, comparison.metrics)
    if format == "json":
        return json.dumps(comparison.to_dict(), indent=2, allow_nan=False)
    if format == "csv":
        return _csv(comparison)
    shown = [tables.score_table(comparison, metric)]
    if metric == comparison.metric:
        shown[0].notes = [*tables.power_notes(comparison), *shown[0].notes]
    if comparison.by_length:
        shown.append(tables.length_table(comparison, metric))
    if comparison.by_frequency:
        shown.append(tables.frequency_table(comparison.by_frequency))
    render = {"table": terminal, "markdown": markdown, "latex": latex}[format]
    return "\n\n".join(map(render, shown))


def _csv(comparison: "Comparison") -> str:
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
                # With the unit, or a spreadsheet would read 11-20 as a date.
                row["source_length"] = f"{bucket.label} {bucket.unit}"
                row |= {"sentences": bucket.sentences, **protocol}
            else:
                row |= _scores_and_tests(comparison, system)
                row |= {"source_length": "all", "sentences": comparison.sentences, **protocol}
                row |= {"detectable": system.detectable, "seeds_needed": system.seeds_needed}
            rows.append(row)
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().removesuffix("\n")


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

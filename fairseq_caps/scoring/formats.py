"""A comparison as text, in each of `compare`'s formats."""

import csv
import dataclasses
import io
import json
from typing import Any

from fairseq_caps.display.escaping import escape_csv
from fairseq_caps.display.tables import latex, markdown, terminal
from fairseq_caps.scoring import metrics, options, tables
from fairseq_caps.scoring.results import ComparisonData, SystemResult

FORMAT_VERSION = 1


def render(result: ComparisonData, format: str, metric: str) -> str:
    options.check_choice("--format", format, options.FORMATS)
    options.check_choice("--metric", metric, metrics.names())
    if format == "json":
        return json.dumps(to_dict(result), indent=2, allow_nan=False)
    if format == "csv":
        return _csv(result)
    shown = [tables.score_table(result, metric)]
    if result.by_length:
        shown.append(tables.length_table(result, metric))
    write = {"table": terminal, "markdown": markdown, "latex": latex}[format]
    return "\n\n".join(map(write, shown))


def to_dict(result: ComparisonData) -> dict[str, Any]:
    def flatten(items: list[tuple[str, Any]]) -> dict[str, Any]:
        fields = dict(items)
        further = fields.pop("further_fields", {})
        return fields | further

    fields = dataclasses.asdict(result, dict_factory=flatten)
    return {**fields, "notes": tables.significance_notes(result), "format_version": FORMAT_VERSION}


def _csv(result: ComparisonData) -> str:
    """One rectangle: a row for each system, then one for each system in each length bucket."""
    shown = metrics.load_all()

    def row(system: SystemResult, cells: dict[str, Any], length: str, size: int) -> dict[str, Any]:
        return {
            "name": escape_csv(system.name),
            "seeds": system.seed_count,
            **cells,
            "source_length": length,
            "sentences": size,
            **_pick(result, "protocol", *(metric.field("signature") for metric in shown)),
        }

    rows = [row(s, _csv_cells(result, s), "all", result.sentences) for s in result.systems]
    for bucket in result.by_length:
        scores = _pick(bucket, *(metric.field() for metric in shown))
        length = f"{bucket.label} {bucket.unit}"  # or a spreadsheet would read 11-20 as a date
        for system in result.systems:
            cells = {field: by_name[system.name] for field, by_name in scores.items()}
            rows.append(row(system, cells, length, bucket.sentences))
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().removesuffix("\n")


def _csv_cells(result: ComparisonData, system: SystemResult) -> dict[str, Any]:
    shown = metrics.load_all()
    cells = _pick(system, *(metric.field(fact) for metric in shown for fact in ("", "sd")))
    for metric in shown:
        ci = metric.field("ci")
        cells |= _pick(system, metric.field("delta"))
        cells[f"{ci}_low"], cells[f"{ci}_high"] = getattr(system, ci) or (None, None)
        cells |= _pick(system, metric.field("p"), metric.field("p_holm"))
    cells["seed_variance"] = {None: "", True: "counted", False: "not counted"}[system.seed_variance]
    settings = _pick(result, "test", "resamples", "seed")
    return cells | (dict.fromkeys(settings) if system.p is None else settings)


def _pick(record: object, *fields: str) -> dict[str, Any]:
    return {field: getattr(record, field) for field in fields}

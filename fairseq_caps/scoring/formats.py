"""A `Comparison`: the results, and their text in each of `compare`'s formats."""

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


@dataclasses.dataclass(frozen=True, kw_only=True)
class Comparison(ComparisonData):
    """Systems against a baseline, which comes first. `comparison["name"]` finds one."""

    def __getitem__(self, name: str) -> SystemResult:
        return {system.name: system for system in self.systems}[name]

    def __str__(self) -> str:
        return self.format()

    def to_dict(self) -> dict[str, Any]:
        """What `--format json` prints."""
        fields = dataclasses.asdict(self)
        for record in (fields, *fields["systems"], *fields["by_length"]):
            record |= record.pop("further_fields")
        return fields | {"notes": tables.significance_notes(self), "format_version": FORMAT_VERSION}

    def format(self, format: str = "table", *, metric: str | None = None) -> str:
        """As "table", "markdown" or "latex", with one metric's test; or as "json" or "csv"."""
        options.check_choice("--format", format, options.FORMATS)
        metric = metric or self.metric
        options.check_choice("--metric", metric, self.metrics)
        if format == "json":
            return json.dumps(self.to_dict(), indent=2, allow_nan=False)
        if format == "csv":
            return self._csv()
        shown = [tables.score_table(self, metric)]
        if metric == self.metric:
            shown[0] = dataclasses.replace(
                shown[0], notes=[*tables.power_notes(self), *shown[0].notes]
            )
        if self.by_length:
            shown.append(tables.length_table(self, metric))
        if self.by_frequency:
            shown.append(tables.frequency_table(self.by_frequency))
        write = {"table": terminal, "markdown": markdown, "latex": latex}[format]
        return "\n\n".join(map(write, shown))

    def _csv(self) -> str:
        """One rectangle: a row for each system, then one for each system in each length bucket."""
        shown = list(map(metrics.load, self.metrics))
        protocol = _pick(self, "protocol", *(metric.field("signature") for metric in shown))
        rows = []
        for bucket in (None, *self.by_length):
            for system in self.systems:
                row = {"name": escape_csv(system.name), "seeds": system.seed_count}
                if bucket:
                    row |= {metric.field(): metric.read(bucket)[system.name] for metric in shown}
                else:
                    row |= self._csv_cells(system)
                # With the unit, or a spreadsheet would read 11-20 as a date.
                row["source_length"] = f"{bucket.label} {bucket.unit}" if bucket else "all"
                power = {} if bucket else _pick(system, "detectable", "seeds_needed")
                rows.append(row | _pick(bucket or self, "sentences") | protocol | power)
        text = io.StringIO()
        writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        return text.getvalue().removesuffix("\n")

    def _csv_cells(self, system: SystemResult) -> dict[str, Any]:
        shown = list(map(metrics.load, self.metrics))
        cells = _pick(system, *(metric.field(fact) for metric in shown for fact in ("", "sd")))
        for metric in shown:
            ci = metric.field("ci")
            cells |= _pick(system, metric.field("delta"))
            cells[f"{ci}_low"], cells[f"{ci}_high"] = getattr(system, ci) or (None, None)
            cells |= _pick(system, metric.field("p"), metric.field("p_holm"))
        settings = _pick(self, "test", "resamples", "seed")
        counted = "paired" if self.paired_seeds else "counted"
        test = {"seed_variance": counted if system.seed_variance else "not counted", **settings}
        return cells | (dict.fromkeys(test) if system.p is None else test)


def _pick(record: object, *fields: str) -> dict[str, Any]:
    return {field: getattr(record, field) for field in fields}

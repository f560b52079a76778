"""A comparison as text, in each of the formats."""

import csv
import io
import json
from collections.abc import Callable

from fairseq_caps.display.escaping import escape_csv
from fairseq_caps.display.tables import Table, latex, markdown, terminal
from fairseq_caps.scoring import options
from fairseq_caps.scoring.results import Comparison, SystemResult

_TITLES = {"bleu": "BLEU", "chrf": "chrF"}


def render(result: Comparison, format: str, metric: str) -> str:
    options.check_choice("--format", format, options.FORMATS)
    options.check_choice("--metric", metric, options.METRICS)
    if format == "json":
        return json.dumps(result.to_dict(), indent=2, allow_nan=False)
    if format == "csv":
        return _csv(result)
    tables = [_scores(result, metric)]
    if result.by_length:
        tables.append(_lengths(result, metric))
    write = {"table": terminal, "markdown": markdown, "latex": latex}[format]
    return "\n\n".join(map(write, tables))


def notes(result: Comparison) -> list[str]:
    """What the interval and p do and do not count, in sentences."""
    baseline, *others = result.systems
    if not others:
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
        if any(len(system.bleu_seeds) == 2 for system in sides):
            found.append("Two seeds give only a rough idea of their spread; three are safer.")
    if without:
        who = f" for {', '.join(without)}" if len(without) < len(others) else ""
        found.append(
            f"Seed variance is not counted{who}: with one seed on a side, the test covers the "
            "choice of test sentences only."
        )
    return found


def _protocol(result: Comparison) -> str:
    return f"protocol {result.protocol} ({result.protocol_description})"


def _scores(result: Comparison, metric: str) -> Table:
    def test(field: str, show: Callable[..., str]) -> Callable[[SystemResult], str]:
        name = field if metric == "bleu" else f"{metric}_{field}"
        return lambda system: "" if system.p is None else show(getattr(system, name))

    columns: dict[str, Callable[[SystemResult], str]] = {"System": lambda system: system.name}
    several = any(system.bleu_sd is not None for system in result.systems)
    if several:
        columns["Seeds"] = lambda system: str(len(system.bleu_seeds))
    columns["BLEU"] = lambda system: _spread(system.bleu, system.bleu_sd)
    columns["chrF"] = lambda system: _spread(system.chrf, system.chrf_sd)
    if len(result.systems) > 1:
        columns[f"{_TITLES[metric]} diff."] = test("delta", "{:+.2f}".format)
        columns["95% interval"] = test("ci", lambda ci: f"[{ci[0]:+.2f}, {ci[1]:+.2f}]")
        columns["p"] = test("p", _p)
    if len(result.systems) > 2:
        columns["Holm p"] = test("p_holm", _p)

    size = f"{result.sentences:,} sentence{'s' * (result.sentences != 1)}"
    if result.test_sets > 1:
        size = f"Mean of {result.test_sets} test sets, {size}"
    return Table(
        f"{size}, {_protocol(result)}",
        list(columns),
        [[cell(system) for cell in columns.values()] for system in result.systems],
        [
            *(["Scores are the mean ± the standard deviation over seeds."] if several else []),
            *notes(result),
            f"BLEU signature: {result.signature}",
            f"chrF signature: {result.chrf_signature}",
        ],
    )


def _lengths(result: Comparison, metric: str) -> Table:
    buckets = result.by_length
    rows = [
        [system.name, *(f"{getattr(bucket, metric)[system.name]:.2f}" for bucket in buckets)]
        for system in result.systems
    ]
    return Table(
        f"{_TITLES[metric]} by source length in {buckets[0].unit}, {_protocol(result)}",
        ["System", *(bucket.label for bucket in buckets)],
        [*rows, ["(sentences)", *(f"{bucket.sentences:,}" for bucket in buckets)]],
        [],
    )


def _spread(mean: float, deviation: float | None) -> str:
    return f"{mean:.2f}" if deviation is None else f"{mean:.2f} ± {deviation:.2f}"


def _p(p: float) -> str:
    return "<0.0001" if p < 0.00005 else f"{p:.4f}"


def _csv(result: Comparison) -> str:
    """One rectangle: a row for each system, then one for each system in each length bucket."""
    shared = {
        "protocol": result.protocol,
        "signature": result.signature,
        "chrf_signature": result.chrf_signature,
    }
    rows: list[dict[str, object]] = []
    for system in result.systems:
        row: dict[str, object] = {"name": escape_csv(system.name), "seeds": len(system.bleu_seeds)}
        for field in ("bleu", "bleu_sd", "chrf", "chrf_sd"):
            row[field] = getattr(system, field)
        for prefix in ("", "chrf_"):
            low, high = getattr(system, f"{prefix}ci") or (None, None)
            row[f"{prefix}delta"] = getattr(system, f"{prefix}delta")
            row.update({f"{prefix}ci_low": low, f"{prefix}ci_high": high})
            row.update({prefix + key: getattr(system, prefix + key) for key in ("p", "p_holm")})
        row["seed_variance"] = {None: "", True: "counted", False: "not counted"}[
            system.seed_variance
        ]
        if system.p is not None:
            row.update(test=result.test, resamples=result.resamples, seed=result.seed)
        else:
            row.update(test=None, resamples=None, seed=None)
        rows.append({**row, "source_length": "all", "sentences": result.sentences, **shared})
    for bucket in result.by_length:
        rows += [
            {
                "name": escape_csv(system.name),
                "seeds": len(system.bleu_seeds),
                "bleu": bucket.bleu[system.name],
                "chrf": bucket.chrf[system.name],
                # With its unit, or a spreadsheet would read 11-20 as a date.
                "source_length": f"{bucket.label} {bucket.unit}",
                "sentences": bucket.sentences,
                **shared,
            }
            for system in result.systems
        ]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().removesuffix("\n")

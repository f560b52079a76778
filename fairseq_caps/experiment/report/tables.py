"""The report's tables, the same in every format."""

from typing import Any

from fairseq_caps.display.tables import Table
from fairseq_caps.experiment.report.results import Results
from fairseq_caps.experiment.report.verdict import find, listed, set_label
from fairseq_caps.inspection import tables as inspection_tables

_TEST_COLUMNS = ["BLEU diff.", "95% interval", "p", "Holm p"]


def build(results: Results) -> dict[str, Table]:
    """By name, in the order of the page. A table with nothing to show is left out."""
    tables = {
        "endpoint": _against(find(results, "endpoint"), "The endpoint"),
        "control": _against(find(results, "control"), "Against the control"),
        "sets": _sets(results),
        "published": _published(results),
        "differences": _differences(results),
        "validation": _validation(results),
        "seeds": _seeds(results),
        "cost": _cost(results),
        "length": _length(results),
        "routing": _routing(results),
    }
    return {name: table for name, table in tables.items() if table and table.rows}


def columns(results: Results) -> list[tuple[str, dict[str, Any]]]:
    """Each test set, and then the means, with short titles."""
    found = [(one["sets"][0], one) for one in results["comparisons"] if one["kind"] == "set"]
    endpoint, everything = find(results, "endpoint"), find(results, "all")
    if endpoint and (len(endpoint["sets"]) > 1 or not found):
        found.append(("Endpoint" if found else endpoint["sets"][0], endpoint))
    if everything:
        found.append((f"Mean of {len(everything['sets'])}", everything))
    return found


def _figure(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def _spread(mean: float | None, deviation: float | None, form: str = ".2f") -> str:
    return _figure(mean, form) + ("" if deviation is None else f" ± {deviation:{form}}")


def _test(row: dict[str, Any]) -> list[str]:
    if row["p"] is None:
        return [""] * len(_TEST_COLUMNS)
    ps = ["<0.0001" if row[key] < 0.0001 else f"{row[key]:.4f}" for key in ("p", "p_holm")]
    return [f"{row['delta']:+.2f}", "[{:+.2f}, {:+.2f}]".format(*row["ci"]), *ps]


def _protocol(comparison: dict[str, Any]) -> str:
    return f"protocol {comparison['protocol']} ({comparison['protocol_description']})"


def _against(comparison: dict[str, Any] | None, title: str) -> Table | None:
    if comparison is None:
        return None
    header = ["System", "Seeds", "BLEU", "chrF", *_TEST_COLUMNS]
    width = {1: 4, 2: 7}.get(len(comparison["systems"]) if comparison["against"] else 1, 8)
    rows = [
        [
            row["name"],
            str(len(row["bleu_seeds"])),
            _spread(row["bleu"], row["bleu_sd"]),
            _spread(row["chrf"], row["chrf_sd"]),
            *_test(row),
        ][:width]
        for row in comparison["systems"]
    ]
    spread = any(row["bleu_sd"] is not None for row in comparison["systems"])
    notes = ["Scores are the mean ± the standard deviation over seeds."] * spread
    notes += [*comparison["notes"], f"BLEU signature: {comparison['signature']}"]
    caption = f"{title}: {set_label(comparison['sets'])}, {_protocol(comparison)}"
    return Table(caption, header[:width], rows, notes)


def _sets(results: Results) -> Table | None:
    shown = columns(results)
    if len(shown) < 2:
        return None
    by_system = zip(*(one["systems"] for _, one in shown), strict=True)
    return Table(
        f"BLEU by test set, {_protocol(shown[0][1])}",
        ["System", *(title for title, _ in shown)],
        [[r[0]["name"], *(_spread(one["bleu"], one["bleu_sd"]) for one in r)] for r in by_system],
        [f"The endpoint is {set_label(results['endpoint'])}."],
    )


def _published(results: Results) -> Table | None:
    published = results["published"]
    if not published or published["not_comparable"]:
        return None
    ours = next((c for c in results["comparisons"] if {*c["sets"]} == {*published["sets"]}), None)
    measured = (
        {row["name"]: _spread(row["bleu"], row["bleu_sd"]) for row in ours["systems"]}
        if ours
        else {}
    )
    names = dict.fromkeys([*published["bleu"], *measured])
    notes = []
    if extra := results["settings"]["extra_flags"]:
        notes.append(f"These models were trained with {extra}, which the recipe does not have.")
    return Table(
        f"Beside {published['source']}: BLEU on {set_label(published['sets'])}, "
        f"protocol {published['protocol']}",
        ["System", "Measured", "Published"],
        [[n, measured.get(n, ""), _figure(published["bleu"].get(n), ".2f")] for n in names],
        notes,
    )


def _differences(results: Results) -> Table | None:
    shown = [(title, one) for title, one in columns(results) if one["against"]]
    if len(shown) < 2:
        return None
    width = 4 if len(shown[0][1]["systems"]) == 2 else 5
    rows = [
        [f"{row['name']}, {title}", *_test(row)][:width]
        for by_set in zip(*(one["systems"][1:] for _, one in shown), strict=True)
        for (title, _), row in zip(shown, by_set, strict=True)
    ]
    return Table(
        f"BLEU differences from {shown[0][1]['against']} by test set, {_protocol(shown[0][1])}",
        ["System, test set", *_TEST_COLUMNS][:width],
        rows,
        ["These p are not corrected for looking at several test sets. Only the endpoint decides."],
    )


def _validation(results: Results) -> Table:
    winner = (results["scan"] or {}).get("winner")
    return Table(
        f"The validation set, {results['valid_set']}, protocol {results['protocol']}",
        ["System", "Seeds", "BLEU", "Loss"],
        [
            [
                system["name"] + " (chosen)" * (system["name"] == winner),
                str(len(system["trained_seeds"])),
                _spread(system["valid_bleu"], system["valid_bleu_sd"]),
                _spread(system["valid_loss"], system["valid_loss_sd"], ".3f"),
            ]
            for system in results["systems"]
            if system["trained_seeds"]
        ],
        [
            "BLEU is that of the averaged checkpoints. The loss is the last checkpoint's negative "
            "log-likelihood, in bits a token."
        ],
    )


def _seeds(results: Results) -> Table | None:
    endpoint = find(results, "endpoint")
    if endpoint is None:
        return None
    tested = {system["name"]: system["tested_seeds"] for system in results["systems"]}
    seeds = sorted({seed for own in tested.values() for seed in own})
    rows = []
    for row in endpoint["systems"]:
        bleu = dict(zip(tested[row["name"]], row["bleu_seeds"], strict=True))
        rows.append([row["name"], *(_figure(bleu.get(seed), ".2f") for seed in seeds)])
    caption = f"BLEU of each seed on {set_label(endpoint['sets'])}, {_protocol(endpoint)}"
    return Table(caption, ["System", *(f"Seed {seed}" for seed in seeds)], rows, [])


def _cost(results: Results) -> Table | None:
    if not results["trainings"]:
        return None
    hardware = sorted({one["hardware"] for one in results["trainings"]})
    return Table(
        "Size and speed",
        ["System", "Parameters", "Added", "Training, tokens/s", "Decoding, sentences/s"],
        [
            [
                system["name"],
                _figure(system["parameters"], ",d"),
                _figure(system["parameters_added"] or None, "+,d"),
                _figure(system["tokens_per_second"], ",.0f"),
                _figure(system["sentences_per_second"], ",.1f"),
            ]
            for system in results["systems"]
            if system["trained_seeds"]
        ],
        [
            f"Speeds are as fairseq logged them during this run, on {listed(hardware)}; decoding "
            "uses one device. Other work on the machine moves them. For a controlled figure, use "
            "fairseq-caps bench."
        ],
    )


def _length(results: Results) -> Table | None:
    endpoint = find(results, "endpoint")
    if not endpoint or not (buckets := endpoint["by_length"]):
        return None
    rows = [[name, *(f"{one['bleu'][name]:.2f}" for one in buckets)] for name in buckets[0]["bleu"]]
    return Table(
        f"BLEU by source length in {buckets[0]['unit']}, on {listed(endpoint['sets'])}, "
        f"{_protocol(endpoint)}",
        ["System", *map(bucket_label, buckets)],
        [*rows, ["(sentences)", *(f"{one['sentences']:,}" for one in buckets)]],
        [],
    )


def inspections(results: Results) -> dict[str, list[dict[str, Any]]]:
    """By system, and in the order of the seeds."""
    found: dict[str, list[dict[str, Any]]] = {}
    for one in results["inspections"]:
        found.setdefault(one["system"], []).append(one)
    return found


def _routing(results: Results) -> Table | None:
    return inspection_tables.table(inspections(results)) if results["inspections"] else None


def bucket_label(bucket: dict[str, Any]) -> str:
    return f"{bucket['low']}+" if bucket["high"] is None else f"{bucket['low']}-{bucket['high']}"

"""The report's tables, the same in every format."""

from collections.abc import Iterator

from fairseq_caps.display.tables import Table
from fairseq_caps.experiment.report import method
from fairseq_caps.experiment.report.results import (
    LaterDecoding,
    LossComparison,
    Results,
    SetComparison,
)
from fairseq_caps.experiment.report.verdict import divergence, listed, overlap, set_label
from fairseq_caps.inspection import tables as inspection_tables
from fairseq_caps.scoring.measure import Measure
from fairseq_caps.scoring.tables import (
    difference_columns,
    figure,
    frequency_table,
    length_table,
    mean_and_sd,
    power_notes,
    protocol_label,
    score_cell,
    score_table,
    significance_columns,
)

_AGAINST = {"control": "Against the control", "size": "Against the control for size"}


def build(results: Results) -> dict[str, Table]:
    """By name, in the order of the page. A table with nothing to show is left out."""
    endpoint, controls = results.comparison("endpoint"), results.against_controls()
    later = (table for one in results.afterwards for table in afterwards(one, warned=True))
    tables = {
        "endpoint": endpoint and _scores(endpoint, "The endpoint"),
        **{f"control {i}": _scores(one, _AGAINST[one.kind]) for i, one in enumerate(controls)},
        "sets": _sets(results),
        "published": _published(results),
        "differences": _differences(results),
        "validation": _validation(results),
        "seeds": endpoint and _seeds(results, endpoint),
        "ratio": endpoint and _length_ratio(results, endpoint),
        **{f"loss {i}": _losses(one) for i, one in enumerate(results.losses)},
        "cost": _cost(results),
        "length": endpoint and _length(endpoint),
        "frequency": endpoint and _frequency(endpoint),
        "routing": _routing(results),
        **{f"afterwards {i}": table for i, table in enumerate(later)},
    }
    shown = {name: table for name, table in tables.items() if table and table.rows}
    for name, table in shown.items():
        if results.data and (sets := _sets_of(name, results)):  # a table is often copied alone
            table.notes = [*divergence(results), *overlap(results.data, sets), *table.notes]
    return shown


def _sets_of(table: str, results: Results) -> list[str]:
    """Those whose scores a table gives."""
    if table.startswith(("endpoint", "control", "seeds")):
        return results.endpoint
    if table == "published" and results.published:
        return results.published.sets
    tests = results.test_sets
    return {"sets": tests, "differences": tests, "validation": [str(results.valid_set)]}.get(
        table, []
    )


def _scores(comparison: SetComparison, title: str) -> Table:
    subject = f"{title}: {set_label(comparison.sets)}"
    return score_table(comparison.scores, subject=subject, always_seeds=True)


def afterwards(later: LaterDecoding, *, warned: bool = False) -> Iterator[Table]:
    """With `warned`, the decoding's warnings are among the notes."""
    title = f"Decoded afterwards{f' with {later.flags}' * bool(later.flags)}"
    for comparison in later.comparisons:
        table = _scores(comparison, title)
        table.notes = [
            "This was chosen after the run was planned, and is no part of its verdict. The p are "
            "not corrected for further decodings.",
            *later.warnings * warned,
            *power_notes(comparison.scores),
            *table.notes,
        ]
        yield table


def _cells(comparison: SetComparison, measure: Measure) -> dict[str, str]:
    return {row.name: score_cell(measure, row) for row in comparison.scores.systems}


def _sets(results: Results) -> Table | None:
    shown = results.by_test_set()
    if len(shown) < 2:
        return None
    columns = [_cells(one, results.measure) for _, one in shown]
    return Table(
        f"{results.measure.title} by test set, {protocol_label(shown[0][1].scores)}",
        ["System", *(title for title, _ in shown)],
        [[name, *(column[name] for column in columns)] for name in columns[0]],
        [f"The endpoint is {set_label(results.endpoint)}."],
    )


def _published(results: Results) -> Table | None:
    published = results.published
    if not published or published.not_comparable:
        return None
    alike = (one for one in results.comparisons if {*one.sets} == {*published.sets})
    measured = next((_cells(one, Measure.of("bleu")) for one in alike), {})
    names = dict.fromkeys([*published.bleu, *measured])
    notes = []
    if extra := results.settings.extra_flags:
        notes.append(f"These models were trained with {extra}, which the recipe does not have.")
    return Table(
        f"Beside {published.source}: BLEU on {set_label(published.sets)}, "
        f"protocol {published.protocol}",
        ["System", "Measured", "Published"],
        [[name, measured.get(name, ""), figure(published.bleu.get(name))] for name in names],
        notes,
    )


def _differences(results: Results) -> Table | None:
    shown = [(title, one) for title, one in results.by_test_set() if one.against]
    if len(shown) < 2:
        return None
    first, tests = shown[0][1], [(title, difference_columns(one.scores)) for title, one in shown]
    return Table(
        f"{results.measure.title} differences from {first.against} by test set, "
        f"{protocol_label(first.scores)}",
        ["System, test set", *tests[0][1]],
        [
            [f"{system.name}, {title}", *(cells[row] for cells in columns.values())]
            for row, system in enumerate(first.scores.systems[1:], start=1)
            for title, columns in tests
        ],
        ["These p are not corrected for looking at several test sets. Only the endpoint decides."],
    )


def _validation(results: Results) -> Table:
    systems, measure = [one for one in results.systems if one.trained_seeds], results.measure
    columns = {
        "System": [one.name + " (chosen)" * (one.name == results.winner) for one in systems],
        "Seeds": [str(len(one.trained_seeds)) for one in systems],
        "BLEU": [mean_and_sd(one.valid_bleu, one.valid_bleu_sd) for one in systems],
    }
    columns[measure.title] = [
        mean_and_sd(one.valid_score, one.valid_score_sd, measure.form) for one in systems
    ]
    columns["Loss"] = [mean_and_sd(one.valid_loss, one.valid_loss_sd, ".3f") for one in systems]
    which = "that" if results.settings.weights == "best" else "the last"
    return Table.of_columns(
        f"The validation set, {results.valid_set}, protocol {results.protocol}",
        columns,
        f"Scores are those of {method.weights(results)}. The loss is {which} checkpoint's own "
        "negative log-likelihood, in bits a token.",
    )


def _seeds(results: Results, endpoint: SetComparison) -> Table:
    tested = {system.name: system.tested_seeds for system in results.systems}
    seeds = sorted({seed for own in tested.values() for seed in own})
    rows, measure = [], results.measure
    for row in endpoint.scores.systems:
        own = dict(zip(tested[row.name], measure.read(row, "seeds"), strict=True))
        rows.append([row.name, *(figure(own.get(seed), measure.form) for seed in seeds)])
    where = f"{set_label(endpoint.sets)}, {protocol_label(endpoint.scores)}"
    caption = f"{measure.title} of each seed on {where}"
    return Table(caption, ["System", *(f"Seed {seed}" for seed in seeds)], rows)


def _length_ratio(results: Results, endpoint: SetComparison) -> Table:
    rows = endpoint.scores.systems
    columns = {
        "System": [row.name for row in rows],
        "Length ratio": [figure(row.length_ratio, ".3f") for row in rows],
    }
    if results.settings.length_penalties:
        chosen = [
            (t.system, t.length_penalty) for t in results.trainings if t.length_penalty is not None
        ]
        columns["Length penalty, by seed"] = [
            ", ".join(f"{penalty:g}" for name, penalty in chosen if name == row.name)
            for row in rows
        ]
    return Table.of_columns(
        f"The length of the translations of {listed(endpoint.sets)}",
        columns,
        "Against the references, in BLEU's tokens. Below 1, each 0.01 costs 1% of BLEU.",
    )


def _losses(comparison: LossComparison) -> Table:
    rows = comparison.systems
    columns = {
        "System": [row.name for row in rows],
        "Seeds": [str(len(row.loss_seeds)) for row in rows],
        "Loss": [mean_and_sd(row.loss, row.loss_sd, ".3f") for row in rows],
        **significance_columns(rows, "Loss", form="+.3f"),
    }
    note = "The negative log-likelihood of the first reference, under the model that translates."
    if comparison.too_long:
        note += f" {comparison.too_long:,} sentence(s) are too long for a model, and are left out."
    if rows[1:]:
        note += f" The test is the endpoint's{', with paired seeds' * comparison.paired_seeds}"
        if not all(row.seed_variance for row in rows[1:]):
            note += "; with one seed on a side it counts sentences only"
        note += ". It does not decide the verdict."
    return Table.of_columns(f"Loss on {set_label(comparison.sets)}, in bits a token", columns, note)


def _cost(results: Results) -> Table | None:
    if not results.trainings:
        return None
    hardware = sorted({one.hardware for one in results.trainings})
    return Table(
        "Size and speed",
        ["System", "Parameters", "Added", "Training, tokens/s", "Decoding, sentences/s"],
        [
            [
                system.name,
                figure(system.parameters, ",d"),
                figure(system.parameters_added or None, "+,d"),
                figure(system.tokens_per_second, ",.0f"),
                figure(system.sentences_per_second, ",.1f"),
            ]
            for system in results.systems
            if system.trained_seeds
        ],
        [
            f"Speeds are as fairseq logged them during this run, on {listed(hardware)}; decoding "
            "uses one device. Other work on the machine moves them. For a controlled figure, use "
            "fairseq-caps bench."
        ],
    )


def _length(endpoint: SetComparison) -> Table | None:
    if not endpoint.scores.by_length:
        return None
    return length_table(endpoint.scores, subject=f"on {listed(endpoint.sets)}")


def _frequency(endpoint: SetComparison) -> Table | None:
    buckets = endpoint.scores.by_frequency
    return frequency_table(buckets, subject=f"on {listed(endpoint.sets)}") if buckets else None


def _routing(results: Results) -> Table | None:
    groups = results.inspections_by_system().items()
    found = {system: [one.inspection for one in seeds] for system, seeds in groups}
    return inspection_tables.table(found) if found else None

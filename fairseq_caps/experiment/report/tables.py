"""The report's tables, the same in every format. One with nothing to show is None."""

from collections.abc import Iterator, Sequence

from fairseq_caps.display.tables import Table
from fairseq_caps.experiment.report import method, verdict
from fairseq_caps.experiment.report.results import LaterDecoding, LossComparison, Results
from fairseq_caps.experiment.report.verdict import listed, set_label
from fairseq_caps.inspection import tables as inspection_tables
from fairseq_caps.scoring import SystemResult
from fairseq_caps.scoring.options import MUCH_LONGER
from fairseq_caps.scoring.tables import (
    LENGTH_MATTERS,
    caption,
    difference_columns,
    figure,
    mean_and_sd,
    power_notes,
    score_cells,
    score_table,
    significance_columns,
)

_TITLES = {
    "endpoint": "The endpoint",
    "control": "Against the control",
    "size": "Against the control for size",
}


def _caveats(results: Results, sets: Sequence[str]) -> list[str]:
    """Return the notes for every table of scores on these sets, since one is often copied alone."""
    return [*verdict.divergence(results), *verdict.overlap(results.data, sets)]


def endpoint_and_controls(results: Results) -> Iterator[Table]:
    for comparison in results.of_kind(*_TITLES):
        subject = f"{_TITLES[comparison.kind]}: {set_label(comparison.sets)}"
        notes = _caveats(results, comparison.sets)
        if comparison.against:
            notes.append(f"Only {results.metric_title} decides; any other metric's p is secondary.")
        yield score_table(comparison.scores, subject, notes)


def later(decoding: LaterDecoding, warnings: Sequence[str] = ()) -> Iterator[Table]:
    title = f"Decoded afterwards with {decoding.flags}" if decoding.flags else "Decoded afterwards"
    for comparison in decoding.comparisons:
        notes = [
            "This decoding was chosen after the run was planned, so it has no part in the verdict. "
            "Its p-values are not corrected for trying several decodings.",
            *warnings,
            *power_notes(comparison.scores),
        ]
        yield score_table(comparison.scores, f"{title}: {set_label(comparison.sets)}", notes)


def by_test_set(results: Results) -> Table | None:
    if len(shown := results.by_test_set()) < 2:
        return None
    columns = [score_cells(scores) for _, scores in shown]
    return Table(
        caption(shown[0][1], f"{results.metric_title} by test set"),
        ["System", *(title for title, _ in shown)],
        [[name, *(column[name] for column in columns)] for name in columns[0]],
        [*_caveats(results, results.test_sets), f"The endpoint is {set_label(results.endpoint)}."],
    )


def published(results: Results) -> Table | None:
    paper = results.published
    if not paper or paper.not_comparable:
        return None
    on_its_sets = (other for other in results.comparisons if set(other.sets) == set(paper.sets))
    measured = next((score_cells(other.scores, "bleu") for other in on_its_sets), {})
    if not (names := dict.fromkeys([*paper.bleu, *measured])):
        return None
    notes = _caveats(results, paper.sets)
    if extra := results.settings.extra_flags:
        notes.append(f"These models were trained with {extra}, which the recipe does not have.")
    return Table(
        f"Beside {paper.source}: BLEU on {set_label(paper.sets)}, protocol {paper.protocol}",
        ["System", "Measured", "Published"],
        [[name, measured.get(name, ""), figure(paper.bleu.get(name))] for name in names],
        notes,
    )


def differences_by_test_set(results: Results) -> Table | None:
    if len(shown := results.by_test_set()) < 2 or not results.is_tested:
        return None
    baseline, *others = shown[0][1].systems
    tests = [(title, difference_columns(scores)) for title, scores in shown]
    return Table(
        caption(
            shown[0][1], f"{results.metric_title} differences from {baseline.name} by test set"
        ),
        ["System, test set", *tests[0][1]],
        [
            [f"{system.name}, {title}", *(cells[row] for cells in columns.values())]
            for row, system in enumerate(others, start=1)
            for title, columns in tests
        ],
        [
            *_caveats(results, results.test_sets),
            "Unlike the marks in the first table, these p-values are not corrected for looking at "
            "several test sets. Only the endpoint decides the verdict.",
        ],
    )


def validation(results: Results) -> Table | None:
    if not (systems := [system for system in results.systems if system.trained_seeds]):
        return None
    spec = results.measure.format_spec
    checkpoint = "best" if results.settings.weights == "best" else "last"
    loss_heading = f"Loss at {checkpoint} checkpoint"
    rows = [
        {
            "System": f"{system.name} (chosen)" if system.name == results.winner else system.name,
            "Seeds": str(len(system.trained_seeds)),
            "BLEU": mean_and_sd(system.valid_bleu, system.valid_bleu_sd),
            # The same column again, if BLEU decides.
            results.metric_title: mean_and_sd(system.valid_score, system.valid_score_sd, spec),
            loss_heading: mean_and_sd(system.valid_loss, system.valid_loss_sd, ".3f"),
        }
        for system in systems
    ]
    return Table.of_columns(
        f"The validation set, {results.valid_set}, protocol {results.protocol}",
        {heading: [row[heading] for row in rows] for heading in rows[0]},
        *_caveats(results, [str(results.valid_set)]),
        f"The scores are those of the final model, which is {method.weights(results)}.",
        f"The loss was measured during training, at the {checkpoint} checkpoint, as the negative "
        "log-likelihood in bits per token. It can differ from the final model's loss.",
    )


def by_seed(results: Results) -> Table | None:
    if not (scores := results.endpoint_scores):
        return None
    tested = {system.name: system.tested_seeds for system in results.systems}
    seeds, spec = sorted(set().union(*tested.values())), results.measure.format_spec
    rows = []
    for name, result in scores.results().items():
        score_of = dict(zip(tested[name], result.seeds, strict=True))
        rows.append([name, *(figure(score_of.get(seed), spec) for seed in seeds)])
    return Table(
        caption(scores, f"{results.metric_title} of each seed on {set_label(results.endpoint)}"),
        ["System", *(f"Seed {seed}" for seed in seeds)],
        rows,
        _caveats(results, results.endpoint),
    )


def length_ratio(results: Results) -> Table | None:
    if not (shown := results.by_test_set()):
        return None
    header = ["System", *(title for title, _ in shown)]
    rows = [
        [systems[0].name, *map(_length_cell, systems)]
        for systems in zip(*(scores.systems for _, scores in shown), strict=True)
    ]
    if results.settings.length_penalties:
        tuned = [training for training in results.trainings if training.length_penalty is not None]
        header.append("Length penalty, by seed")
        for row in rows:
            chosen = (seed.length_penalty for seed in tuned if seed.system == row[0])
            row.append(", ".join(f"{penalty:g}" for penalty in chosen))
    notes = [
        "The ratio is the translations' length over the references', in BLEU's tokens. Below 1, "
        "the brevity penalty takes about 1% of BLEU for each 0.01; above 1, the surplus words "
        "lower the precisions."
    ]
    if any(system.differs_in_length for _, scores in shown for system in scores.systems):
        notes.append(
            f"In brackets is any difference of over {MUCH_LONGER:.0%} from the length of "
            f"{results.baseline}'s translations, {LENGTH_MATTERS}."
        )
    return Table("The length ratio of the translations", header, rows, notes)


def _length_cell(system: SystemResult) -> str:
    flag = f"({system.length_difference:+.1%}) " if system.differs_in_length else ""
    return flag + figure(system.length_ratio, ".3f")


def loss(comparison: LossComparison) -> Table:
    rows = list(comparison.systems.values())
    columns = {
        "System": list(comparison.systems),
        "Seeds": [str(len(row.seeds)) for row in rows],
        "Final model's loss": [mean_and_sd(row.mean, row.sd, ".3f") for row in rows],
        **significance_columns(rows, "Loss", "+.3f"),
    }
    note = "The negative log-likelihood of the first reference, under the model that translates."
    if comparison.too_long:
        note += f" {comparison.too_long:,} sentence(s) are too long for a model, and are left out."
    if rows[1:]:
        note += " The loss does not decide the verdict, but gets the same test as the endpoint"
        note += ", with paired seeds." if comparison.paired_seeds else "."
    if not all(row.seed_variance for row in rows[1:]):
        note += " Where a system has only one seed, seed variance is not counted."
    title = f"Loss on {set_label(comparison.sets)}, in bits per token"
    return Table.of_columns(title, columns, note)


def size_and_speed(results: Results) -> Table | None:
    if not (systems := [system for system in results.systems if system.trained_seeds]):
        return None
    hardware = sorted({training.hardware for training in results.trainings})
    return Table.of_columns(
        "Size and speed",
        {
            "System": [system.name for system in systems],
            "Parameters": [figure(system.parameters, ",d") for system in systems],
            "Added": [figure(system.parameters_added or None, "+,d") for system in systems],
            "Training, tokens/s": [figure(system.tokens_per_second, ",.0f") for system in systems],
            "Decoding, sentences/s": [
                figure(system.sentences_per_second, ",.1f") for system in systems
            ],
        },
        f"Speeds were measured during this run, on {listed(hardware)}; decoding uses one device. "
        "Other work on the machine affects them. For a controlled figure, use fairseq-caps bench.",
    )


def routing(results: Results) -> Table | None:
    groups = results.inspections_by_system().items()
    inspections = {system: [seed.inspection for seed in seeds] for system, seeds in groups}
    table = inspection_tables.table(inspections) if inspections else None
    return table if table and table.rows else None

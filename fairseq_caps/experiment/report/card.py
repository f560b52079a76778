"""The model card of an exported model."""

from collections.abc import Iterator

from fairseq_caps import scoring
from fairseq_caps.corpora import Prepared
from fairseq_caps.display import tables
from fairseq_caps.display.escaping import escape_markdown, escape_terminal
from fairseq_caps.experiment.report import caveats, method, verdict
from fairseq_caps.experiment.report.results import Results
from fairseq_caps.experiment.spec import flags, privacy
from fairseq_caps.experiment.store import scores
from fairseq_caps.experiment.store.exported import ExportRecord, SetScores
from fairseq_caps.experiment.store.run import Run
from fairseq_caps.experiment.store.training import Training
from fairseq_caps.scoring.measure import Measure


def scores_of(run: Run, data: Prepared, training: Training) -> list[SetScores]:
    """This model's own, on each set that it has translated."""
    found, in_training = [], {one["name"]: one["in_training"] for one in data.manifest["sets"]}
    for one in (one for one in (data.valid, *data.tests) if training.is_scored(one.name)):
        result = scoring.compare_scores(
            scores.score_set(run, data, one, {training.system: [training]})
        )
        measures = [Measure.within(result, name) for name in result.metrics]
        found.append(
            SetScores(
                set=one.name,
                sentences=one.segments,
                in_training=in_training[one.name],
                scores={each.title: each.read(result.systems[0]) for each in measures},
                signatures={each.title: each.read(result, "signature") for each in measures},
            )
        )
    return found


def markdown(record: ExportRecord, training: Training, results: Results, choices: int) -> str:
    """`choices` counts the models that it was chosen from."""

    hindsight = caveats.of_hindsight(results, training.config.recipe.baseline)
    trust = " --trust-plugins" * bool(record.plugins)
    chosen = f"It has the lowest validation loss of {choices} models of its run. " * (choices > 1)
    blocks = [
        f"# {escape_markdown(f'{training}: {method.languages(results)}')}",
        f"A Transformer for translation, trained with fairseq-caps. {chosen}In this folder:",
        f"```sh\nfairseq-caps translate .{trust} < source.txt > translation.txt\n```",
        "It needs the code under `plugins`. Read that before you trust it." * bool(trust),
        "## Scores",
        tables.markdown(_table(record, results)) if record.scores else "It has no scores yet.",
        "Their signatures:" * bool(record.scores),
        "\n".join(f"    {escape_terminal(line)}" for line in _signatures(record)),
        "## The comparison in its run",
        tables.bullets([results.verdict, *verdict.details(results), *results.notes, *hindsight]),
        "## Method",
        tables.bullets([f"{name}: {text}" for name, text in _method(record, training, results)]),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _table(record: ExportRecord, results: Results) -> tables.Table:
    form = results.measure.form
    rows = [
        [
            one.set + " (validation)" * (one.set == results.valid_set),
            f"{one.sentences:,}",
            *(
                format(v, form if k == results.measure.title else ".2f")
                for k, v in one.scores.items()
            ),
        ]
        for one in record.scores
    ]
    caption = f"This model alone, protocol {results.protocol}"
    notes = (
        verdict.overlap(results.data, [one.set for one in record.scores]) if results.data else []
    )
    return tables.Table(caption, ["Set", "Sentences", *record.scores[0].scores], rows, notes)


def _signatures(record: ExportRecord) -> Iterator[str]:
    found: dict[tuple[str, str], list[str]] = {}
    for one in record.scores:
        for pair in one.signatures.items():
            found.setdefault(pair, []).append(one.set)
    for (title, signature), sets in found.items():
        where = f" on {verdict.listed(sets)}" * (len(sets) < len(record.scores))
        yield f"{title}{where}: {signature}"


def _method(
    record: ExportRecord, training: Training, results: Results
) -> Iterator[tuple[str, str]]:
    summary = training.summary()
    yield from method.data(results)
    if summary.parameters:
        yield "Parameters", f"{summary.parameters:,}"
    yield "Updates", f"{summary.updates:,}, of {results.settings.tokens_per_update:,} tokens"
    if training.start:
        yield (
            "Started from",
            f"a model trained with {flags.text(privacy.public(training.start.flags))}",
        )
    yield "Training flags", flags.text(privacy.public(training.flags))
    yield "Weights", method.weights(results)
    yield "Decoding flags", " ".join(record.decode_flags) or "none"
    yield from method.versions("Trained with", training.launch().versions)

"""The model card of an exported model."""

from collections.abc import Iterator

from fairseq_caps import scoring
from fairseq_caps.corpora import Prepared
from fairseq_caps.display import tables
from fairseq_caps.display.escaping import escape_markdown, escape_terminal
from fairseq_caps.experiment.report import caveats, method, verdict
from fairseq_caps.experiment.report.gathering import by_set_in_manifest
from fairseq_caps.experiment.report.results import Results
from fairseq_caps.experiment.spec import flags, privacy
from fairseq_caps.experiment.store import scores
from fairseq_caps.experiment.store.exported import ExportRecord, SetScores
from fairseq_caps.experiment.store.run import Run
from fairseq_caps.experiment.store.training import Training


def scores_of(run: Run, data: Prepared, training: Training) -> list[SetScores]:
    """Score this model alone, on each set that it has translated."""
    by_set, in_training = [], by_set_in_manifest(data, "in_training")
    for eval_set in (data.valid, *data.tests):
        if not training.is_scored(eval_set.name):
            continue
        statistics = scores.score_set(run, data, eval_set, {training.system: [training]})
        result = scoring.compare_scores(statistics)
        measures = list(map(result.measure, result.metrics))
        by_set.append(
            SetScores(
                set=eval_set.name,
                sentences=eval_set.segments,
                in_training=in_training[eval_set.name],
                scores={measure.title: measure.read(result.systems[0]) for measure in measures},
                signatures={measure.title: result.signatures[measure.name] for measure in measures},
            )
        )
    return by_set


def markdown(record: ExportRecord, training: Training, results: Results, choices: int) -> str:
    """Write the card. `choices` counts the models that this one was chosen from."""
    about = "A Transformer for translation, trained with fairseq-caps."
    if choices > 1:
        about += f" It was chosen from {choices} models of its run, by the lowest validation loss."
    trust = " --trust-plugins" if record.plugins else ""
    parts = [
        f"# {escape_markdown(f'{training}: {method.languages(results)}')}",
        f"{about} To translate, run this in its folder:",
        f"```sh\nfairseq-caps translate .{trust} < source.txt > translation.txt\n```",
    ]
    if record.plugins:
        parts.append("That command runs the Python code under `plugins`, so read the code first.")
    parts.append("## Scores")
    if record.scores:
        parts += [tables.markdown(_table(record, results)), "The signatures of these scores:"]
        parts.append("\n".join(f"    {escape_terminal(line)}" for line in _signatures(record)))
    else:
        parts.append("It has no scores yet.")
    hindsight = caveats.of_hindsight(results, training.config.recipe.baseline)
    parts += [
        "## The comparison in its run",
        tables.bullets([results.verdict, *verdict.details(results), *results.notes, *hindsight]),
        "## Method",
        tables.bullets(f"{label}: {text}" for label, text in _method(record, training, results)),
    ]
    return "\n\n".join(parts) + "\n"


def _table(record: ExportRecord, results: Results) -> tables.Table:
    sets, names = record.scores, [scored.set for scored in record.scores]
    columns = {
        "Set": [f"{name} (validation)" if name == results.valid_set else name for name in names],
        "Sentences": [f"{scored.sentences:,}" for scored in sets],
    }
    for title in sets[0].scores:
        spec = results.measure.format_spec if title == results.metric_title else ".2f"
        columns[title] = [format(scored.scores[title], spec) for scored in sets]
    notes = verdict.overlap(results.data, names)
    caption = f"The scores of this one model, protocol {results.protocol}"
    return tables.Table.of_columns(caption, columns, *notes)


def _signatures(record: ExportRecord) -> Iterator[str]:
    """Yield each signature once, naming its sets unless it holds for all."""
    sets_of: dict[tuple[str, str], list[str]] = {}
    for scored in record.scores:
        for title, signature in scored.signatures.items():
            sets_of.setdefault((title, signature), []).append(scored.set)
    for (title, signature), sets in sets_of.items():
        where = f" on {verdict.listed(sets)}" if len(sets) < len(record.scores) else ""
        yield f"{title}{where}: {signature}"


def _method(record: ExportRecord, training: Training, results: Results) -> method.Lines:
    summary = training.summary()
    yield from method.data(results)
    if summary.parameters:
        yield "Parameters", f"{summary.parameters:,}"
    yield "Updates", f"{summary.updates:,}, each of {results.settings.tokens_per_update:,} tokens"
    if training.start:
        start_flags = flags.text(privacy.public(training.start.flags))
        yield "Started from", f"a model trained with {start_flags}"
    yield from method.origin(results)
    yield "Training flags", flags.text(privacy.public(training.flags))
    yield "Weights", method.weights(results)
    yield "Decoding flags", " ".join(record.decode_flags) or "none"
    yield from method.versions("Trained with", training.launch().versions)

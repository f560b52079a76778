"""The scores of a run's stored translations: against the raw references, under its protocol."""

from pathlib import Path

from fairseq_caps import scoring
from fairseq_caps.corpora import EvalSet, Prepared, ceiling
from fairseq_caps.corpora.prepared import ceilings_of, settings_of
from fairseq_caps.errors import OptionError, UsageError
from fairseq_caps.experiment.spec.config import ResolvedConfig
from fairseq_caps.experiment.store import origin
from fairseq_caps.experiment.store.run import Groups, Run
from fairseq_caps.experiment.store.training import SCORES
from fairseq_caps.scoring import metrics, sentence_scores
from fairseq_caps.scoring.inputs import Document, Inputs
from fairseq_caps.scoring.measure import Measure
from fairseq_caps.scoring.protocols import Protocol, UnsplitError
from fairseq_caps.scoring.scores import add_numbers, score_text
from fairseq_caps.text.lines import read_lines


def protocol_of(config: ResolvedConfig) -> Protocol:
    score = config.recipe.score
    return Protocol(score.protocol, score.lowercase, score.tokenize, None, score.ref_length)


def check_settings(config: ResolvedConfig) -> None:
    """Refuse a [score] table whose metric or protocol does not exist."""
    score, built_in = config.recipe.score, metrics.names()
    if not score.command and score.metric not in built_in:
        raise UsageError(
            f"[score] metric {score.metric} needs a command that computes it; only "
            f"{', '.join(built_in)} need none"
        )
    if score.command and score.metric.lower() in built_in:
        raise UsageError(
            f"[score] metric: {score.metric} is built in; give the command's another name"
        )
    try:
        protocol_of(config)
    except OptionError as error:
        key = error.option.removeprefix("--").replace("-", "_")
        raise error.renamed(f"[score] {key}") from None


def ceilings(run: Run, data: Prepared) -> tuple[list[ceiling.Ceiling], list[str]]:
    """Measure each set's ceiling, and warn if it is low. Refuse references that can't be scored."""
    try:
        measured = ceilings_of(data, protocol_of(run.config))
    except UnsplitError as error:
        spellings = 'tokenize = "{}" under [score]', 'protocol = "sacrebleu" and '
        raise UsageError(error.explain(*spellings)) from None
    warning = ceiling.warning(measured, settings_of(data), "raw = true under [data]")
    if run.recipe.model:  # its own tokeniser decides
        measured = record.ceilings if (record := origin.read(run)) else []
        warning = ceiling.warning(measured, settings_of(data))
        warning = warning and f"{warning.partition(': ')[0]}: the model's tokeniser loses text"
    return measured, [warning] if warning else []


def score_texts(
    config: ResolvedConfig,
    data: Prepared,
    scored: EvalSet,
    systems: dict[str, list[Document]],
    metric: str = metrics.DEFAULT,
) -> scoring.Scores:
    """Score translations that the run made itself, without the checks of a user's files."""
    source, *references = (
        Document(path.name, read_lines(path)) for path in (scored.source, *scored.references)
    )
    for text in (text for seeds in systems.values() for text in seeds):
        if len(text.lines) != scored.segments:
            raise UsageError(
                f"{text.name} has {len(text.lines):,} lines but {scored.name} has "
                f"{scored.segments:,}"
            )
    protocol = ceiling.for_target(protocol_of(config), settings_of(data))
    return score_text(Inputs(systems, references, source, []), protocol, metric)


def score_set(run: Run, data: Prepared, scored: EvalSet, groups: Groups) -> scoring.Scores:
    def read(path: Path) -> Document:
        return Document(path.relative_to(run.root).as_posix(), read_lines(path))

    texts = {
        name: [read(training.output(scored.name)) for training in group]
        for name, group in groups.items()
    }
    score = run.recipe.score
    if not score.command:
        return score_texts(run.config, data, scored, texts, score.metric)
    numbers = {
        system: [
            read_external_scores(training.output(scored.name, SCORES), scored.segments)
            for training in group
        ]
        for system, group in groups.items()
    }
    text_scores = score_texts(run.config, data, scored, texts)
    return add_numbers(text_scores, numbers, score.metric, score.lower_is_better)


def read_external_scores(path: Path, segments: int, name: str | None = None) -> list[float]:
    numbers = sentence_scores.read(read_lines(path), name or str(path))
    sentence_scores.check_count(name or str(path), len(numbers), segments, "the set")
    return numbers


def measure_of(config: ResolvedConfig) -> Measure:
    """Give the metric that decides the verdict."""
    score = config.recipe.score
    if score.command:
        return Measure(metrics.EXTERNAL, score.metric, score.lower_is_better)
    return Measure.of(score.metric)


def on_validation_set(run: Run, data: Prepared) -> dict[str, scoring.SystemResult]:
    if not (groups := run.scored_on(data.valid.name)):
        return {}
    scores = score_set(run, data, data.valid, groups)
    return {system: scoring.compare_scores(scores, systems=[system])[system] for system in groups}


def of_rates(run: Run, data: Prepared, system: str) -> dict[str, float]:
    """Give the validation score of each learning rate at which a system trained to its end."""
    by_rate = {}
    for trial in run.trials_of([system]):
        if trial.is_scored(data.valid.name) and not trial.diverged:
            scored = scoring.compare_scores(score_set(run, data, data.valid, {system: [trial]}))
            by_rate[str(trial.trial_rate)] = measure_of(run.config).read(scored.systems[0])
    return by_rate


def scan_winner(run: Run, valid: dict[str, scoring.SystemResult]) -> str | None:
    """Name a scan's winner, once every training has translated the validation set."""
    if not all(training.is_scored(str(run.valid)) for training in run.trainings):
        return None
    measure = measure_of(run.config)
    sign = -1 if measure.lower_is_better else 1
    candidates = filter(run.recipe.is_candidate, valid)  # on a tie, the earlier wins
    return max(candidates, key=lambda system: sign * measure.read(valid[system]), default=None)

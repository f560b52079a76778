"""The scores of a run's stored translations: against the raw references, under its protocol."""

from pathlib import Path

from fairseq_caps import scoring
from fairseq_caps.corpora import EvalSet, Prepared, ceiling
from fairseq_caps.corpora.prepared import ceilings_of, settings_of
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.spec import scan
from fairseq_caps.experiment.spec.config import ResolvedConfig
from fairseq_caps.experiment.store.run import Groups, Run
from fairseq_caps.experiment.store.training import SCORES
from fairseq_caps.scoring import metrics, sentence_scores
from fairseq_caps.scoring.inputs import Document, Inputs
from fairseq_caps.scoring.measure import Measure
from fairseq_caps.scoring.protocols import Protocol, UnsplitError
from fairseq_caps.scoring.scores import add_numbers, of_text
from fairseq_caps.text.lines import read_lines


def _protocol(config: ResolvedConfig) -> Protocol:
    score = config.recipe.score
    return Protocol(score.protocol, score.lowercase, score.tokenize, None, score.ref_length)


def ceilings(config: ResolvedConfig, data: Prepared) -> tuple[list[ceiling.Ceiling], list[str]]:
    """With the warning, if they are low. References that cannot be scored are refused."""
    try:
        found = ceilings_of(data, _protocol(config))
    except UnsplitError as error:
        spellings = 'tokenize = "{}" under [score]', 'protocol = "sacrebleu" and '
        raise UsageError(error.explain(*spellings)) from None
    warning = ceiling.warning(found, settings_of(data), "raw = true under [data]")
    return found, [warning] if warning else []


def score_texts(
    config: ResolvedConfig,
    data: Prepared,
    scored: EvalSet,
    systems: dict[str, list[Document]],
    metric: str = metrics.DEFAULT,
) -> scoring.Scores:
    """The run made these translations itself, so they get none of the checks of a user's files."""
    source, *references = (
        Document(path.name, read_lines(path)) for path in (scored.source, *scored.references)
    )
    for run in (run for seeds in systems.values() for run in seeds):
        if len(run.lines) != scored.segments:
            raise UsageError(
                f"{run.name} has {len(run.lines):,} lines but {scored.name} has {scored.segments:,}"
            )
    protocol = ceiling.for_target(_protocol(config), settings_of(data))
    return of_text(Inputs(systems, references, source, []), protocol, metric)


def score_set(run: Run, data: Prepared, scored: EvalSet, groups: Groups) -> scoring.Scores:
    def read(path: Path) -> Document:
        return Document(path.relative_to(run.root).as_posix(), read_lines(path))

    texts = {
        name: [read(one.output(scored.name)) for one in group] for name, group in groups.items()
    }
    score = run.recipe.score
    if not score.command:
        return score_texts(run.config, data, scored, texts, score.metric)
    numbers = {
        system: [
            read_external_scores(one.output(scored.name, SCORES), scored.segments) for one in group
        ]
        for system, group in groups.items()
    }
    found = score_texts(run.config, data, scored, texts)
    return add_numbers(found, numbers, score.metric, score.lower_is_better)


def read_external_scores(path: Path, segments: int, name: str | None = None) -> list[float]:
    numbers = sentence_scores.read(read_lines(path), name or str(path))
    sentence_scores.check_count(name or str(path), len(numbers), segments, "the set")
    return numbers


def measure_of(config: ResolvedConfig) -> Measure:
    """The metric that decides."""
    score = config.recipe.score
    if score.command:
        return Measure(metrics.OUTSIDE, score.metric, score.lower_is_better)
    return Measure.of(score.metric)


def on_validation_set(run: Run, data: Prepared) -> dict[str, scoring.SystemResult]:
    if not (groups := run.scored_on(data.valid.name)):
        return {}
    scores = score_set(run, data, data.valid, groups)
    return {system: scoring.compare_scores(scores, systems=[system])[system] for system in groups}


def scan_winner(run: Run, valid: dict[str, scoring.SystemResult]) -> str | None:
    """None until every training has translated the validation set."""
    if not all(training.is_scored(str(run.valid)) for training in run.trainings):
        return None
    measure = measure_of(run.config)
    sign = -1 if measure.lower_is_better else 1
    return scan.best_candidate(
        run.recipe, {s: sign * measure.read(one) for s, one in valid.items()}
    )

"""The scores of a run's stored translations: against the raw references, under its protocol."""

from fairseq_caps import scoring
from fairseq_caps.corpora import EvalSet, Prepared, ceiling
from fairseq_caps.corpora.prepared import ceilings_of, settings_of
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.spec import scan
from fairseq_caps.experiment.spec.setup import Setup
from fairseq_caps.experiment.store.run import Groups, Run
from fairseq_caps.scoring.inputs import Systems
from fairseq_caps.scoring.protocols import Protocol, UnsplitError


def _protocol(setup: Setup) -> Protocol:
    score = setup.recipe.score
    return Protocol(score.protocol, score.lowercase, score.tokenize, None, score.ref_length)


def ceilings(setup: Setup, data: Prepared) -> tuple[list[ceiling.Ceiling], list[str]]:
    """With the warning, if they are low. References that cannot be scored are refused."""
    try:
        found = ceilings_of(data, _protocol(setup))
    except UnsplitError as error:
        spellings = 'tokenize = "{}" under [score]', 'protocol = "sacrebleu" and '
        raise UsageError(error.explain(*spellings)) from None
    warning = ceiling.warning(found, settings_of(data), "raw = true under [data]")
    return found, [warning] if warning else []


def score_texts(setup: Setup, data: Prepared, scored: EvalSet, systems: Systems) -> scoring.Scores:
    return scoring.score(
        systems,
        list(scored.references),
        source=scored.source,
        target_lang=ceiling.scoring_language(settings_of(data), _protocol(setup)),
        **setup.recipe.score.scoring_options,
    )


def score_set(run: Run, data: Prepared, scored: EvalSet, groups: Groups) -> scoring.Scores:
    paths = {system: [one.output(scored.name) for one in group] for system, group in groups.items()}
    return score_texts(run.setup, data, scored, paths)


def on_validation_set(run: Run, data: Prepared) -> dict[str, scoring.SystemResult]:
    if not (groups := run.having_translated(data.valid.name)):
        return {}
    scores = score_set(run, data, data.valid, groups)
    return {system: scoring.compare_scores(scores, systems=[system])[system] for system in groups}


def scan_winner(run: Run, valid: dict[str, scoring.SystemResult]) -> str | None:
    """None until every training has translated the validation set."""
    if not all(training.has_translated(str(run.valid)) for training in run.trainings):
        return None
    return scan.best_candidate(run.recipe, {system: one.bleu for system, one in valid.items()})

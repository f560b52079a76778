"""A scan's choice, which sees the validation set alone."""

from fairseq_caps import scoring
from fairseq_caps.corpora import Prepared
from fairseq_caps.experiment.folder import Run, Training


def score_set(
    run: Run, data: Prepared, name: str, systems: dict[str, list[Training]]
) -> scoring.Scores:
    """Score translations against the raw references, under the recipe's protocol."""
    (chosen,) = (one for one in (data.valid, *data.tests) if one.name == name)
    recipe = run.setup.recipe
    return scoring.score(
        {system: [one.output(name) for one in group] for system, group in systems.items()},
        list(chosen.references),
        source=chosen.source,
        protocol=recipe.protocol,
        lowercase=recipe.lowercase,
        tokenize=recipe.tokenize,
        ref_length=recipe.ref_length,
        target_lang=data.target_lang,
    )


def validation_bleu(run: Run, data: Prepared) -> dict[str, scoring.SystemResult]:
    name = data.valid.name
    groups = {s: [one for one in group if one.has(name)] for s, group in run.by_system().items()}
    groups = {system: group for system, group in groups.items() if group}
    if not groups:
        return {}
    scores = score_set(run, data, name, groups)
    return {system: scoring.compare_scores(scores, systems=[system])[system] for system in groups}


def winner(run: Run, valid: str, bleu: dict[str, scoring.SystemResult]) -> str | None:
    """The candidate with the best mean BLEU, the earlier on a tie. None until all are in."""
    baseline = run.setup.recipe.baseline
    candidates = [system for system in bleu if system != baseline]
    if not candidates or not all(training.has(valid) for training in run.trainings):
        return None
    return max(candidates, key=lambda system: bleu[system].bleu)

"""A trained model on its sets: the translations, the length penalty, and the losses."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path

from fairseq_caps import files, scoring
from fairseq_caps.corpora import EvalSet, Prepared
from fairseq_caps.display.progress import say
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.backends import get_backend
from fairseq_caps.experiment.backends.base import (
    Model,
    NoLossError,
    Prediction,
    SavedModel,
    SearchLog,
)
from fairseq_caps.experiment.external_metric import ExternalMetric
from fairseq_caps.experiment.launch import jobs
from fairseq_caps.experiment.launch.jobs import Job
from fairseq_caps.experiment.spec import settings
from fairseq_caps.experiment.store import records, scores
from fairseq_caps.experiment.store.training import LOSSES, SCORES, Training
from fairseq_caps.scoring.inputs import Document
from fairseq_caps.text.lines import read_lines


def evaluate(
    training: Training,
    job: Job,
    *,
    data: Prepared,
    sets: Sequence[EvalSet],
    metric: ExternalMetric | None,
) -> None:
    """Make whichever results are missing for these sets. The validation set must come first."""
    untranslated = [eval_set for eval_set in sets if not training.has_translated(eval_set.name)]
    without_loss = [eval_set for eval_set in sets if _lacks_loss(training, eval_set, data)]
    if training.diverged:
        for eval_set in untranslated:
            record = records.Decoding(sentences_per_second=None)
            _store(training, eval_set, record, [""] * eval_set.segments)
    elif untranslated or without_loss:
        if not training.model.exists():
            raise UsageError(f"{training.model} is missing")
        names = ", ".join(eval_set.name for eval_set in untranslated or without_loss)
        doing = "translating" if untranslated else "measuring the loss on"
        stage = f"{doing} {names} with {training}"
        work = functools.partial(_use_model, training, data.folder, untranslated, without_loss)
        for warning in jobs.call_in_child(work, training, job, stage):
            say(f"warning: {warning}")
    for eval_set in sets:
        if metric and not training.has_external_scores(eval_set.name):
            metric.score(training, eval_set, job)


def _lacks_loss(training: Training, eval_set: EvalSet, data: Prepared) -> bool:
    # An extra evaluation only changes the search, and a finished run's models may be deleted.
    if training.evaluation or training.trial_rate or not training.model.exists():
        return False
    is_needed = training.config.needs_loss(eval_set.name, data.valid.name)
    return is_needed and not training.has_losses(eval_set.name)


def _use_model(
    training: Training, folder: Path, to_translate: list[EvalSet], without_loss: list[EvalSet]
) -> list[str]:
    """Load the model once for all its sets, in a child process. Give the warnings for the user."""
    data = Prepared(folder)
    saved = SavedModel.of(training, data)
    model = get_backend(saved.pretrained).load(saved, training.config.decode_flags())
    for eval_set in to_translate:
        _translate(model, training, data, eval_set)
    warnings = []
    for eval_set in without_loss:
        try:
            _store_losses(model, training, eval_set)
        except NoLossError as error:
            warnings.append(f"{training} has no loss on {eval_set.name}: {error}")
    return warnings


def _translate(model: Model, training: Training, data: Prepared, eval_set: EvalSet) -> None:
    sources = read_lines(eval_set.source)
    log = SearchLog(training.output(eval_set.name, "log"), read_lines(eval_set.references[0]))
    record = records.Decoding(sentences_per_second=None)
    penalties = sorted(training.config.recipe.decode.length_penalties)
    model.reseed()
    if penalties and eval_set == data.valid:
        by_penalty = model.predict_by_penalty(sources, penalties, log)
        bleu = _bleu_by_penalty(by_penalty, training, data)
        # Of penalties with equal BLEU, the one nearest to 1.
        record.length_penalty = max(bleu, key=lambda penalty: (bleu[penalty], -abs(penalty - 1)))
        record.bleu_by_length_penalty = list(bleu.items())
        predictions = by_penalty[record.length_penalty]
    else:
        penalty = training.length_penalty(data.valid.name)
        predictions = model.predict(sources, length_penalty=penalty, log=log)
    numbered = list(enumerate(predictions, 1))
    record.in_pieces = [line for line, prediction in numbered if prediction.in_pieces]
    record.cut = [line for line, prediction in numbered if prediction.hypotheses[0].is_cut]
    if model.search_seconds:  # or every line was empty
        record.sentences_per_second = round(len(sources) / model.search_seconds, 2)
    _store(training, eval_set, record, _best_texts(predictions))


def _best_texts(predictions: list[Prediction]) -> list[str]:
    return [prediction.hypotheses[0].text for prediction in predictions]


def _bleu_by_penalty(
    by_penalty: dict[float, list[Prediction]], training: Training, data: Prepared
) -> dict[float, float]:
    """Score the validation set's translations, as if they were the seeds of one system."""
    texts = [Document(str(penalty), _best_texts(by_penalty[penalty])) for penalty in by_penalty]
    scored = scores.score_texts(training.config, data, data.valid, {"penalties": texts})
    return dict(zip(by_penalty, scoring.compare_scores(scored).systems[0].bleu_seeds, strict=True))


def _store(
    training: Training, eval_set: EvalSet, record: records.Decoding, lines: list[str]
) -> None:
    """Write a translation. Its text comes last, since that marks it as finished."""
    training.translations.mkdir(parents=True, exist_ok=True)
    training.output(eval_set.name, SCORES).unlink(missing_ok=True)  # of another translation
    record.settings = settings.of_translation(training.config)
    record.write(training.output(eval_set.name, "json"))
    files.write_lines(training.output(eval_set.name), lines)


def _store_losses(model: Model, training: Training, eval_set: EvalSet) -> None:
    sides = map(read_lines, (eval_set.source, eval_set.references[0]))
    losses = model.loss(list(zip(*sides, strict=True)))
    if not any(tokens for _, tokens in losses):
        raise NoLossError("all its pairs are too long for the model")
    if not all(math.isfinite(bits) for bits, _ in losses):
        raise NoLossError("the result is not a number")
    rounded = [(round(bits, 4), tokens) for bits, tokens in losses]
    record = records.Losses(format_version=records.FORMAT_VERSION, sentences=rounded)
    record.write(training.output(eval_set.name, LOSSES))

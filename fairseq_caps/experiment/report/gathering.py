"""From what has finished in a run folder to its `Results`."""

import statistics
from collections.abc import Iterable, Iterator
from pathlib import Path

from fairseq_caps import scoring
from fairseq_caps.corpora import Prepared
from fairseq_caps.corpora.ceiling import Ceiling
from fairseq_caps.experiment.report import caveats, comparing, later, verdict
from fairseq_caps.experiment.report.controls import Controls
from fairseq_caps.experiment.report.results import (
    DataSummary,
    Inspected,
    LossComparison,
    PublishedFigures,
    Results,
    RunSettings,
    Scan,
    SystemSummary,
    TrainingResult,
)
from fairseq_caps.experiment.spec import flags, privacy, scan, weights
from fairseq_caps.experiment.spec.config import ResolvedConfig
from fairseq_caps.experiment.spec.recipe import Recipe
from fairseq_caps.experiment.store import records, scores
from fairseq_caps.experiment.store.run import Groups, Run
from fairseq_caps.experiment.store.training import Training
from fairseq_caps.inspection import stored


def gather(run: Run) -> Results:
    recipe, trained, measure = run.recipe, run.trained(), scores.measure_of(run.config)
    data = run.open_data() if trained else None
    sets = run.test_sets(data) if data else []
    tests = [one.name for one in sets]
    valid = scores.on_validation_set(run, data) if data else {}
    winner = scores.scan_winner(run, valid)
    due = [system for system in recipe.systems if scan.is_tested(recipe, system, winner)]
    tested = {s: group for s, group in run.scored_on(*tests).items() if tests and s in due}
    trainings = [_training(one, str(run.valid)) for one in trained]
    ceilings, too_low = scores.ceilings(run.config, data) if data else ([], [])
    summary = _data(data, ceilings) if data else None
    results = Results(
        recipe=recipe.name,
        description=privacy.without_folders(recipe.description),
        notes=list(map(privacy.without_folders, recipe.notes)),
        planned=len(run.trainings),
        unfinished=[
            str(one)
            for one in run.trainings
            if not one.is_scored(str(run.valid), *(tests if one.system in due else ()))
        ],
        protocol=recipe.score.protocol,
        endpoint=recipe.score.endpoint,
        metric=measure.name,
        metric_title=measure.title,
        lower_is_better=measure.lower_is_better,
        extensions=list(run.extensions),
        afterwards=list(later.gather(run, data, summary, due)) if data and summary else [],
        valid_set=run.valid,
        test_sets=tests,
        baseline=next(iter(run.by_system()), None),
        scan=Scan(winner=winner) if recipe.scan else None,
        systems=list(_systems(run, trainings, valid, tested)),
        published=_published(recipe, tests),
        trainings=trainings,
        starts=[_training(one, str(run.valid)) for one in run.starts_on_disk() if one.trained],
        inspections=[
            Inspected(one.system, one.seed, one.inspection.relative_to(run.root).as_posix(), found)
            for one in trained
            if (found := stored.read(one.inspection))
        ],
        settings=_settings(run.config),
        data=summary,
        versions=records.installed_versions(),
    )
    controls = None
    if results.baseline in tested:
        summaries = [one for one in results.systems if one.name in tested]
        controls = Controls(run.config, summaries, trainings)
    if data and tested:
        by_set = {one.name: scores.score_set(run, data, one, tested) for one in sets}
        results.comparisons = list(comparing.comparisons(run, by_set, tested, controls))
        endpoint = [one for one in sets if one.name in results.endpoint]
        protocol = by_set[endpoint[0].name]._protocol
        assert protocol
        results.comparisons[0] = comparing.with_word_accuracy(
            results.comparisons[0], run, data, endpoint, tested, protocol
        )
        if controls:
            results.examples = list(comparing.examples(endpoint, by_set, tested))
    results.losses = list(_losses(run, results, tested))
    further = [
        *too_low,
        *(
            line
            for one in trainings
            if not one.diverged
            for line in weights.caveats(run.config, one.system, one.updates)
        ),
        *(controls.caveats() if controls else ()),
        *(_prepare_warnings(data) if data else ()),
    ]
    results.warnings = caveats.collect(results, recipe.baseline, further)
    results.verdict = verdict.headline(results)
    return results


def _data(data: Prepared, ceilings: list[Ceiling]) -> DataSummary:
    in_training, sentences = (
        {one["name"]: one[key] for one in data.manifest["sets"]}
        for key in ("in_training", "segments")
    )
    return DataSummary(
        **data.manifest, ceilings=ceilings, in_training=in_training, sentences=sentences
    )


def _prepare_warnings(data: Prepared) -> Iterator[str]:
    """Those of earlier releases name their files in full, and a folder's name may hold spaces."""
    folders = {f"{Path(one['origin']).parent}/" for one in data.manifest["inputs"]} - {"./", "//"}
    for warning in data.manifest["warnings"]:
        for folder in sorted(folders, key=len, reverse=True):
            warning = warning.replace(folder, "")
        yield privacy.without_folders(warning)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None


def _losses(run: Run, results: Results, tested: Groups) -> Iterator[LossComparison]:
    wanted = [([str(run.valid)], run.scored_on(str(run.valid)))]
    wanted += [] if results.is_validation_only else [(results.endpoint, tested)]
    for sets, groups in wanted:
        if results.baseline in groups and (found := comparing.losses(run, sets, groups)):
            yield found


def _training(training: Training, valid: str) -> TrainingResult:
    decoding = training.decoding(valid) if training.has_translated(valid) else None
    translated = training.translated_sets()
    return TrainingResult(
        system=training.system,
        seed=training.seed,
        translated=translated,
        sentences_per_second=decoding.sentences_per_second if decoding else None,
        length_penalty=decoding.length_penalty if decoding else None,
        in_pieces={
            name: lines for name in translated if (lines := training.decoding(name).in_pieces)
        },
        cut={name: lines for name in translated if (lines := training.decoding(name).cut)},
        **dict(training.launch()) | dict(training.summary()),
    )


def _systems(
    run: Run,
    trainings: list[TrainingResult],
    valid: dict[str, scoring.SystemResult],
    tested: Groups,
) -> Iterator[SystemSummary]:
    base, measure = None, scores.measure_of(run.config)
    for index, name in enumerate(run.by_system()):
        own = [one for one in trainings if one.system == name]
        size = next((one.parameters for one in own if one.parameters), None)
        base = size if index == 0 else base
        losses = [one.valid_loss for one in own if one.valid_loss is not None]
        if any(training.diverged for training in own):
            losses = []  # the mean of the other seeds would flatter the system
        yield SystemSummary(
            name=name,
            flags=privacy.flags_text(run.recipe.systems[name].flags),
            trained_seeds=[one.seed for one in own],
            tested_seeds=[one.seed for one in tested.get(name, [])],
            parameters=size,
            parameters_added=size - base if size and base else None,
            tokens_per_second=_mean(one.tokens_per_second for one in own),
            sentences_per_second=_mean(one.sentences_per_second for one in own),
            valid_loss=_mean(losses),
            valid_loss_sd=statistics.stdev(losses) if len(losses) > 1 else None,
            valid_bleu=valid[name].bleu if name in valid else None,
            valid_bleu_sd=valid[name].bleu_sd if name in valid else None,
            valid_score=measure.read(valid[name]) if name in valid else None,
            valid_score_sd=measure.read(valid[name], "sd") if name in valid else None,
        )


def _settings(config: ResolvedConfig) -> RunSettings:
    recipe, extra = config.recipe, config.extra_flags
    # These two may differ by training.
    shared = flags.without(config.shared_flags(start=True), ("--max-tokens", "--update-freq"))
    graft = {k: extra.get(k, v) for k, v in recipe.graft.flags.items()} if recipe.graft else {}
    return RunSettings(
        train_flags=privacy.flags_text(shared),
        graft_flags=privacy.flags_text(graft) or None,
        extra_flags=privacy.flags_text(extra),
        decode_flags=privacy.flags_text(recipe.decode.flags),
        length_penalties=sorted(recipe.decode.length_penalties),
        paired_seeds=recipe.score.paired_seeds,
        tokens_per_update=config.batch.tokens_per_update,
        average=recipe.train.average,
        weights=recipe.train.weights,
        score_command=privacy.without_folders(recipe.score.command or "") or None,
        plugins=config.plugins,
    )


def _published(recipe: Recipe, tests: list[str]) -> PublishedFigures | None:
    published, score = recipe.published, recipe.score
    if published is None:
        return None
    obstacle = None
    if (published.protocol, published.lowercase) != (score.protocol, score.lowercase):
        obstacle = "they were scored under another protocol"
    elif tests and (missing := [name for name in published.sets if name not in tests]):
        obstacle = f"they include {', '.join(missing)}, which this run's data lacks"
    return PublishedFigures(**dict(published), not_comparable=obstacle)

"""From what has finished in a run folder to its `Results`."""

import dataclasses
import shlex
import statistics
from collections.abc import Iterable, Iterator
from pathlib import Path

from fairseq_caps import scoring
from fairseq_caps.corpora import EvalSet, Prepared
from fairseq_caps.corpora.ceiling import Ceiling
from fairseq_caps.experiment.report import caveats, comparing, verdict
from fairseq_caps.experiment.report.controls import Controls
from fairseq_caps.experiment.report.results import (
    DataSummary,
    Inspected,
    LaterDecoding,
    LossComparison,
    Origin,
    PublishedFigures,
    RateChoice,
    Results,
    RunSettings,
    Scan,
    SystemSummary,
    TrainingResult,
    is_untrained,
)
from fairseq_caps.experiment.spec import flags, mergers, privacy, weights
from fairseq_caps.experiment.spec.config import ResolvedConfig
from fairseq_caps.experiment.spec.recipe import Recipe
from fairseq_caps.experiment.store import extra_evaluation, records, scores
from fairseq_caps.experiment.store.run import Groups, Run
from fairseq_caps.experiment.store.training import Training
from fairseq_caps.inspection import stored
from fairseq_caps.scoring.tables import is_detected


def gather(run: Run) -> Results:
    recipe, trained, measure = run.recipe, run.trained(), scores.measure_of(run.config)
    data = (
        run.open_data()
        if trained or any(t.trained for t in run.trials_of(recipe.systems))
        else None
    )
    sets = run.test_sets(data) if data else []
    tests = [test_set.name for test_set in sets]
    valid_set, valid = str(run.valid), scores.on_validation_set(run, data) if data else {}
    winner = scores.scan_winner(run, valid)
    # In a scan, only the baseline and the winner may translate the test sets.
    to_test = [system for system in recipe.systems if recipe.is_tested(system, winner)]
    scored = run.scored_on(*tests) if tests else {}
    tested = {name: group for name, group in scored.items() if name in to_test}
    trainings = [_training(training, valid_set) for training in trained]
    ceilings, warnings = scores.ceilings(run, data) if data else ([], [])
    summary = _data_summary(data, ceilings) if data else None
    results = Results(
        recipe=recipe.name,
        description=privacy.without_folders(recipe.description),
        notes=list(map(privacy.without_folders, recipe.notes)),
        planned=len(run.trainings),
        unfinished=[
            str(training)
            for training in run.trainings
            if not training.is_scored(valid_set, *(tests if training.system in to_test else ()))
        ],
        protocol=recipe.score.protocol,
        endpoint=recipe.score.endpoint,
        metric=measure.name,
        metric_title=measure.title,
        lower_is_better=measure.lower_is_better,
        extensions=list(run.extensions),
        afterwards=list(_later_decodings(run, data, summary, to_test)) if data else [],
        valid_set=run.valid,
        test_sets=tests,
        baseline=next(iter(run.by_system()), None),
        scan=Scan(winner=winner) if recipe.scan else None,
        systems=list(_systems(run, trainings, valid, tested)),
        published=_published(recipe, tests),
        trainings=trainings,
        starts=[_training(start, valid_set) for start in run.starts_on_disk() if start.trained],
        rates=_rates(run, data) if data else {},
        inspections=list(_inspections(trained)),
        settings=_settings(run.config),
        data=summary,
        versions=records.installed_versions(pretrained=recipe.model is not None),
    )
    for training in trainings:
        if not (training.diverged or is_untrained(training)):
            warnings += weights.caveats(run.config, training.system, training.updates)
    controls = None
    if results.baseline in tested:
        systems = [system for system in results.systems if system.name in tested]
        # Rates that were tuned alike are no difference between a system and its control.
        controls = Controls(dataclasses.replace(run.config, rates={}), systems, trainings)
        warnings += controls.caveats()
    if data and tested:
        by_set = _score_sets(run, data, sets, tested)
        results.comparisons = list(comparing.comparisons(run, by_set, tested, controls))
        warnings += _of_em_against_uniform(run.config, results)
        endpoint = [test_set for test_set in sets if test_set.name in results.endpoint]
        buckets = comparing.by_frequency(run, data, endpoint, tested, by_set[endpoint[0].name])
        first = results.comparisons[0]
        first.scores = dataclasses.replace(first.scores, by_frequency=buckets)
        if controls:
            results.examples = list(comparing.examples(endpoint, by_set, tested))
    results.losses = list(_losses(run, results, tested))
    warnings += _prepare_warnings(data) if data else []
    results.warnings = caveats.collect(results, recipe.baseline, warnings)
    results.verdict = verdict.headline(results)
    return results


def _of_em_against_uniform(config: ResolvedConfig, results: Results) -> Iterator[str]:
    """Warn that a difference between the two need not come from routing."""
    for comparison in results.of_kind("control"):
        for name, result in comparison.scores.results().items():
            if mergers.name_in(config.flags_of(name)) == "em" and is_detected(result):
                yield (
                    f"{name} differs from {comparison.against} not only in routing, but in how it "
                    "forms a capsule. To credit routing, test it against the same system with "
                    "--caps-iterations 1."
                )


def _score_sets(
    run: Run, data: Prepared, sets: list[EvalSet], groups: Groups
) -> dict[str, scoring.Scores]:
    return {test_set.name: scores.score_set(run, data, test_set, groups) for test_set in sets}


def by_set_in_manifest(data: Prepared, key: str) -> dict[str, int]:
    """Return a count that the manifest has for each validation and test set, by its name."""
    return {entry["name"]: entry[key] for entry in data.manifest["sets"]}


def _data_summary(data: Prepared, ceilings: list[Ceiling]) -> DataSummary:
    return DataSummary(
        **data.manifest,
        ceilings=ceilings,
        in_training=by_set_in_manifest(data, "in_training"),
        sentences=by_set_in_manifest(data, "segments"),
    )


def _prepare_warnings(data: Prepared) -> Iterator[str]:
    """Yield the warnings of `prepare`, without the folders that earlier releases named in them."""
    # A folder's name may hold spaces, which `without_folders` alone would take for its end.
    folders = {f"{Path(file['origin']).parent}/" for file in data.manifest["inputs"]} - {"./", "//"}
    for warning in data.manifest["warnings"]:
        for folder in sorted(folders, key=len, reverse=True):
            warning = warning.replace(folder, "")
        yield privacy.without_folders(warning)


def _rates(run: Run, data: Prepared) -> dict[str, RateChoice]:
    return {
        system: RateChoice(
            scores=scores.of_rates(run, data, system),
            diverged=[str(t.trial_rate) for t in run.trials_of([system]) if t.diverged],
            chosen=run.config.rates.get(system),
        )
        for system in filter(run.recipe.is_tuned, run.by_system())
    }


def _origin(config: ResolvedConfig) -> Origin | None:
    model = config.recipe.model
    if config.origin is None:
        return None
    return Origin(
        name=privacy.origin(config.recipe),
        identity=config.origin,
        is_pretrained=model is not None,
        prefix=model.prefix if model else None,
    )


def _inspections(trainings: list[Training]) -> Iterator[Inspected]:
    for training in trainings:
        if inspection := stored.read(training.inspection):
            folder = training.inspection.relative_to(training.root).as_posix()
            yield Inspected(training.system, training.seed, folder, inspection)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None


def _losses(run: Run, results: Results, tested: Groups) -> Iterator[LossComparison]:
    wanted = [([str(run.valid)], run.scored_on(str(run.valid)))]
    if not results.is_validation_only:
        wanted.append((results.endpoint, tested))
    for sets, groups in wanted:
        if results.baseline in groups and (comparison := comparing.losses(run, sets, groups)):
            yield comparison


def _later_decodings(
    run: Run, data: Prepared, summary: DataSummary | None, to_test: list[str]
) -> Iterator[LaterDecoding]:
    """Score each later decoding. `to_test` names the systems that may translate a test set."""
    for later in extra_evaluation.find_all(run):
        sets = later.sets(data)
        names = [test_set.name for test_set in sets]
        done = later.run.scored_on(*names)
        if not (groups := {system: group for system, group in done.items() if system in to_test}):
            continue
        by_set = _score_sets(later.run, data, sets, groups)
        is_endpoint = set(names) == set(run.recipe.score.endpoint)
        has_baseline = next(iter(run.by_system())) in groups
        comparisons = [
            comparing.of_sets(run, "afterwards", chosen, groups, has_baseline)
            for chosen in ([by_set] if is_endpoint else [{name: by_set[name]} for name in names])
        ]
        warnings = []
        trainings = [training for training in later.run.trainings if training.system in to_test]
        if lacking := [str(training) for training in trainings if not training.is_scored(*names)]:
            warnings.append(f"This decoding lacks {', '.join(lacking)}; run it again to add them.")
        decodings = [
            {name: training.decoding(name) for name in names}
            for group in groups.values()
            for training in group
        ]
        notices = (notice for compared in comparisons for notice in compared.scores.warnings)
        warnings += [
            *caveats.of_pieces(
                {name: record[name].in_pieces for name in names} for record in decodings
            ),
            *caveats.of_cut({name: record[name].cut for name in names} for record in decodings),
            *map(privacy.without_folders, later.record.warnings),
            *verdict.overlap(summary, names),
            # A difference in length is noted under the table of its own set.
            *(notice.finding for notice in notices if notice.code != "length"),
        ]
        yield LaterDecoding(
            name=later.name,
            flags=privacy.without_folders(shlex.join(later.record.flags)),
            comparisons=comparisons,
            warnings=list(dict.fromkeys(warnings)),
        )


def _training(training: Training, valid: str) -> TrainingResult:
    decodings = {name: training.decoding(name) for name in training.translated_sets()}
    on_valid = training.decoding(valid) if training.has_translated(valid) else None
    return TrainingResult(
        system=training.system,
        seed=training.seed,
        translated=list(decodings),
        sentences_per_second=on_valid.sentences_per_second if on_valid else None,
        length_penalty=on_valid.length_penalty if on_valid else None,
        in_pieces={name: lines for name in decodings if (lines := decodings[name].in_pieces)},
        cut={name: lines for name in decodings if (lines := decodings[name].cut)},
        **dict(training.launch()) | dict(training.summary()),
    )


def _systems(
    run: Run,
    trainings: list[TrainingResult],
    valid: dict[str, scoring.SystemResult],
    tested: Groups,
) -> Iterator[SystemSummary]:
    baseline_size, metric = None, scores.measure_of(run.config).name
    for index, name in enumerate(run.by_system()):
        seeds = [training for training in trainings if training.system == name]
        size = next((training.parameters for training in seeds if training.parameters), None)
        baseline_size = size if index == 0 else baseline_size
        losses = [training.valid_loss for training in seeds if training.valid_loss is not None]
        if any(training.diverged for training in seeds):
            losses = []  # the mean of the other seeds would flatter the system
        on_valid = valid.get(name)
        yield SystemSummary(
            name=name,
            flags=privacy.flags_text(run.recipe.systems[name].flags),
            trained_seeds=[training.seed for training in seeds],
            tested_seeds=[training.seed for training in tested.get(name, [])],
            parameters=size,
            parameters_added=size - baseline_size if size and baseline_size else None,
            tokens_per_second=_mean(training.tokens_per_second for training in seeds),
            sentences_per_second=_mean(training.sentences_per_second for training in seeds),
            valid_loss=_mean(losses),
            valid_loss_sd=statistics.stdev(losses) if len(losses) > 1 else None,
            valid_bleu=on_valid.bleu if on_valid else None,
            valid_bleu_sd=on_valid.bleu_sd if on_valid else None,
            valid_score=on_valid.by_metric[metric].mean if on_valid else None,
            valid_score_sd=on_valid.by_metric[metric].sd if on_valid else None,
        )


def _settings(config: ResolvedConfig) -> RunSettings:
    recipe, extra = config.recipe, config.extra_flags
    # These two may differ by training.
    shared = flags.without(config.shared_flags(start=True), ("--max-tokens", "--update-freq"))
    graft = recipe.graft.flags if recipe.graft and recipe.trains_start else {}
    graft = {flag: extra.get(flag, values) for flag, values in graft.items()}
    return RunSettings(
        train_flags=privacy.flags_text(shared),
        graft_flags=privacy.flags_text(graft) or None,
        extra_flags=privacy.flags_text(extra),
        decode_flags=privacy.flags_text(recipe.decode.flags),
        length_penalties=sorted(recipe.decode.length_penalties),
        learning_rates=sorted(recipe.train.learning_rates),
        origin=_origin(config),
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
    reason = None
    if (published.protocol, published.lowercase) != (score.protocol, score.lowercase):
        reason = "they were scored under another protocol"
    elif tests and (missing := [name for name in published.sets if name not in tests]):
        reason = f"they include {', '.join(missing)}, which this run's data lacks"
    return PublishedFigures(**dict(published), not_comparable=reason)

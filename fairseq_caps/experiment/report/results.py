"""Every figure of a report, as the plain data of report.json."""

import dataclasses
import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fairseq_caps import scoring
from fairseq_caps.corpora import Prepared
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment import flags, folder, scan
from fairseq_caps.experiment.folder import Run, Training, read_json
from fairseq_caps.experiment.report import caveats, verdict
from fairseq_caps.inspection import stored
from fairseq_caps.text.lines import read_lines

FORMAT_VERSION = 1
_EXAMPLES = 3  # in each direction

Results = dict[str, Any]
Groups = dict[str, list[Training]]


def gather(run: Run) -> Results:
    recipe = run.setup.recipe
    trained = [one for group in run.by_system().values() for one in group if one.trained]
    data = Prepared(run.root / folder.DATA) if trained else None
    if data and data.fingerprint != run.fingerprint:
        raise UsageError(f"{data.folder} is not the data on which this run's models were trained")
    valid = scan.validation_bleu(run, data) if data else {}
    winner = scan.winner(run, data.valid.name, valid) if data and recipe.scan else None
    tests = [one.name for one in data.tests] if data else []

    due = run.by_system()  # those that are to translate the test sets
    if recipe.scan:
        due = {s: group for s, group in due.items() if winner and s in (recipe.baseline, winner)}
    groups = {s: [one for one in group if tests and one.has(*tests)] for s, group in due.items()}
    groups = {system: group for system, group in groups.items() if group}
    unfinished = [
        str(one)
        for one in run.trainings
        if not one.has(str(run.valid)) or (one.system in due and not one.has(*tests))
    ]
    trainings = [_training(one, tests) for one in trained]
    shared = run.setup.shared_flags(start=True)
    del shared["--max-tokens"], shared["--update-freq"]  # these may differ by training
    results: Results = {
        "format_version": FORMAT_VERSION,
        "verdict": None,
        "recipe": recipe.name,
        "description": recipe.description,
        "notes": list(recipe.notes),
        "planned": len(run.trainings),
        "unfinished": unfinished,
        "protocol": recipe.protocol,
        "endpoint": list(recipe.endpoint),
        "valid_set": run.valid,
        "test_sets": tests,
        "baseline": next(iter(run.by_system()), None),
        "scan": {"winner": winner} if recipe.scan else None,
        "systems": list(_systems(run, trainings, valid, groups)),
        "comparisons": [],
        "examples": [],
        "published": _published(run, tests),
        "trainings": trainings,
        "starts": [_training(one, tests) for one in run.starts if one.trained],
        "inspections": [
            {"system": one.system, "seed": one.seed, **found}
            for one in trained
            if (found := stored.read(one.inspection))
        ],
        "settings": {
            "train_flags": flags.text(shared),
            "graft_flags": _graft_flags(run),
            "extra_flags": flags.text(run.setup.extra_flags),
            "decode_flags": flags.text(recipe.decode_flags),
            "tokens_per_update": run.setup.batch.tokens_per_update,
            "average": recipe.average,
        },
        "data": data and {key: data.manifest[key] for key in ("corpus", "settings", "train")},
        "versions": folder.versions(),
    }
    if data and groups:
        scores = {name: scan.score_set(run, data, name, groups) for name in tests}
        results["comparisons"] = list(_comparisons(run, scores, results["baseline"], list(groups)))
        if results["baseline"] in groups:
            results["examples"] = list(_examples(data, recipe.endpoint, scores, groups))
    results["warnings"] = caveats.collect(run, results, data)
    results["verdict"] = verdict.headline(results)
    return results


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None


def _graft_flags(run: Run) -> str | None:
    given, extra = run.setup.recipe.graft_flags, run.setup.extra_flags
    return None if given is None else flags.text({k: extra.get(k, v) for k, v in given.items()})


def _training(training: Training, tests: list[str]) -> dict[str, Any]:
    sets = training.translated_sets()
    valid = [name for name in sets if name not in tests]  # the one set that all translate
    speeds = (read_json(training.output(name, "json"))["sentences_per_second"] for name in valid)
    return {
        "system": training.system,
        "seed": training.seed,
        "translated": sets,
        "sentences_per_second": _mean(speeds),
        "entropy_curves": {},
        "reused": False,
        "tested_before": False,
        **read_json(training.launch),
        **read_json(training.summary),
    }


def _systems(
    run: Run,
    trainings: list[dict[str, Any]],
    valid: dict[str, scoring.SystemResult],
    groups: Groups,
) -> Iterator[dict[str, Any]]:
    base = None
    for index, name in enumerate(run.by_system()):
        own = [one for one in trainings if one["system"] == name]
        size = next((one["parameters"] for one in own if one["parameters"]), None)
        base = size if index == 0 else base
        losses = [one["valid_loss"] for one in own if one["valid_loss"] is not None]
        yield {
            "name": name,
            "flags": flags.text(run.setup.recipe.systems[name]),
            "trained_seeds": [one["seed"] for one in own],
            "tested_seeds": [one.seed for one in groups.get(name, [])],
            "parameters": size,
            "parameters_added": size - base if size and base else None,
            "tokens_per_second": _mean(one["tokens_per_second"] for one in own),
            "sentences_per_second": _mean(one["sentences_per_second"] for one in own),
            "valid_loss": _mean(losses),
            "valid_loss_sd": statistics.stdev(losses) if len(losses) > 1 else None,
            "valid_bleu": valid[name].bleu if name in valid else None,
            "valid_bleu_sd": valid[name].bleu_sd if name in valid else None,
        }


def _comparisons(
    run: Run, scores: dict[str, scoring.Scores], baseline: str, systems: list[str]
) -> Iterator[dict[str, Any]]:
    """The endpoint first. Then it against the control, each test set, and the mean of all."""

    def compared(kind: str, sets: Sequence[str], names: list[str]) -> dict[str, Any]:
        chosen = [scores[name] for name in sets]
        if baseline in systems:
            result = scoring.compare_scores(chosen, systems=names)
        else:  # no other system may stand in for a baseline that is not finished
            alone = [scoring.compare_scores(chosen, systems=[name]) for name in names]
            rows = tuple(each.systems[0] for each in alone)
            result = dataclasses.replace(alone[0], systems=rows, by_length=())
        found = result.to_dict()
        for notice in found["warnings"]:  # a report goes to other people
            notice["message"] = notice["message"].replace(f"{run.root}/", "")
        tested = len(names) > 1 and baseline in systems
        found["notes"] = found["notes"] if tested else []
        return {"kind": kind, "sets": list(sets), "against": names[0] if tested else None, **found}

    endpoint = run.setup.recipe.endpoint
    yield compared("endpoint", endpoint, systems)
    others = [name for name in systems if name != baseline]
    controls = [s for s in others if run.setup.flags_of(s).get("--caps-routing") == ("uniform",)]
    routed = [name for name in others if name not in controls]
    if controls and routed and baseline in systems:
        yield compared("control", endpoint, [controls[0], *routed])
    if len(scores) > 1:
        for name in scores:
            yield compared("set", [name], systems)
        if set(scores) != set(endpoint):
            yield compared("all", list(scores), systems)
    published = run.setup.recipe.published
    if published and len(published.sets) > 1 and set(published.sets) < set(scores):
        yield compared("published", published.sets, systems)


def _published(run: Run, tests: list[str]) -> dict[str, Any] | None:
    recipe, published = run.setup.recipe, run.setup.recipe.published
    if published is None:
        return None
    obstacle = None
    if (published.protocol, published.lowercase) != (recipe.protocol, recipe.lowercase):
        obstacle = "they were scored under another protocol"
    elif tests and (missing := [name for name in published.sets if name not in tests]):
        obstacle = f"they include {', '.join(missing)}, which this run's data lacks"
    return {**dataclasses.asdict(published), "not_comparable": obstacle}


def _examples(
    data: Prepared, endpoint: Sequence[str], scores: dict[str, scoring.Scores], groups: Groups
) -> Iterator[dict[str, Any]]:
    """Where each system gains and loses most against the baseline, in chrF averaged over seeds."""
    baseline, *others = groups
    sets = [one for one in data.tests if one.name in endpoint]
    places = [(one, line) for one in sets for line in range(one.segments)]
    chrf = {s: np.hstack([scores[one.name].sentence_chrf(s) for one in sets]) for s in groups}
    for system in others:
        gaps = chrf[system].mean(0) - chrf[baseline].mean(0)
        gains = [i for i in np.argsort(-gaps, kind="stable")[:_EXAMPLES] if gaps[i] > 1e-9]
        losses = [i for i in np.argsort(gaps, kind="stable")[:_EXAMPLES] if gaps[i] < -1e-9]
        for index in gains + losses:
            chosen, line = places[index]
            # Of the pairs of seeds that differ in this direction, the one nearest the mean.
            pairs = chrf[system][:, index] - chrf[baseline][:, index, None]
            misfit = np.where(pairs * gaps[index] > 0, np.abs(pairs - gaps[index]), np.inf)
            seeds = np.unravel_index(misfit.argmin(), misfit.shape)
            outputs = []
            for name, seed in zip((baseline, system), seeds, strict=True):
                typical = groups[name][seed]
                text = read_lines(typical.output(chosen.name))[line]
                outputs.append({"system": name, "seed": typical.seed, "text": text})
            references = (read_lines(path)[line] for path in chosen.references)
            yield {
                "system": system,
                "set": chosen.name,
                "line": line + 1,
                "chrf_delta": float(gaps[index]),
                "source": read_lines(chosen.source)[line],
                "reference": next(filter(str.strip, references), ""),
                "outputs": outputs,
            }

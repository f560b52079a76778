"""The answer in plain sentences. It rests on the recipe's endpoint, and on nothing else."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from fairseq_caps.experiment.report.results import (
    DataSummary,
    Results,
    TrainingResult,
    is_untrained,
)
from fairseq_caps.scoring import Comparison, metrics
from fairseq_caps.scoring.tables import is_detected, p_value, power_notes

FLAT, FROZEN = 0.95, 0.05  # the couplings' entropy, where 1 is uniform
_MANY_CUT = 0.01  # of the endpoint's translations; fewer are only among the warnings
_MUCH_OF_DIFFERENCE = 0.25  # where 1% of length is worth 1% of BLEU; less is only a warning
_CONTROLS = {
    "control": "the control, which has no routing",
    "size": "the control for size, which has about as many parameters but no merger",
}


def listed(words: Sequence[str]) -> str:
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"


def set_label(sets: Sequence[str]) -> str:
    return sets[0] if len(sets) == 1 else f"the mean of {listed(sets)}"


def headline(results: Results) -> str:
    return " ".join([*divergence(results), _outcome(results), *_conditions(results)])


def divergence(results: Results) -> list[str]:
    """Return a sentence to go before any score, if a training diverged."""
    if not (diverged := [training.name for training in results.trainings if training.diverged]):
        return []
    return [
        f"Training diverged for {listed(diverged)}; {'each' if diverged[1:] else 'it'} counts as "
        "translating every sentence into an empty line."
    ]


def overlap(data: DataSummary | None, sets: Sequence[str]) -> list[str]:
    """Return a sentence to go with any score on these sets, if training saw some of them."""
    parts = [
        f"{data.in_training[name]:,} of the {data.sentences[name]:,} sentences of {name}"
        for name in sets
        if data and data.in_training.get(name)
    ]
    return [f"The training text also holds {listed(parts)}."] if parts else []


def idle_routing(trainings: Iterable[TrainingResult]) -> dict[str, str]:
    """Say where routing ended "flat" or "frozen", so that a score says little about routing."""
    entropies: dict[tuple[str, str], list[float]] = {}
    for training in (training for training in trainings if not training.diverged):
        for position, curve in training.entropy_curves.items():
            entropies.setdefault((training.system, position), []).append(curve[-1][1])
    idle: dict[str, dict[str, list[str]]] = {}
    for (system, position), seeds in entropies.items():
        if fmean(seeds) >= FLAT or max(seeds) < FROZEN:
            state = "flat" if fmean(seeds) >= FLAT else "frozen"
            idle.setdefault(state, {}).setdefault(system, []).append(position)
    return {
        state: ", and in ".join(f"{name} at {listed(at)}" for name, at in systems.items())
        for state, systems in idle.items()
    }


def _conditions(results: Results) -> Iterator[str]:
    """Yield whatever could make a reader misjudge what the endpoint compares."""
    if not (scores := results.endpoint_scores):
        return
    trainings = [training for training in results.trainings if training.system in scores.results()]
    yield from _length_as_cause(scores)
    yield from overlap(results.data, results.endpoint)
    cut = sum(len(seed.cut.get(name, ())) for seed in trainings for name in results.endpoint)
    if cut > _MANY_CUT * (total := len(trainings) * scores.sentences):
        yield f"{cut:,} of the {total:,} translations were cut off at the length limit."
    for state, places in idle_routing(trainings).items():
        meaning = "uniform" if state == "flat" else "one-hot"
        yield f"Routing ended {state} in {places}: the couplings are nearly {meaning}."
    trained = (training for training in trainings if not is_untrained(training))
    precisions = sorted({training.precision for training in trained if training.precision})
    if len(precisions) > 1:
        yield f"The trainings differ in precision: {'; '.join(precisions)}."


def _length_as_cause(scores: Comparison) -> Iterator[str]:
    """Say where the translations' length could account for much of a detected difference."""
    if scores.metric != metrics.DEFAULT:
        return
    baseline, *others = scores.systems
    for system in others:
        result, change = system.by_metric[scores.metric], system.length_difference or 0
        is_much = abs(change) * baseline.bleu >= _MUCH_OF_DIFFERENCE * abs(result.delta or 0)
        if is_detected(result) and system.differs_in_length and is_much:
            yield (
                f"The translations of {system.name} are {abs(change):.1%} "
                f"{'longer' if change > 0 else 'shorter'} than {baseline.name}'s, which may "
                "explain much of that difference."
            )


def _outcome(results: Results) -> str:
    done = results.planned - len(results.unfinished)
    progress, scores = f"{done} of {results.planned} trainings finished", results.endpoint_scores
    if scores is None or (results.unfinished and not results.is_tested):
        return f"No verdict yet, with {progress}."
    where = set_label(results.endpoint)
    if not results.is_tested:
        system, measure = scores.systems[0], results.measure
        score = measure.amount(measure.read(system))
        return f"{system.name} scores {score} on {where}; no other system was run."
    sentence = _judge(scores, where)
    if results.unfinished:
        return f"Provisional, with {progress}: {sentence}"
    return sentence[0].upper() + sentence[1:]


def details(results: Results) -> Iterator[str]:
    """Yield the figures behind the headline, and what the controls and a scan add to it."""
    measure = results.measure
    if results.winner:
        yield (
            f"{results.winner} was chosen among {len(results.systems) - 1} candidates, by "
            f"{measure.title} on the validation set, {results.valid_set}."
        )
    by_system = results.endpoint_scores.results() if results.endpoint_scores else {}
    corrected = " after Holm's correction" if len(by_system) > 2 else ""
    for name, result in by_system.items():
        if result.delta is not None and result.ci:
            low, high = (f"{end:+{measure.format_spec}}" for end in result.ci)
            p = f"p = {p_value(result.p_holm)}".replace("= <", "< ")
            yield (
                f"{name}: {measure.amount(result.delta, '+')} against {results.baseline}, "
                f"95% interval {low} to {high}, {p}{corrected}."
            )
    yield from qualifications(results)


def qualifications(results: Results) -> Iterator[str]:
    """Yield what the headline must be read with: the test's power, and the controls."""
    if results.endpoint_scores:
        yield from power_notes(results.endpoint_scores)
    if origin := results.settings.origin:
        yield (
            f"All seeds share one start, {origin.name}. So the test covers the luck of fine-tuning "
            "that model, and not the luck of training it."
        )
    for control in results.of_kind(*_CONTROLS):
        sentence = _judge(control.scores, set_label(control.sets))
        yield f"Against {_CONTROLS[control.kind]}: {sentence}"
        yield from power_notes(control.scores)


def _judge(scores: Comparison, where: str) -> str:
    """Say in one sentence which systems differ detectably from the first, and by how much."""
    measure, tested = scores.measure(), scores.results()
    del tested[base := scores.systems[0].name]
    detected = {name: result.delta or 0 for name, result in tested.items() if is_detected(result)}
    undetected = [name for name in tested if name not in detected]
    clauses = []
    for name, delta in detected.items():
        direction = "higher" if delta > 0 else "lower"
        if measure.lower_is_better:
            direction += " (worse)" if delta > 0 else " (better)"
        clauses.append(f"{name} scores {measure.amount(abs(delta))} {direction} than {base}")
    if detected:
        sentence = f"on {where}, {listed(clauses)}"
        if undetected:
            sentence += f"; there is no detectable difference for {listed(undetected)}"
    else:
        metric = "" if measure.name == metrics.DEFAULT else f" in {measure.title}"
        systems = f"{base} and {' or '.join(undetected)}"
        sentence = f"no detectable difference{metric} between {systems} on {where}"
    if single := [system.name for system in scores.systems if system.seed_count == 1]:
        sentence += f". There is only one seed of {listed(single)}, so "
        if any(not tested[name].seed_variance for name in detected):
            return f"{sentence}a difference may be the luck of the seed."
        return f"{sentence}seed variance is not counted."
    return f"{sentence}."

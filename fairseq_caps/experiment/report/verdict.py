"""The answer in plain sentences. It rests on the recipe's endpoint, and on nothing else."""

from collections.abc import Iterator, Sequence

from fairseq_caps.experiment.report import routing
from fairseq_caps.experiment.report.results import DataSummary, Results, SetComparison
from fairseq_caps.scoring import SystemResult, metrics
from fairseq_caps.scoring.measure import Measure
from fairseq_caps.scoring.tables import is_detected, p_value, power_notes

_MANY_CUT = 0.01  # of the endpoint's translations; fewer are only among the warnings
_CONTROLS = {"control": "the control, which has no routing", "size": "the control for size"}


def listed(words: Sequence[str]) -> str:
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"


def set_label(sets: Sequence[str]) -> str:
    return sets[0] if len(sets) == 1 else f"the mean of {listed(sets)}"


def headline(results: Results) -> str:
    return " ".join([*divergence(results), _outcome(results), *_conditions(results)])


def divergence(results: Results) -> list[str]:
    """A sentence to go before any score, if a training diverged."""
    diverged = [f"{one.system} seed {one.seed}" for one in results.trainings if one.diverged]
    if not diverged:
        return []
    each = "each" if diverged[1:] else "it"
    return [f"Training diverged for {listed(diverged)}; {each} counts as translating nothing."]


def _conditions(results: Results) -> Iterator[str]:
    """What makes the endpoint's comparison another one than it seems to be."""
    endpoint = results.comparison("endpoint")
    compared = {row.name for row in endpoint.scores.systems} if endpoint else set()
    trainings = [one for one in results.trainings if one.system in compared]
    if results.data and endpoint:
        yield from overlap(results.data, endpoint.sets)
    if cut := sum(len(one.cut.get(name, ())) for one in trainings for name in results.endpoint):
        total = len(trainings) * endpoint.scores.sentences if endpoint else 0
        if cut > _MANY_CUT * total:
            yield f"{cut:,} of the {total:,} translations were cut at the limit of their length."
    for state, systems in routing.idle_places(one for one in trainings if not one.diverged).items():
        places = [f"{name} at {listed(positions)}" for name, positions in systems.items()]
        yield f"Routing ended {state} in {', and in '.join(places)}."
    if len(precisions := sorted({one.precision for one in trainings if one.precision})) > 1:
        yield f"The trainings differ in precision: {'; '.join(precisions)}."


def overlap(data: DataSummary, sets: Sequence[str]) -> list[str]:
    """A sentence for wherever a score on these sets is given, if training saw some of them."""
    parts = [
        f"{data.in_training[name]:,} of the {data.sentences[name]:,} sentences of {name}"
        for name in sets
        if data.in_training.get(name)
    ]
    return [f"The training text also holds {listed(parts)}."] if parts else []


def _outcome(results: Results) -> str:
    done = results.planned - len(results.unfinished)
    progress = f"{done} of {results.planned} trainings finished"
    endpoint = results.comparison("endpoint")
    if endpoint is None or (results.unfinished and not endpoint.against):
        return f"No verdict yet, with {progress}."
    where = set_label(endpoint.sets)
    if not endpoint.against:
        only, measure = endpoint.scores.systems[0], results.measure
        score = measure.amount(measure.read(only))
        return f"{only.name} scores {score} on {where}; no other system was run."
    sentence = _judge(endpoint)
    if results.unfinished:
        return f"Provisional, with {progress}: {sentence}"
    return sentence[0].upper() + sentence[1:]


def details(results: Results) -> list[str]:
    """The figures behind the headline, and what the control and a scan add to it."""
    found = []
    if results.winner:
        found.append(
            f"{results.winner} was chosen among {len(results.systems) - 1} candidates, by "
            f"{results.measure.title} on the validation set, {results.valid_set}."
        )
    endpoint = results.comparison("endpoint")
    if endpoint and endpoint.against:
        rows = endpoint.scores.systems[1:]
        corrected = " after Holm's correction" * (len(rows) > 1)
        for row in rows:
            found.append(f"{row.name}: {_test(row, endpoint.against, results.measure)}{corrected}.")
    return [*found, *qualifications(results)]


def qualifications(results: Results) -> list[str]:
    """What the headline must not be read without: the test's power, and the controls."""
    endpoint = results.comparison("endpoint")
    found = power_notes(endpoint.scores) if endpoint else []
    for control in results.against_controls():
        found += [
            f"Against {_CONTROLS[control.kind]}: {_judge(control)}",
            *power_notes(control.scores),
        ]
    return found


def _test(row: SystemResult, against: str, measure: Measure) -> str:
    delta, ci, p = (measure.read(row, fact) for fact in ("delta", "ci", "p_holm"))
    interval = f"95% interval {ci[0]:+{measure.form}} to {ci[1]:+{measure.form}}"
    stated = f"p = {p_value(p)}".replace("= <", "< ")
    return f"{measure.amount(delta, '+')} against {against}, {interval}, {stated}"


def _gap(row: SystemResult, measure: Measure) -> str:
    delta = measure.read(row, "delta")
    meaning = f" ({'worse' if delta > 0 else 'better'})" * measure.lower_is_better
    return f"{measure.amount(abs(delta))} {'higher' if delta > 0 else 'lower'}{meaning}"


def _judge(comparison: SetComparison) -> str:
    base, where = comparison.against, set_label(comparison.sets)
    rows, measure = comparison.scores.systems[1:], Measure.within(comparison.scores)
    differing = [row for row in rows if is_detected(row, measure)]
    level = [row.name for row in rows if not is_detected(row, measure)]
    clauses = [f"{row.name} scores {_gap(row, measure)} than {base}" for row in differing]
    named = f" in {measure.title}" * (measure.name != metrics.DEFAULT)
    if differing:
        sentence = f"on {where}, {listed(clauses)}"
        if level:
            sentence += f"; there is no detectable difference for {listed(level)}"
    else:
        sentence = (
            f"no detectable difference{named} between {base} and {' or '.join(level)} on {where}"
        )
    if any(not row.seed_variance for row in differing):
        return f"{sentence}, but with one seed on a side that may be the luck of the seed."
    if any(not row.seed_variance for row in rows):
        return f"{sentence}, from one seed on a side, so seed variance is not counted."
    return f"{sentence}."

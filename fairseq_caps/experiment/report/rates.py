"""The report's account of how each system's learning rate was chosen."""

from collections.abc import Iterator

from fairseq_caps.display.tables import Table
from fairseq_caps.experiment.report.results import RateChoice, Results
from fairseq_caps.experiment.report.verdict import listed
from fairseq_caps.experiment.spec.recipe import TUNING_SEED


def table(results: Results) -> Table | None:
    if not results.rates:
        return None
    choices, spec = results.rates.values(), results.measure.format_spec
    columns = {"System": list(results.rates)}
    for rate in map(str, results.settings.learning_rates):
        columns[rate] = [_cell(choice, rate, spec) for choice in choices]
    columns["Chosen"] = [choice.chosen or "" for choice in choices]
    caption = f"{results.metric_title} on {results.valid_set}, by learning rate"
    note = f"Each rate was tried once, with seed {TUNING_SEED}, which has no part in the test."
    return Table.of_columns(caption, columns, note)


def _cell(choice: RateChoice, rate: str, spec: str) -> str:
    if rate in choice.diverged:
        return "diverged"
    return format(choice.scores[rate], spec) if rate in choice.scores else ""


def caveats(results: Results) -> Iterator[str]:
    rates = list(map(str, results.settings.learning_rates))
    for end, which in ((rates[0], "lowest"), (rates[-1], "highest")) if len(rates) > 1 else ():
        if systems := [name for name, choice in results.rates.items() if choice.chosen == end]:
            yield (
                f"{listed(systems)} chose the {which} learning rate of the list, {end}; a rate "
                "beyond it might be better still."
            )

"""What the report shows below its verdict, and in which order. Every format renders this list."""

from dataclasses import dataclass

from fairseq_caps.display.tables import Table
from fairseq_caps.experiment.report import method, paper, rates, tables
from fairseq_caps.experiment.report.results import Example, Inspected, Results
from fairseq_caps.experiment.report.verdict import listed
from fairseq_caps.scoring.tables import frequency_table, length_table, small_bucket_notes


@dataclass
class Plot:
    svg: bytes
    caption: str


@dataclass
class Listing:
    """Lines of text, each with a label."""

    title: str
    lines: list[tuple[str, str]]


Block = Table | Plot | Listing | Inspected | str  # a string is a note
Sections = dict[str, list[Block]]  # by heading


def lay_out(results: Results, svgs: dict[str, bytes]) -> Sections:
    """Leave out every table, plot and section that has nothing to show."""

    def plot(name: str, caption: str) -> Plot | None:
        return Plot(svgs[name], caption) if name in svgs else None

    validation = tables.validation(results)
    scores, where = results.endpoint_scores, f"on {listed(results.endpoint)}"
    sections: dict[str, list[Block | None]] = {
        "The table for a paper": [paper.table(results)],
        "The scan": [validation if results.scan else None],
        "Validation scores" if results.is_validation_only else "Test scores": [
            *tables.endpoint_and_controls(results),
            plot(
                "differences",
                "Differences with their 95% intervals, which are not corrected for several "
                "systems or test sets. The endpoint is shaded.",
            ),
            # The paper's table has all of this but the mean of all sets.
            tables.by_test_set(results) if results.of_kind("all") else None,
            tables.published(results),
            tables.differences_by_test_set(results),
            tables.by_seed(results),
            tables.length_ratio(results),
        ],
        "Loss, the secondary endpoint": list(map(tables.loss, results.losses)),
        "Training": [
            rates.table(results),
            None if results.scan else validation,
            plot(
                "curves",
                "Learning curves, one line for each seed. The vertical scale leaves out the first "
                "fifth of training.",
            ),
            tables.size_and_speed(results),
        ],
        "Inside the routing": [
            plot(
                "entropy",
                "The entropy of the last iteration's couplings during training, on a sample of "
                f"{_entropy_sample(results)}. One line for each seed. Running fairseq-caps inspect "
                "on the run's folder adds a table and a figure of each block.",
            ),
            tables.routing(results),
            *map(_seed_to_show, results.inspections_by_system().values()),
        ],
        "By sentence length and word frequency": [
            plot(
                "length",
                f"{results.metric_title} by source length, averaged over seeds. The table below "
                "has the figures.",
            ),
            (length_table(scores, where) or " ".join(small_bucket_notes(scores)))
            if scores
            else None,
            plot("frequency", "Word accuracy by the word's frequency, averaged over seeds."),
            frequency_table(scores, where) if scores else None,
        ],
        "Decoded afterwards": [
            table for later in results.afterwards for table in tables.later(later, later.warnings)
        ],
    }
    if results.examples:
        sections["Where the systems differ most"] = [
            "These sentences have the largest differences in chrF, in either direction, averaged "
            "over seeds. For each, the two seeds shown are those whose difference is nearest that "
            "average. Any two models differ somewhere, so these examples are not evidence.",
            *map(example_listing, results.examples),
        ]
    sections["Method"] = [Listing("", list(method.of_run(results)))]
    return {title: list(filter(None, blocks)) for title, blocks in sections.items() if any(blocks)}


def _entropy_sample(results: Results) -> str:
    return "validation tokens" if results.pretrained else "tokens and with dropout on"


def _seed_to_show(seeds: list[Inspected]) -> Inspected:
    """Choose the first seed that was inspected on a sentence, or else the first of all."""
    return next((seed for seed in seeds if seed.inspection["sentence"]), seeds[0])


def example_listing(example: Example) -> Listing:
    difference = f"{example.system} minus {example.outputs[0].system}"
    outputs = [(f"{output.system}, seed {output.seed}", output.text) for output in example.outputs]
    return Listing(
        f"{example.set}, line {example.line}: {difference} is {example.chrf_delta:+.1f} chrF",
        [("source", example.source), ("reference", example.reference), *outputs],
    )

"""The results laid out for a browser, Markdown, LaTeX and the terminal."""

import base64
from collections.abc import Iterator
from pathlib import Path

import jinja2

from fairseq_caps.display import tables as formats
from fairseq_caps.display.escaping import escape_latex, escape_markdown, escape_terminal
from fairseq_caps.experiment.report import method, tables, verdict
from fairseq_caps.experiment.report.results import Example, Inspected, Results
from fairseq_caps.inspection import figures


def html(results: Results, plots: dict[str, bytes]) -> str:
    """`plots` are SVG, by name."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html.jinja").render(
        results=results,
        details=_details(results),
        tables=tables.build(results),
        plots=_encoded(plots),
        inspections=[
            (one, _encoded(figures.draw(one.inspection, ("svg",)))) for one in _shown(results)
        ],
        examples=[(_title(one), _lines(one)) for one in results.examples],
        method=list(method.of_run(results)),
    )


def _details(results: Results) -> list[str]:
    return [*method.subject(results), *verdict.details(results)]


def _encoded(drawn: dict[str, bytes]) -> dict[str, str]:
    return {name: base64.b64encode(svg).decode() for name, svg in drawn.items()}


def _shown(results: Results) -> list[Inspected]:
    """For each system, its first seed; or the first that was given a sentence."""
    groups = results.inspections_by_system().values()
    return [
        next((one for one in seeds if one.inspection["sentence"]), seeds[0]) for seeds in groups
    ]


def _images(one: Inspected) -> Iterator[str]:
    yield f"### Inside {escape_markdown(one.system)}, seed {one.seed}"
    for position in one.inspection["positions"]:
        for name in (position, *[f"{position}-sentence"] * bool(one.inspection["sentence"])):
            yield f"![{name}]({one.folder}/{name}.svg)"


def markdown(results: Results) -> str:
    def pairs(items: list[tuple[str, str]]) -> str:
        return formats.bullets([f"{name}: {text}" for name, text in items])

    blocks = [
        f"**{escape_markdown(results.verdict)}**",
        formats.bullets([*_details(results), *results.notes, *results.warnings]),
        "## Results",
        *map(formats.markdown, tables.build(results).values()),
        *(block for one in _shown(results) for block in _images(one)),
        "## Where the systems differ most" * bool(results.examples),
        *(f"{escape_markdown(_title(one))}\n\n{pairs(_lines(one))}" for one in results.examples),
        "## Method",
        pairs(list(method.of_run(results))),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def latex(results: Results) -> str:
    """A fragment for `\\input`. It needs no package, so it leaves out the sentences."""
    lines = [results.verdict, *_details(results), *results.notes, *results.warnings]
    blocks = ["\n".join(map(escape_latex, lines))]
    return "\n\n".join([*blocks, *map(formats.latex, tables.build(results).values())]) + "\n"


def terminal(results: Results) -> str:
    built = tables.build(results)
    shown = ["validation"] * bool(results.scan or "endpoint" not in built)
    shown += ["sets", "published", "ratio", "endpoint"]
    shown += [name for name in built if name.startswith(("control", "loss"))]
    # One sentence that the last system did best on, and one that it did worst on.
    last = [one for one in results.examples if one.system == results.examples[-1].system]
    ends = [extreme(last, key=lambda one: one.chrf_delta) for extreme in (max, min) if last]
    closing = [
        *method.subject(results),
        results.verdict,
        *verdict.qualifications(results),
        *results.notes,
    ]
    blocks = [
        *(_sample(one) for index, one in enumerate(ends) if one not in ends[:index]),
        "\n".join(f"warning: {escape_terminal(line)}" for line in results.warnings),
        *(formats.terminal(built[name]) for name in shown if name in built),
        "\n".join(map(escape_terminal, closing)),
    ]
    return "\n\n".join(filter(None, blocks))


def terminal_afterwards(results: Results, name: str) -> str:
    (later,) = (one for one in results.afterwards if one.name == name)
    warnings = "\n".join(f"warning: {escape_terminal(line)}" for line in later.warnings)
    return "\n\n".join(filter(None, [warnings, *map(formats.terminal, tables.afterwards(later))]))


def _sample(example: Example) -> str:
    lines = _lines(example)
    width = max(len(name) for name, _ in lines)
    rows = [_title(example), *(f"  {name:<{width}}  {text}" for name, text in lines)]
    return "\n".join(map(escape_terminal, rows))


def _title(example: Example) -> str:
    change = "gains" if example.chrf_delta > 0 else "loses"
    return (
        f"{example.system} {change} {abs(example.chrf_delta):.1f} chrF on "
        f"{example.set}, line {example.line}"
    )


def _lines(example: Example) -> list[tuple[str, str]]:
    outputs = [(f"{one.system}, seed {one.seed}", one.text) for one in example.outputs]
    return [("source", example.source), ("reference", example.reference), *outputs]

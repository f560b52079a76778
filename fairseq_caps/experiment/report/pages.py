"""The report's sections, rendered for a browser, Markdown, LaTeX and the terminal."""

import base64
from collections.abc import Iterator
from pathlib import Path

import jinja2

from fairseq_caps.display import latex as tex
from fairseq_caps.display import tables as formats
from fairseq_caps.display.escaping import escape_markdown, escape_terminal
from fairseq_caps.display.tables import Table
from fairseq_caps.experiment.report import method, tables, verdict
from fairseq_caps.experiment.report.results import Inspected, Results
from fairseq_caps.experiment.report.sections import Block, Listing, Sections, example_listing
from fairseq_caps.inspection import figures


def html(results: Results, sections: Sections) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return environment.get_template("report.html.jinja").render(
        results=results, details=_details(results), sections=sections, draw_inspection=figures.draw
    )


def markdown(results: Results, sections: Sections) -> str:
    parts = [
        f"**{escape_markdown(results.verdict)}**",
        formats.bullets([*_details(results), *results.notes, *results.warnings]),
    ]
    for title, blocks in sections.items():
        if paragraphs := [paragraph for block in blocks for paragraph in _paragraphs(block)]:
            parts += [f"## {title}", *paragraphs]
    return "\n\n".join(filter(None, parts)) + "\n"


def _paragraphs(block: Block) -> Iterator[str]:
    """Render a block in Markdown, which leaves out the plots."""
    if isinstance(block, str):
        yield escape_markdown(block)
    elif isinstance(block, Table):
        yield formats.markdown(block)
    elif isinstance(block, Listing):
        yield escape_markdown(block.title)
        yield formats.bullets(f"{label}: {text}" for label, text in block.lines)
    elif isinstance(block, Inspected):
        yield f"### Inside {escape_markdown(block.system)}, seed {block.seed}"
        for position in block.inspection["positions"]:
            yield f"![{position}]({block.folder}/{position}.svg)"
            if block.inspection["sentence"]:
                yield f"![{position}-sentence]({block.folder}/{position}-sentence.svg)"


def latex(results: Results, sections: Sections) -> str:
    """Render the verdict and the tables for `\\input`. Example sentences would need a package."""
    lines = [results.verdict, *_details(results), *results.notes, *results.warnings]
    blocks = (block for section in sections.values() for block in section)
    rendered = (tex.table(block) for block in blocks if isinstance(block, Table))
    return "\n\n".join(["\n".join(map(tex.text, lines)), *rendered]) + "\n"


def _details(results: Results) -> list[str]:
    return [*method.subject(results), *verdict.details(results)]


def terminal(results: Results) -> str:
    """Summarise the report with the verdict last, where it stays on the screen."""
    shown = [
        tables.validation(results) if results.scan or not results.endpoint_scores else None,
        tables.by_test_set(results),
        tables.published(results),
        tables.length_ratio(results),
        *tables.endpoint_and_controls(results),
        *map(tables.loss, results.losses),
    ]
    closing = [*method.subject(results), results.verdict, *verdict.qualifications(results)]
    parts = [
        *_best_and_worst_example(results),
        _warnings(results.warnings),
        *map(formats.terminal, filter(None, shown)),
        "\n".join(map(escape_terminal, [*closing, *results.notes])),
    ]
    return "\n\n".join(filter(None, parts))


def terminal_afterwards(results: Results, name: str) -> str:
    (later,) = (decoding for decoding in results.afterwards if decoding.name == name)
    parts = [_warnings(later.warnings), *map(formats.terminal, tables.later(later))]
    return "\n\n".join(filter(None, parts))


def _warnings(lines: list[str]) -> str:
    return "\n".join(f"warning: {escape_terminal(line)}" for line in lines)


def _best_and_worst_example(results: Results) -> Iterator[str]:
    """Show the sentences on which the last system did best and worst."""
    every = results.examples
    examples = [example for example in every if example.system == every[-1].system]
    examples.sort(key=lambda example: -example.chrf_delta)
    for listing in map(example_listing, examples[:1] + examples[1:][-1:]):
        width = max(len(label) for label, _ in listing.lines)
        rows = [listing.title, *(f"  {label:<{width}}  {text}" for label, text in listing.lines)]
        yield "\n".join(map(escape_terminal, rows))

"""A run's report: the figures once, in `results`, and then as JSON, HTML, Markdown and LaTeX."""

from fairseq_caps import files
from fairseq_caps.experiment.report import pages
from fairseq_caps.experiment.report.gathering import gather
from fairseq_caps.experiment.store.run import Run


def write(run: Run) -> str:
    """Write the four files, and return a summary for the terminal."""
    found = gather(run)
    written = {"md": pages.markdown(found), "tex": pages.latex(found), "html": pages.html(found)}
    files.write_json(run.root / "report.json", found.model_dump())
    for suffix, text in written.items():
        files.write_text(run.root / f"report.{suffix}", text)
    return f"{pages.terminal(found)}\n\nReport: {run.root / 'report.html'}"

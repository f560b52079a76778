"""A run's report: the figures once, in `results`, and then as JSON, HTML, Markdown and LaTeX."""

from fairseq_caps import files
from fairseq_caps.experiment.folder import Run
from fairseq_caps.experiment.report import pages, results


def write(run: Run) -> str:
    """Write the four files, and return a summary for the terminal."""
    found = results.gather(run)
    written = {"md": pages.markdown(found), "tex": pages.latex(found), "html": pages.html(found)}
    files.write_json(run.root / "report.json", found)
    for suffix, text in written.items():
        files.write_text(run.root / f"report.{suffix}", text)
    return f"{pages.terminal(found)}\n\nReport: {run.root / 'report.html'}"

"""A run's report: the figures once, in `results`, and then as JSON, HTML, Markdown and LaTeX."""

from fairseq_caps import files
from fairseq_caps.experiment.report import pages, plots
from fairseq_caps.experiment.report.gathering import gather
from fairseq_caps.experiment.report.sections import lay_out
from fairseq_caps.experiment.store.run import Run

_LOCK_TIMEOUT = 1800  # seconds


def write(run: Run, *, shown: str | None = None, reopen: bool = False) -> str:
    """Write the files, and return a summary for the terminal, or the later decoding `shown`.

    With `reopen`, the caller does not hold the folder, whose run may change while this waits.
    """
    # One at a time, from reading to writing, or a slow report could replace a later one.
    with files.exclusive(run.root, ".report.lock", patience=_LOCK_TIMEOUT):
        run = Run.open(run.root) if reopen else run
        results = gather(run)
        sections = lay_out(results, plots.save(results, run.root / "figures"))
        files.write_json(run.root / "report.json", results.model_dump())
        for suffix, page in {"md": pages.markdown, "tex": pages.latex, "html": pages.html}.items():
            files.write_text(run.root / f"report.{suffix}", page(results, sections))
    summary = pages.terminal_afterwards(results, shown) if shown else pages.terminal(results)
    return f"{summary}\n\nReport: {run.root / 'report.html'}"

"""The plots of the verdict."""

import matplotlib as mpl
from matplotlib.figure import Figure
from verdict_tables import ROUTINGS, STOCK, TITLES, Verdict, pair_title

from fairseq_caps.display.plotting import COLOURS, STYLE, render

_COLOURS = dict(zip(("stock", "dynamic", "em", "uniform"), COLOURS, strict=False))
_GREY = "#888888"
_DPI = 130


def draw(verdict: Verdict) -> dict[str, bytes]:
    """Return each plot by the name of its file."""
    with mpl.rc_context(STYLE):
        figures = {"verdict.png": _differences(verdict), "verdict-training.png": _curves(verdict)}
        return {name: render(figure, "png", _DPI) for name, figure in figures.items()}


def _differences(verdict: Verdict) -> Figure:
    figure = Figure((7.5, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.axvline(0, color=_GREY, linewidth=1)
    for row, (system, base) in enumerate(verdict.pairs):
        result, colour = verdict.result(system, base), _COLOURS[system]
        axes.plot(result.ci, [row, row], color=colour, linewidth=2)
        axes.plot(result.delta, row, "o", color=colour)
        if base == STOCK and system in ROUTINGS:
            for marker, (title, bleu) in zip("v^d", verdict.published.items(), strict=True):
                label = title if system == ROUTINGS[0] else None
                gain = bleu[system] - bleu[STOCK]
                axes.plot(gain, row - 0.3, marker, color=COLOURS[0], fillstyle="none", label=label)
    axes.set_yticks(range(len(verdict.pairs)), [pair_title(*pair) for pair in verdict.pairs])
    axes.set_ylim(len(verdict.pairs) - 0.5, -0.7)
    axes.set_xlabel(f"Difference in BLEU on Multi30k, with its 95% interval ({verdict.seeds})")
    title = "Published gains, on other corpora"
    figure.legend(loc="outside upper right", ncols=3, title=title, alignment="left")
    return figure


def _curves(verdict: Verdict) -> Figure:
    figure = Figure((9, 3.2), layout="constrained")
    loss, *entropies = figure.subplots(1, 3)
    for system in verdict.systems:
        for index, kept in enumerate(verdict.study.trainings[system]):
            record, style = kept["training"], {"color": _COLOURS[system], "lw": 0.9, "alpha": 0.8}
            # The first steep fall would flatten the rest.
            late = [point for point in record["valid_curve"] if point[0] >= record["updates"] / 4]
            loss.plot(*zip(*late, strict=True), label=None if index else TITLES[system], **style)
            if system in ROUTINGS:
                curves = sorted(record["entropy_curves"].items())
                for axes, (position, curve) in zip(entropies, curves, strict=True):
                    axes.plot(*zip(*curve, strict=True), **style)
                    axes.set(title=f"Entropy at {position} (1 is uniform)", ylim=(0, 1))
    loss.set_title("Validation loss, bits per token")
    figure.supxlabel("Updates; a line for each seed", size="medium")
    figure.legend(loc="outside upper left", ncols=len(verdict.systems))
    return figure

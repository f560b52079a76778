"""The report's plots."""

from collections.abc import Callable, Sequence
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fairseq_caps.display.plotting import COLOURS, STYLE, render
from fairseq_caps.experiment.report.results import Results

_DASHES = ("-", "--", ":", "-.")
_DPI = 200


def draw(results: Results, suffixes: Sequence[str]) -> dict[str, dict[str, bytes]]:
    """By name, and then by suffix. A plot with nothing to show is left out."""
    drawn: dict[str, dict[str, bytes]] = {}
    with mpl.rc_context(STYLE):
        for name, make in _MAKERS.items():
            if figure := make(results):
                drawn[name] = {}
                for suffix in suffixes:
                    drawn[name][suffix] = render(figure, suffix, _DPI)
                    figure.set_layout_engine("none")  # it is laid out, which takes half the time
    return drawn


def _look(results: Results, system: str) -> dict[str, Any]:
    turn, colour = divmod([s.name for s in results.systems].index(system), len(COLOURS))
    return {"color": COLOURS[colour], "linestyle": _DASHES[turn % len(_DASHES)]}


def _legend(figure: Figure, axes: Axes) -> None:
    handles, labels = axes.get_legend_handles_labels()
    once = dict(zip(labels, handles, strict=True))
    figure.legend(once.values(), once, loc="outside right upper")


def _differences(results: Results) -> Figure | None:
    shown = [(title, one) for title, one in results.by_test_set() if one.against]
    if not shown:
        return None
    measure, count = results.measure, len(shown[0][1].scores.systems) - 1
    figure = Figure((8.5, 0.9 + len(shown) * (0.3 + 0.16 * count)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(0, color="#888888", linewidth=1)
    for place, (_, comparison) in enumerate(shown):
        if {*comparison.sets} == {*results.endpoint}:
            axes.axhspan(place - 0.5, place + 0.5, color="#f0f0f0", zorder=0)
        for index, row in enumerate(comparison.scores.systems[1:]):
            y = place + (index - (count - 1) / 2) * 0.7 / count
            look = _look(results, row.name)
            axes.plot(measure.read(row, "ci"), [y, y], linewidth=2, label=row.name, **look)
            axes.plot(measure.read(row, "delta"), y, "o", color=look["color"])
    axes.set_yticks(range(len(shown)), [title for title, _ in shown])
    axes.set_ylim(len(shown) - 0.5, -0.5)
    lower = " (lower is better)" * measure.lower_is_better
    axes.set_xlabel(f"{measure.title} minus that of {shown[0][1].against}{lower}")
    _legend(figure, axes)
    return figure


def _curves(results: Results) -> Figure | None:
    if not any(one.train_curve or one.valid_curve for one in results.trainings):
        return None
    figure = Figure((8.5, 3.3), layout="constrained")
    panels = figure.subplots(1, 2)
    for axes, title in zip(panels, ("Training", "Validation"), strict=True):
        late: list[float] = []
        for one in results.trainings:
            curve = one.train_curve if title == "Training" else one.valid_curve
            updates, losses = zip(*curve, strict=True) if curve else ((), ())
            marker = "o" if len(updates) < 4 else ""
            look = _look(results, one.system)
            axes.plot(updates, losses, lw=1, alpha=0.8, marker=marker, label=one.system, **look)
            late += losses[len(losses) // 5 :]
        if late and max(late) > min(late):  # the first steep fall would flatten all the rest
            margin = 0.05 * (max(late) - min(late))
            axes.set_ylim(min(late) - margin, max(late) + margin)
        axes.set(title=title, xlabel="Updates")
        axes.locator_params(axis="x", nbins=5)
    panels[0].set_ylabel("Loss, bits a token")
    _legend(figure, panels[1])
    return figure


def _entropy(results: Results) -> Figure | None:
    positions = list(dict.fromkeys(at for t in results.trainings for at in t.entropy_curves))
    if not positions:
        return None
    across = min(3, len(positions))
    rows = -(-len(positions) // across)
    figure = Figure((8.5, 0.6 + 2 * rows), layout="constrained")
    handles = {}
    for index, position in enumerate(positions):
        axes = figure.add_subplot(rows, across, index + 1)
        for one in results.trainings:
            if curve := one.entropy_curves.get(position):
                look = _look(results, one.system)
                (handles[one.system],) = axes.plot(*zip(*curve, strict=True), lw=1, **look)
        axes.set(title=position, ylim=(-0.03, 1.03))
        axes.locator_params(axis="x", nbins=4)
    figure.supxlabel("Updates", size="medium")
    figure.supylabel("Entropy (1 is uniform)", size="medium")
    figure.legend(handles.values(), handles, loc="outside right upper")
    return figure


def _length(results: Results) -> Figure | None:
    endpoint, measure = results.comparison("endpoint"), results.measure
    if not endpoint or len(buckets := endpoint.scores.by_length) < 2:
        return None
    scores = {f"{one.label}\n({one.sentences:,})": measure.read(one) for one in buckets}
    across = f"Source length in {buckets[0].unit} (sentences)"
    return _by_bucket(results, scores, across, measure.title)


def _frequency(results: Results) -> Figure | None:
    endpoint = results.comparison("endpoint")
    if not endpoint or len(buckets := endpoint.scores.by_frequency) < 2:
        return None
    scores = {f"{one.label}\n({one.words:,})": one.f_measure for one in buckets}
    across = "Frequency in the training text (words in the reference)"
    return _by_bucket(results, scores, across, "Word F-measure")


def _by_bucket(
    results: Results, scores: dict[str, dict[str, float]], xlabel: str, ylabel: str
) -> Figure:
    """`scores` is by the bucket's label, and then by system."""
    figure = Figure((8.5, 3), layout="constrained")
    axes, buckets = figure.subplots(), list(scores.values())
    for name in buckets[0]:
        axes.plot([one[name] for one in buckets], marker="o", label=name, **_look(results, name))
    axes.set_xticks(range(len(scores)), list(scores))
    axes.set(xlabel=xlabel, ylabel=ylabel)
    _legend(figure, axes)
    return figure


_MAKERS: dict[str, Callable[[Results], Figure | None]] = {
    "differences": _differences,
    "curves": _curves,
    "entropy": _entropy,
    "length": _length,
    "frequency": _frequency,
}
NAMES = tuple(_MAKERS)

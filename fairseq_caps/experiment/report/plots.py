"""The report's plots."""

import itertools
import math
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from fairseq_caps import files
from fairseq_caps.display.plotting import COLOURS, STYLE, render
from fairseq_caps.experiment.report.results import Results

_DASHES = ("-", "--", ":", "-.")
_DPI = 200
_LINE = 90  # characters in the width of a plot
_FEW = 20  # a bucket with fewer words is drawn faintly, since its score is noisy


def save(results: Results, folder: Path) -> dict[str, bytes]:
    """Write the plots that have something to show as files, and return them as SVG, by name."""
    svgs = {}
    with mpl.rc_context(STYLE):
        figures = {
            "differences": _differences(results),
            "curves": _curves(results),
            "entropy": _entropy(results),
            "length": _length(results),
            "frequency": _frequency(results),
        }
        for name, figure in figures.items():
            if figure:
                _legend(figure)
                svgs[name] = render(figure, "svg", _DPI)
                figure.set_layout_engine("none")  # it is laid out, which takes half the time
                folder.mkdir(exist_ok=True)
            for suffix in ("pdf", "png"):
                path = folder / f"{name}.{suffix}"
                if figure:
                    files.write_bytes(path, render(figure, suffix, _DPI))
                else:
                    path.unlink(missing_ok=True)  # or it would pass for one of these results
    return svgs


def _style(results: Results, system: str) -> dict[str, Any]:
    index = [summary.name for summary in results.systems].index(system)
    turn, colour = divmod(index, len(COLOURS))
    return {"color": COLOURS[colour], "linestyle": _DASHES[turn % len(_DASHES)]}


def _legend(figure: Figure) -> None:
    """Name each system once, however many lines and panels it has."""
    handles: dict[str, Any] = {}
    for axes in figure.axes:
        lines, labels = axes.get_legend_handles_labels()
        handles.update(zip(labels, lines, strict=True))
    # Above the panels, since a grid's long names would leave them no width beside it.
    columns = max(1, _LINE // (max(map(len, handles), default=0) + 8))
    figure.set_figheight(figure.get_figheight() + 0.22 * math.ceil(len(handles) / columns))
    figure.legend(handles.values(), handles, loc="outside upper left", ncols=columns)


def _differences(results: Results) -> Figure | None:
    if not results.is_tested:
        return None
    shown = results.by_test_set()
    count = len(shown[0][1].systems) - 1
    figure = Figure((8.5, 0.9 + len(shown) * (0.3 + 0.16 * count)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(0, color="#888888", linewidth=1)
    for place, (title, scores) in enumerate(shown):
        if scores is results.endpoint_scores or [title] == results.endpoint:
            axes.axhspan(place - 0.5, place + 0.5, color="#f0f0f0", zorder=0)
        for index, (name, result) in enumerate(scores.results().items()):
            if result.ci and result.delta is not None:
                y, style = place + (index - (count + 1) / 2) * 0.7 / count, _style(results, name)
                axes.plot(result.ci, [y, y], linewidth=2, label=name, **style)
                axes.plot(result.delta, y, "o", color=style["color"])
    axes.set_yticks(range(len(shown)), [title for title, _ in shown])
    axes.set_ylim(len(shown) - 0.5, -0.5)
    direction = " (lower is better)" if results.lower_is_better else ""
    axes.set_xlabel(f"{results.metric_title} minus that of {results.baseline}{direction}")
    return figure


def _curves(results: Results) -> Figure | None:
    if not any(training.train_curve or training.valid_curve for training in results.trainings):
        return None
    figure = Figure((8.5, 3.3), layout="constrained")
    panels = figure.subplots(1, 2)
    for axes, title in zip(panels, ("Training", "Validation"), strict=True):
        late: list[float] = []
        for training in results.trainings:
            curve = training.train_curve if title == "Training" else training.valid_curve
            if not curve:
                continue
            updates, losses = zip(*curve, strict=True)
            style = _style(results, training.system) | {"marker": "o" if len(curve) < 4 else ""}
            axes.plot(updates, losses, lw=1, alpha=0.8, label=training.system, **style)
            late += losses[len(losses) // 5 :]
        if late and max(late) > min(late):  # the first steep fall would flatten all the rest
            margin = 0.05 * (max(late) - min(late))
            axes.set_ylim(min(late) - margin, max(late) + margin)
        axes.set(title=title, xlabel="Updates")
        axes.locator_params(axis="x", nbins=5)
    panels[0].set_ylabel("Loss, bits per token")
    return figure


def _entropy(results: Results) -> Figure | None:
    curves = [training.entropy_curves for training in results.trainings]
    if not (positions := dict.fromkeys(itertools.chain(*curves))):
        return None
    columns = min(3, len(positions))
    rows = math.ceil(len(positions) / columns)
    figure = Figure((8.5, 0.6 + 2 * rows), layout="constrained")
    for index, position in enumerate(positions):
        axes = figure.add_subplot(rows, columns, index + 1)
        for training in results.trainings:
            if curve := training.entropy_curves.get(position):
                style = _style(results, training.system)
                style["marker"] = "o" if len(curve) < 4 else ""
                axes.plot(*zip(*curve, strict=True), lw=1, label=training.system, **style)
        axes.set(title=position, ylim=(-0.03, 1.03))
        axes.locator_params(axis="x", nbins=4)
    figure.supxlabel("Updates", size="medium")
    figure.supylabel("Entropy (1 is uniform)", size="medium")
    return figure


def _length(results: Results) -> Figure | None:
    """Draw the scores by source length, and beside them the differences with their intervals."""
    scores, metric = results.endpoint_scores, results.metric
    buckets = [bucket for bucket in (scores.by_length if scores else ()) if not bucket.is_too_small]
    if len(buckets) < 2:
        return None
    figure = Figure((8.5, 3.2), layout="constrained")
    tested = buckets[0].differences(metric)
    panels = figure.subplots(1, 2 if tested else 1, squeeze=False)[0]
    for name in buckets[0].by_metric[metric]:
        values = [bucket.by_metric[metric][name] for bucket in buckets]
        panels[0].plot(values, marker="o", label=name, **_style(results, name))
    panels[0].set_ylabel(results.metric_title)
    for index, name in enumerate(tested):
        places = np.arange(len(buckets)) + (index - (len(tested) - 1) / 2) * 0.6 / len(tested)
        lows, highs = zip(*(bucket.intervals[metric][name] for bucket in buckets), strict=True)
        deltas = [bucket.differences(metric)[name] for bucket in buckets]
        style = _style(results, name)
        panels[1].vlines(places, lows, highs, linewidth=2, **style)
        panels[1].plot(places, deltas, "o", color=style["color"])
    if tested:
        panels[1].axhline(0, color="#888888", linewidth=1, zorder=0)
        panels[1].set_ylabel("Difference from the baseline,\nwith its 95% interval")
    labels = [f"{bucket.label}\n({bucket.sentences:,})" for bucket in buckets]
    for axes in panels:
        axes.set_xticks(range(len(buckets)), labels, size="small")
        axes.set_xlim(-0.5, len(buckets) - 0.5)
    figure.supxlabel(f"Source length in {buckets[0].unit} (sentences)", size="medium")
    return figure


def _frequency(results: Results) -> Figure | None:
    if not (scores := results.endpoint_scores) or len(buckets := scores.by_frequency) < 2:
        return None
    figure = Figure((8.5, 3.2), layout="constrained")
    axes, is_small = figure.subplots(), [bucket.words < _FEW for bucket in buckets]
    for name in buckets[0].f_measure:
        values, style = [bucket.f_measure[name] for bucket in buckets], _style(results, name)
        axes.plot(values, marker="o", fillstyle="none", alpha=0.35, lw=1, **style)
        axes.plot(np.where(is_small, np.nan, values), marker="o", label=name, **style)
    labels = [f"{bucket.label}\n({bucket.words:,})" for bucket in buckets]
    axes.set_xticks(range(len(buckets)), labels)
    xlabel = "Frequency in the training text (words in the reference)"
    if any(is_small):
        xlabel += f"\nPoints are faint where the count in brackets is below {_FEW}"
    axes.set(xlabel=xlabel, ylabel="Word F-measure")
    return figure

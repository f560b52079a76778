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
_FEW = 20  # a bucket with fewer sentences or words is drawn faintly, since its score is noisy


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
    figure.legend(handles.values(), handles, loc="outside right upper")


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
            updates, losses = zip(*curve, strict=True) if curve else ((), ())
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
                axes.plot(*zip(*curve, strict=True), lw=1, label=training.system, **style)
        axes.set(title=position, ylim=(-0.03, 1.03))
        axes.locator_params(axis="x", nbins=4)
    figure.supxlabel("Updates", size="medium")
    figure.supylabel("Entropy (1 is uniform)", size="medium")
    return figure


def _length(results: Results) -> Figure | None:
    if not (scores := results.endpoint_scores) or len(scores.by_length) < 2:
        return None
    buckets = [
        (bucket.label, bucket.sentences, bucket.by_metric[results.metric])
        for bucket in scores.by_length
    ]
    xlabel = f"Source length in {scores.by_length[0].unit} (sentences)"
    return _by_bucket(results, buckets, xlabel, results.metric_title)


def _frequency(results: Results) -> Figure | None:
    if not (scores := results.endpoint_scores) or len(scores.by_frequency) < 2:
        return None
    buckets = [(bucket.label, bucket.words, bucket.f_measure) for bucket in scores.by_frequency]
    xlabel = "Frequency in the training text (words in the reference)"
    return _by_bucket(results, buckets, xlabel, "Word F-measure")


def _by_bucket(
    results: Results, buckets: list[tuple[str, int, dict[str, float]]], xlabel: str, ylabel: str
) -> Figure:
    """Draw a line for each system. A bucket is its label, its size and each system's score."""
    figure = Figure((8.5, 3.2), layout="constrained")
    axes, is_small = figure.subplots(), [size < _FEW for _, size, _ in buckets]
    for name in buckets[0][2]:
        scores, style = [by_system[name] for _, _, by_system in buckets], _style(results, name)
        axes.plot(scores, marker="o", fillstyle="none", alpha=0.35, lw=1, **style)
        axes.plot(np.where(is_small, np.nan, scores), marker="o", label=name, **style)
    axes.set_xticks(range(len(buckets)), [f"{label}\n({size:,})" for label, size, _ in buckets])
    if any(is_small):
        xlabel += f"\nPoints are faint where the count in brackets is below {_FEW}"
    axes.set(xlabel=xlabel, ylabel=ylabel)
    return figure

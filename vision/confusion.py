"""A picture of a confusion matrix, with each class's error beside it."""

import numpy as np
from matplotlib.figure import Figure

from fairseq_caps.vision.evaluation import Result

MOST_NUMBERED, MOST_NAMED = 25, 100  # classes, beyond which cells and axes go without text
NAME_WIDTH = 24  # letters


def draw(result: Result) -> Figure:
    """Shade the mistakes by their count. The diagonal stays grey, since it would outshine them."""
    counts = np.array(result.confusion)
    places, is_diagonal = np.arange(len(counts)), np.eye(len(counts), dtype=bool)
    side = min(14, max(3, 0.45 * len(counts)))  # inches
    figure = Figure(figsize=(side + 2.4, side))
    matrix, bars = figure.subplots(1, 2, sharey=True, width_ratios=(side, 2.2))
    figure.subplots_adjust(0, 0, 1, 1, wspace=0.4 / side)
    worst = max(1, counts[~is_diagonal].max())
    matrix.set_facecolor("0.9")
    mistakes = np.ma.array(counts, mask=is_diagonal)
    matrix.imshow(mistakes, cmap="Blues", vmin=0, vmax=worst, aspect="auto")
    matrix.set(xlabel="read as", ylabel="true class")
    matrix.set_title(f"{result.set}: {result.errors:,} errors in {result.images:,}", fontsize=10)
    if len(counts) <= MOST_NUMBERED:
        for row, column in zip(*counts.nonzero(), strict=True):
            is_dark = row != column and counts[row, column] > worst / 2
            style = {"color": "white" if is_dark else "black", "fontsize": 8}
            matrix.text(column, row, f"{counts[row, column]:,}", style, ha="center", va="center")
    if len(counts) <= MOST_NAMED:
        names = [_shorten(found.name) for found in result.classes]
        angle = 90 if max(map(len, names)) > 3 else 0
        matrix.set_xticks(places, names, rotation=angle, fontsize=8, parse_math=False)
        matrix.set_yticks(places, names, fontsize=8, parse_math=False)
    for place, found in enumerate(result.classes):
        if found.interval:
            bars.plot(found.interval, (place, place), color="0.6")
            bars.plot(found.error_percent or 0, place, "o", color="C0", ms=4, clip_on=False)
    bars.set(xlabel="error, % (95% interval)", xlim=(0, None))
    bars.tick_params(left=False, labelsize=8)
    bars.spines[["top", "right"]].set_visible(False)
    return figure


def _shorten(name: str) -> str:
    """Keep both ends of a long name, since classes often differ only at one."""
    half = NAME_WIDTH // 2
    return name if len(name) <= NAME_WIDTH else f"{name[:half]}…{name[-half:]}"

"""An inspection's figures. Colour scales are fixed, so that a small effect looks small."""

import itertools
import math
import warnings
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, TwoSlopeNorm
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from fairseq_caps.display import plotting
from fairseq_caps.inspection.stored import Inspection, PositionMeasures, Sentence

_MAX_NUMBERED = 6  # rows or columns; beyond that, numbers do not fit in the cells
_MAX_LABELLED = 120  # tokens


def draw(inspection: Inspection, suffixes: tuple[str, ...]) -> dict[str, bytes]:
    """Render the figures by file name: `ED6.svg`, and `ED6-sentence.svg` if there is a sentence."""
    drawn: dict[str, bytes] = {}
    with mpl.rc_context(plotting.STYLE), warnings.catch_warnings():
        # The SVG leaves text to the viewer's fonts, and so shows what the PNG cannot.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        for position, block in inspection["positions"].items():
            figures = {position: _overview(position, block)}
            if inspection["sentence"]:
                figures[f"{position}-sentence"] = _sentence(position, block, inspection["sentence"])
            for (name, figure), suffix in itertools.product(figures.items(), suffixes):
                drawn[f"{name}.{suffix}"] = plotting.render(figure, suffix)
    return drawn


def _overview(position: str, block: PositionMeasures) -> Figure:
    figure = Figure((8.5, 5.6), layout="constrained")
    title = f"{position}, {block['settings']['routing']} routing"
    if loss := block["uniform_loss"]:
        title += (
            f": uniform couplings change the validation loss by {loss['change']:+.4f} bits a token"
        )
    figure.suptitle(title, fontsize=11)
    top, bottom = figure.subfigures(2, 1, squeeze=False, hspace=0.03).flat
    left, middle, right = top.subplots(1, 3, width_ratios=(1.1, 1, 1))
    mean = np.array(block["mean_coupling"])
    image = _heatmap(left, mean, "RdBu_r", _centred_on_uniform(mean.shape[1]))
    left.set(title="Mean coupling", xlabel="Capsule", ylabel="Head")
    if names := block.get("output_names"):
        left.set(xticks=range(len(names)), xticklabels=names, xlabel="")
    _coupling_bar(top, image, left, mean.shape[1])

    series = block["by_iteration"]
    _by_iteration(middle, series["entropy"], "Entropy (1 is uniform)", "{:.3f}")
    middle.axhline(1, color="#888888", linewidth=1, linestyle=":")
    _by_iteration(right, series["empty_capsules"], "Empty capsules", "{:.1%}")
    right.yaxis.set_major_formatter("{x:.0%}")
    right.set_visible(not names)

    titles = {"heads": "Heads", "capsules": "Capsules", "capsules_uniform": "Capsules if uniform"}
    panels = bottom.subplots(1, 3)
    for axes, (key, title) in zip(panels, titles.items(), strict=True):
        cka = block["cka"][key]
        if not cka["matrix"]:  # only a capsule block has capsules to compare
            axes.set_axis_off()
            continue
        image = _heatmap(axes, np.array(cka["matrix"], dtype=float), "Greens", Normalize(0, 1))
        axes.set_title(title + ("" if cka["mean"] is None else f": {cka['mean']:.2f}"))
    visible = [axes for axes in panels if axes.axison]
    bottom.colorbar(image, ax=visible, label="Similarity (linear CKA)")
    return figure


def _by_iteration(axes: Axes, values: list[float], title: str, number_format: str) -> None:
    steps = range(1, len(values) + 1)
    axes.plot(steps, values, marker="o", color=plotting.COLOURS[1])
    for step, value in zip(steps, values, strict=True):
        if len(values) <= 4 or step == len(values):
            shift = (0, -16 if value > 0.5 else 9)
            text = number_format.format(value)
            label = axes.annotate(
                text, (step, value), shift, textcoords="offset points", ha="center"
            )
            label.set_bbox({"color": "white", "pad": 1})  # a steep line would cross it
    axes.set(title=title, xlabel="Iteration", xticks=steps)
    axes.set(xlim=(0.5, len(values) + 0.5), ylim=(-0.04, 1.04))


def _sentence(position: str, block: PositionMeasures, sentence: Sentence) -> Figure:
    couplings = np.array(sentence["couplings"][position])  # (n, h, l)
    count, heads, outputs = couplings.shape
    encoder = position.startswith("Enc")
    figure = Figure((8.5, 1.3 + 0.2 * min(max(count, 6), _MAX_LABELLED)), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(
        couplings.reshape(count, -1),
        cmap="RdBu_r",
        norm=_centred_on_uniform(outputs),
        aspect="auto",
        interpolation="none",
    )
    for head in range(1, heads):
        axes.axvline(head * outputs - 0.5, color="#222222", linewidth=1)
    axes.set_xticks(np.arange(heads) * outputs + (outputs - 1) / 2, map(str, range(1, heads + 1)))
    step = math.ceil(count / _MAX_LABELLED)
    tokens = sentence["source" if encoder else "translation"][::step]
    # A control character would make the SVG invalid.
    labels = ["".join(c if c.isprintable() else "?" for c in token) for token in tokens]
    axes.set_yticks(range(0, count, step), labels)
    within = " and ".join(block.get("output_names", ())) or f"capsules 1 to {outputs}"
    axes.set(
        title=f"{position}: couplings, token by token",
        xlabel=f"Head, and within it {within}",
        ylabel="Source token" if encoder else "Token being predicted",
    )
    axes.spines[:].set_visible(True)
    _coupling_bar(figure, image, axes, outputs)
    return figure


def _centred_on_uniform(outputs: int) -> Normalize:
    return TwoSlopeNorm(1 / outputs, 0, 1 if outputs > 1 else 2)


def _coupling_bar(figure: Any, image: AxesImage, axes: Axes, outputs: int) -> None:
    bar = figure.colorbar(image, ax=axes)
    ticks = {0: "0", 1: "1", 1 / outputs: "uniform"}
    bar.set_ticks(list(ticks), labels=list(ticks.values()))


def _heatmap(axes: Axes, values: np.ndarray, colours: str, norm: Normalize) -> AxesImage:
    image = axes.imshow(values, cmap=colours, norm=norm, aspect="auto", interpolation="none")
    for axis, count in zip((axes.yaxis, axes.xaxis), values.shape, strict=True):
        ticks = range(0, count, math.ceil(count / 8))
        axis.set_ticks(ticks, [str(tick + 1) for tick in ticks])
    axes.spines[:].set_visible(True)
    if max(values.shape) <= _MAX_NUMBERED:
        for (row, column), value in np.ndenumerate(values):
            if np.isfinite(value):
                ink = "white" if np.mean(image.cmap(norm(value))[:3]) < 0.45 else "black"
                axes.text(column, row, f"{value:.2f}", ha="center", va="center", c=ink, size=8)
    return image

"""The look that the plots of reports and inspections share."""

import io
from typing import Any

from matplotlib.figure import Figure

# Okabe and Ito's colours, which people with colour blindness can tell apart.
COLOURS = ("#333333", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 11,
    "font.size": 10,
    "legend.frameon": False,
    "svg.fonttype": "none",  # the browser draws the text, so any script shows
    "svg.hashsalt": "fairseq-caps",  # the same results give the same file
    "text.parse_math": False,
    "text.usetex": False,
}


def render(figure: Figure, suffix: str) -> bytes:
    """The file of a figure that was made under `STYLE`, as svg or png."""
    content = io.BytesIO()
    undated = {"Date": None, "Creator": None} if suffix == "svg" else {}
    figure.savefig(content, format=suffix, dpi=110, metadata=undated)
    return content.getvalue()

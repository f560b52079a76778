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
    "pdf.fonttype": 42,  # journals refuse the default, Type 3
    "svg.fonttype": "none",  # the browser draws the text, so any script shows
    "svg.hashsalt": "fairseq-caps",  # the same results give the same file
    "text.parse_math": False,
    "text.usetex": False,
}
_UNDATED = {"svg": {"Date": None, "Creator": None}, "pdf": {"CreationDate": None}}


def render(figure: Figure, suffix: str, dpi: int = 110) -> bytes:
    """Return the bytes of a figure that was made under `STYLE`, as svg, pdf or png."""
    content = io.BytesIO()
    figure.savefig(content, format=suffix, dpi=dpi, metadata=_UNDATED.get(suffix))
    return content.getvalue()

"""Matplotlib figures in which users' names stay text."""

import io
import warnings

from matplotlib.figure import Figure
from matplotlib.text import Text


def figure(width: float, height: float) -> Figure:
    """An empty figure of a size in inches. It needs no display."""
    return Figure((width, height), dpi=120, layout="constrained")


def png(drawn: Figure) -> bytes:
    for text in drawn.findobj(Text):
        text.set_parse_math(False)
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # One for each letter that the font lacks.
        drawn.savefig(file, format="png")
    return file.getvalue()

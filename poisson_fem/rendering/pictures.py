"""Plots as SVG for the web page, which has no plotting code of its own."""

import base64
import io
from typing import Any

from matplotlib.figure import Figure

from poisson_fem.rendering.description import Plot
from poisson_fem.rendering.figures import figure_of, styled
from poisson_fem.rendering.stacking import stack

LAYOUTS = "wide", "narrow"


def picture(plot: Plot, layouts: tuple[str, ...] = LAYOUTS) -> dict[str, Any]:
    """Each layout is a data URL. As an image an SVG can run nothing, and its letters are outlines."""
    figure, images = figure_of([plot]), {}
    for layout in layouts:
        if layout == "narrow":
            stack(figure)
        images[layout] = _url(figure, "tight" if layout == "narrow" else None)
    return {"title": plot.title, "caption": plot.caption, **images}


def _url(figure: Figure, box: str | None) -> str:
    """A tight `box` costs a second pass, and takes in any label that the layout had no room for."""
    buffer = io.BytesIO()
    with styled({"svg.hashsalt": ""}):  # or each drawing would have ids of its own
        figure.savefig(buffer, format="svg", dpi=150, bbox_inches=box, metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"

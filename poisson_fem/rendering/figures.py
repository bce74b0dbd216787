"""Plots as Matplotlib figures, in one style. No label is read as mathtext: write symbols in Unicode."""

import io
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.category import StrCategoryFormatter
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.text import Text
from matplotlib.ticker import FixedFormatter, FuncFormatter

from poisson_fem.errors import InputError
from poisson_fem.rendering.description import Plot
from poisson_fem.solvers.files.writing import checked_path, replacing

# Okabe and Ito's colours, which stay apart for colour-blind readers. Plots name them "C0" to "C7".
_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#6B4C9A", "#555555"]
_STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=_COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.formatter.limits": (-3, 5),
    "font.size": 9,
    "legend.frameon": False,
    "lines.linewidth": 1.5,
    "text.usetex": False,
}
_DPI = 150
_drawing = threading.RLock()


@contextmanager
def styled(settings: Mapping[Any, Any]) -> Iterator[None]:
    """Matplotlib's settings belong to the process, so one thread draws at a time.

    Only these are put back: `rc_context` would also undo what the user's threads have set meanwhile.
    """
    with _drawing:
        before = {key: matplotlib.rcParams[key] for key in settings}
        try:
            matplotlib.rcParams.update(settings)
            yield
        finally:
            matplotlib.rcParams.update(before)


def _without_mathtext(figure: Figure) -> None:
    """Only the numbers along an axis keep it, for their powers of ten."""
    numbers = set()
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        if isinstance(axis.get_major_formatter(), FixedFormatter | FuncFormatter | StrCategoryFormatter):
            numbers |= set(axis.get_minorticklabels())
        else:
            numbers |= set(axis.findobj(Text)) - {axis.label}
    for text in set(figure.findobj(Text)) - numbers:
        text.set_parse_math(False)


def figure_of(plots: Sequence[Plot], new: Callable[..., Figure] = Figure) -> Figure:
    """The plots one above another. With `new=pyplot.figure` it is one that pyplot shows."""
    widths, heights = zip(*(plot.size for plot in plots), strict=True)
    with styled(_STYLE):
        figure = new(figsize=(max(widths), sum(heights)), layout="constrained")
        parts = figure.subfigures(len(plots), squeeze=False, height_ratios=heights)
        for plot, part in zip(plots, parts.flat, strict=True):
            plot.draw(part)
            if len(plots) > 1 and not part.get_suptitle():
                part.suptitle(plot.title)
        # Colours such as "C1" are looked up when they are painted, by which time the style is gone.
        for line in figure.findobj(matplotlib.lines.Line2D):
            for name in ("color", "markerfacecolor", "markeredgecolor"):
                if isinstance(colour := getattr(line, f"get_{name}")(), str) and colour.startswith("C"):
                    line.set(**{name: matplotlib.colors.to_hex(colour)})
        for text in figure.findobj(Text):
            text.set_color(matplotlib.colors.to_rgba(text.get_color()))
        _without_mathtext(figure)
    return figure


def png(plot: Plot) -> bytes:
    buffer = io.BytesIO()
    with _drawing:
        figure_of([plot]).savefig(buffer, format="png", dpi=_DPI)
    return buffer.getvalue()


def plotted(plots: Sequence[Plot], path: str | os.PathLike | None) -> "Figure":
    """One figure, saved to `path` or else left open in pyplot."""
    if not plots:
        raise InputError("This result has no picture. Print it for its tables.")
    if path is None:
        from matplotlib import pyplot

        return figure_of(plots, pyplot.figure)
    figure = figure_of(plots)
    suffix = checked_path(path).suffix[1:].lower()
    if suffix not in figure.canvas.get_supported_filetypes():
        raise InputError(f"A plot cannot be saved as {suffix!r}. Name a .png, .pdf or .svg file.", "path")
    with replacing(path) as draft, _drawing:
        figure.savefig(draft, format=suffix, dpi=_DPI)
    return figure

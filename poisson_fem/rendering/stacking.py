"""A figure's panels in one column, for a telephone's screen. Any plot can be stacked once it is drawn."""

import textwrap
from typing import Any

from matplotlib.ticker import FuncFormatter

WIDTH, _PANEL, _LINE = 4.0, 2.5, 0.19  # inches
_LETTERS = 26  # in a line of a row's name


def stack(figure: Any) -> None:
    (part,) = figure.subfigs
    panels = [axes for axes in part.axes if axes.get_subplotspec()]  # colour bars follow their panels
    if any(len(axes.get_shared_x_axes().get_siblings(axes)) > 1 for axes in panels):
        panels.sort(key=lambda axes: axes.get_subplotspec().colspan.start)
    heights = list(map(_narrowed, panels))
    grid = part.add_gridspec(len(panels), 1, height_ratios=heights)
    for place, axes in enumerate(panels):
        axes.set_subplotspec(grid[place])
        _bring_colour_bars(axes)
    lines = 0
    for legend in list(part.legends):
        labels = [text.get_text() for text in legend.get_texts()]
        legend.remove()
        narrow = part.legend(
            legend.legend_handles, labels, loc="outside lower center", frameon=False, prop=legend.prop
        )
        for text in narrow.get_texts():
            text.set_parse_math(False)
        lines += len(labels)
    figure.set_size_inches(WIDTH, sum(heights) + _LINE * lines)


def _bring_colour_bars(axes: Any) -> None:
    """The layout would make room for them where they were."""
    box = axes.get_position()
    for bar in (each.colorbar for each in (*axes.images, *axes.collections) if each.colorbar):
        bar.ax.set_position([box.x1, box.y0 + box.height / 4, 0.03, box.height / 2])
        bar.ax.set_in_layout(True)


def _wrap_rows(axes: Any) -> float:
    """The height that named rows need, once their names are wrapped."""
    if not isinstance(axes.yaxis.get_major_formatter(), FuncFormatter):
        return 0.0
    names = [textwrap.fill(label.get_text(), _LETTERS) for label in axes.get_yticklabels()]
    axes.set_yticks(axes.get_yticks(), names, parse_math=False)
    return _LINE * len(names) * max((name.count("\n") + 1 for name in names), default=0)


def _narrowed(axes: Any) -> float:
    """Fits a panel's labels to the column, and returns the height that it then needs."""
    axes.yaxis.set_tick_params(labelleft=axes.yaxis.get_ticks_position() != "right")
    axes.xaxis.label.set_text(textwrap.fill(axes.get_xlabel(), 4 * _LETTERS // 3))
    if any(label.get_text() for label in axes.get_xticklabels(minor=True)):
        axes.xaxis.set_tick_params(which="both", labelrotation=90)
    turned = any(label.get_rotation() for label in axes.get_xticklabels())
    legend = len(axes.get_legend().get_texts()) if axes.get_legend() else 0
    return max(_PANEL + _LINE * legend, 0.7 + _wrap_rows(axes)) + 0.7 * turned

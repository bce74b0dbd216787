"""A figure's panels in one column, for a telephone's screen. Any plot can be stacked once it is drawn."""

import textwrap
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

WIDTH, _PANEL, _LINE = 4.0, 2.5, 0.19  # inches
_LETTERS = 26  # in a line of a row's name


def stack(figure: Figure) -> None:
    (part,) = figure.subfigs
    panels = [axes for axes in part.axes if axes.get_subplotspec()]  # colour bars follow their panels
    heights = [max(_PANEL, 0.7 + _wrap_rows(axes)) + _turned_names(axes) for axes in panels]
    grid = part.add_gridspec(len(panels), 1, height_ratios=heights)
    for place, axes in enumerate(panels):
        axes.set_subplotspec(grid[place])
        axes.yaxis.set_tick_params(labelleft=axes.yaxis.get_ticks_position() != "right")
        axes.xaxis.set_tick_params(labelbottom=True)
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


def _wrap_rows(axes: Any) -> float:
    """The height that named rows need, once their names are wrapped."""
    if not isinstance(axes.yaxis.get_major_formatter(), FuncFormatter):
        return 0.0
    names = [textwrap.fill(label.get_text(), _LETTERS) for label in axes.get_yticklabels()]
    axes.set_yticks(axes.get_yticks(), names, parse_math=False)
    return _LINE * len(names) * max((name.count("\n") + 1 for name in names), default=0)


def _turned_names(axes: Any) -> float:
    return 0.8 * any(label.get_rotation() for label in axes.get_xticklabels())

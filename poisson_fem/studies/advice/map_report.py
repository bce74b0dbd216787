"""The map of bias and cost over batch size and step."""

from typing import Any

import numpy as np

from poisson_fem.rendering.description import Plot, Report, Table
from poisson_fem.rendering.text import count, number, problem_facts
from poisson_fem.result import attributes
from poisson_fem.studies.advice.bias_map import BiasMap
from poisson_fem.studies.advice.parts.plots import excess_axis
from poisson_fem.studies.advice.report import tolerance_text


def describe(chart: BiasMap) -> Report:
    names, (scale, measure) = _names(chart), excess_axis(chart.goals)

    def cells(values: Any) -> list[list[str]]:
        texts = np.vectorize(lambda value: number(float(f"{value:.2g}"), 6), otypes=[object])(values)
        texts = np.where(chart.trusted, texts, np.where(chart.stable, "?", "×"))
        return [[f"{eta:g}", *column] for eta, column in zip(chart.etas, texts.T, strict=True)]

    marks = "? could not be measured, and × is past the stability limit."
    if chart.problem.dimension > 3 and (chart.stable & ~chart.trusted).any():
        marks += " With an effort above 1, chains measure the cells near the tolerance."
    best = zip(
        names, chart.safe_etas, chart.safe_costs, chart.total_costs, chart.stability_limits, strict=True
    )
    tables = [
        Table(
            "Within tolerance, by batch size",
            ["batch", "η up to", "gradients", "with overhead", "stability limit"],
            [
                [name, number(eta, 3), *map(count, costs), number(limit, 3)]
                for name, eta, *costs, limit in best
            ],
            "From the bias and its error. The gradients, of single rows, buy standard errors of a fifth "
            f"of the tolerance. Each step's overhead counts as {chart.overhead:g} more.",
        ),
        Table(f"Worst {measure}, by step and batch size", ["η", *names], cells(scale * chart.excess), marks),
        Table("Gradient evaluations, by step and batch size", ["η", *names], cells(chart.cost)),
    ]
    facts = [
        ("tolerance", tolerance_text(chart.goals)),
        ("cheapest batch", names[chart.total_costs.argmin()]),
    ]
    caption = "Up to the dots, the bias and its error together are within tolerance."
    return Report(
        "Bias over batch size and step",
        [*problem_facts(chart.problem), *facts],
        tables,
        plots=[Plot("Bias and cost", lambda figure: _draw(figure, chart), caption, (9.5, 3.9))],
    )


def _names(chart: BiasMap) -> list[str]:
    return ["full" if size is None else str(size) for size in chart.batch_sizes]


def _draw(figure: Any, chart: BiasMap) -> None:
    from matplotlib import colormaps
    from matplotlib.colors import LogNorm
    from matplotlib.patches import Patch, Rectangle

    left, right = figure.subplots(1, 2, width_ratios=(1.25, 1))
    names, (scale, measure) = _names(chart), excess_axis(chart.goals)
    logs, rows = np.log(chart.etas), np.arange(len(names))
    edges = np.exp([logs[0] - 0.4, *(logs[1:] + logs[:-1]) / 2, logs[-1] + 0.4])
    shades = np.ma.masked_invalid(scale * np.maximum(chart.excess, 1e-3))
    mesh = left.pcolormesh(
        edges, np.arange(len(names) + 1) - 0.5, shades, norm=LogNorm(scale / 100, scale * 100), cmap="RdBu_r"
    )
    figure.colorbar(mesh, ax=left, label=measure, extend="both").ax.axhline(scale, color="black", linewidth=1)
    styles: dict[str, Any] = {
        "out of range": {"facecolor": "white", "edgecolor": "0.6", "hatch": "////", "linewidth": 0},
        "unstable": {"facecolor": "0.35", "linewidth": 0},
    }
    for row, column in np.argwhere(~chart.trusted):
        style = styles["out of range" if chart.stable[row, column] else "unstable"]
        left.add_patch(Rectangle((edges[column], row - 0.5), edges[column + 1] - edges[column], 1, **style))
    left.plot(chart.safe_etas, rows, "o-", color="black", markersize=4, linewidth=1)
    left.set(xscale="log", xlim=edges[[0, -1]], xlabel="step size η", ylabel="batch size")
    left.set_yticks(rows, names)
    patches = [Patch(label=label, **style) for label, style in styles.items()]
    left.legend(handles=patches, ncols=2, loc="lower left", bbox_to_anchor=(0, 1))

    for row, colour in zip(rows, colormaps["viridis"](np.linspace(0, 0.9, len(rows))), strict=True):
        right.plot(chart.cost[row], scale * chart.excess[row], ".-", color=colour, label=names[row])
    right.axhline(scale, color="C7", linewidth=0.8)
    right.set(ylim=(scale / 100, scale * 100), xlabel="gradient evaluations", ylabel=measure)
    if (shown := chart.cost[(chart.excess > 0.01) & (chart.excess < 100)]).size:
        right.set(xlim=(shown.min() / 2, shown.max() * 2), xscale="log", yscale="log")
    right.legend(title="batch size", loc="upper right", ncols=1 + len(rows) // 5)


def document(chart: BiasMap) -> dict[str, Any]:
    cells = attributes(chart, "batch_sizes", "etas", "excess", "excess_errors", "cost", "trusted", "stable")
    costs = attributes(chart, "safe_costs", "overhead", "total_costs", "cheapest_batch_size")
    return cells | attributes(chart, "stability_limits", "safe_etas") | costs

"""Marginal densities, one panel to a parameter, over the histograms of a run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from poisson_fem.distribution import Distribution
from poisson_fem.errors import AccuracyError
from poisson_fem.laws.density import Density
from poisson_fem.laws.marginals import marginal_law
from poisson_fem.rendering.description import Plot
from poisson_fem.rendering.text import number, raised

if TYPE_CHECKING:
    from poisson_fem.chains.run import Run

FAITHFUL = 0.01  # the error in total variation that begins to show in a picture
_MOST_PANELS = 12
Laws = Callable[[], Sequence[Distribution]]


@dataclass(frozen=True)
class Curve:
    """One that is not `trusted` is dotted, and has no say in the ranges of the axes."""

    label: str
    distribution: Distribution
    trusted: bool = True


def curve_of(distribution: Distribution) -> Curve:
    """ρ, π^N or the exact law under its usual name, and π^N with its error."""
    if not isinstance(distribution, Density):
        return Curve("exact law", distribution)
    if distribution.order == 0:
        return Curve("ρ", distribution)
    label = f"{raised('π', distribution.order)}, truncation error {number(distribution.truncation_error, 2)}"
    trusted = distribution.truncation_error <= FAITHFUL
    return Curve(label if trusted else f"{label}: not to be trusted", distribution, trusted)


def marginals_plot(title: str, names: Sequence[str], laws: Laws, run: "Run | None" = None) -> Plot:
    """The `laws` may take a solve, which is left until the picture is wanted."""
    caption = f"The first {_MOST_PANELS} of {len(names)} parameters." * (len(names) > _MOST_PANELS)
    names = names[:_MOST_PANELS]
    columns = min(len(names), 3)
    rows = -(-len(names) // columns)
    size = (9.0 if columns > 1 else 6.5, 0.4 + rows * (3.2 if columns < 3 else 2.5))
    return Plot(title, partial(_draw, names, laws, run, (rows, columns)), caption, size)


def _draw(
    names: Sequence[str],
    laws: Laws,
    run: "Run | None",
    shape: tuple,
    figure: Any,
) -> None:
    curves = [curve_of(each) for each in laws()]
    for index, name in enumerate(names):
        axes = figure.add_subplot(*shape, index + 1)
        _panel(axes, name, curves, run)
        axes.set(xlabel=name, ylabel="" if index % shape[1] else "density")
        axes.locator_params(nbins=6)
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=3 if len(curves) + bool(run) == 3 or shape[1] > 1 else 2,
    )


def _panel(axes: Any, name: str, curves: Sequence[Curve], run: "Run | None") -> None:
    ends, heights, marginals = [], [], {}
    if run:
        histogram = run.marginals[name]
        (edges,), label = histogram.edges, "chains" if run.mixed else "chains: not mixed"
        axes.stairs(histogram.density, edges, fill=True, color="0.85", label=label)
        shares = np.cumsum(histogram.probabilities)
        first, last = np.searchsorted(shares, np.array([2e-4, 1 - 2e-4]) * shares[-1])
        ends += [edges[first], edges[last + 1]]
        heights.append(histogram.density.max())
    for index, curve in enumerate(curves):
        try:
            marginals[index] = marginal_law(curve.distribution, name)
        except AccuracyError:
            axes.plot([], [], " ", label=f"{curve.label} (too rough to draw)")
    setting = [index for index in marginals if curves[index].trusted] or list(marginals)
    quantiles = [marginals[index].quantile(np.linspace(2e-4, 1 - 2e-4, 300)) for index in setting]
    if not len(spots := np.concatenate([ends, *quantiles])):
        return
    x = np.union1d(spots, np.linspace(spots.min(), spots.max(), 400))
    lowest, tallest = 0.0, 0.0
    for index, marginal in marginals.items():
        curve, y = curves[index], marginal(x)
        axes.plot(x, y, label=curve.label, **_style(curve, index))
        lowest, tallest = min(lowest, y.min()), max(tallest, y.max())
        heights += [y.max()] * (index in setting)
    top = max(heights)
    axes.set(xlim=(x[0], x[-1]), ylim=(1.05 * max(lowest, -top / 2), 1.05 * np.clip(tallest, top, 1.5 * top)))
    if lowest < -0.01 * top:
        axes.axhline(0, color="0.5", linewidth=0.6)


def _style(curve: Curve, index: int) -> dict[str, Any]:
    if curve.label == "ρ":
        return {"color": "0.3", "linestyle": "--", "linewidth": 1.1}
    if not curve.trusted:
        return {"color": "#CC3311", "linestyle": ":"}
    return {"color": f"C{(0, 0, 2, 3, 4, 5)[index % 6]}" if isinstance(curve.distribution, Density) else "C2"}

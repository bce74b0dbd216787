"""Marginal densities, one panel to a parameter, over the histograms of a run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.distribution import Distribution
from poisson_fem.errors import AccuracyError
from poisson_fem.laws.density import Density
from poisson_fem.laws.marginals import marginal_law
from poisson_fem.rendering.description import Plot
from poisson_fem.rendering.text import number, raised

FAITHFUL = 0.01  # the error in total variation that begins to show in a picture
_MOST_PANELS = 12
_TAIL = 2e-4  # the mass beyond each end of an axis
Document = Mapping[str, Any]
Laws = Callable[[], Sequence[Distribution]]


@dataclass(frozen=True)
class DrawnLaw:
    """One that is not `trusted` is dotted, and has no say in the ranges of the axes."""

    label: str
    distribution: Distribution
    trusted: bool = True


def curve_of(distribution: Distribution) -> DrawnLaw:
    """ρ, π^N or the exact law under its usual name, and π^N with its error."""
    if not isinstance(distribution, Density):
        return DrawnLaw("exact law", distribution)
    if distribution.order == 0:
        return DrawnLaw("ρ", distribution)
    label = f"{raised('π', distribution.order)}, truncation error {number(distribution.truncation_error, 2)}"
    trusted = distribution.truncation_error <= FAITHFUL
    return DrawnLaw(label if trusted else f"{label}: not to be trusted", distribution, trusted)


def marginals_plot(
    title: str, names: Sequence[str], laws: Laws, chains: Document | None = None, with_bias: bool = False
) -> Plot:
    """The `laws` may take a solve, which is left until the picture is wanted. `chains` is a run's document.

    The bias is small beside the density, so `with_bias` gives it panels of its own where ρ is the first law.
    """
    caption = f"The first {_MOST_PANELS} of {len(names)} parameters." * (len(names) > _MOST_PANELS)
    names, with_bias = names[:_MOST_PANELS], with_bias and len(names) <= 3
    columns = 2 if with_bias else min(len(names), 3)
    rows = len(names) if with_bias else -(-len(names) // columns)
    size = (9.0 if columns > 1 else 6.5, 0.4 + rows * (3.2 if columns < 3 and rows == 1 else 2.5))
    if with_bias and chains:
        caption = "The dots are the chains' bins, with bars of ±2 standard errors. Neighbours err together."
    return Plot(title, partial(_draw, names, laws, chains, with_bias, (rows, columns)), caption, size)


class _Bins(NamedTuple):
    label: str
    edges: Floats
    density: Floats
    errors: Floats

    @classmethod
    def of(cls, chains: Document, name: str) -> "_Bins":
        """JSON has made null of an infinite density, and a document may have no errors."""
        found = chains["histograms"][name]
        arrays = (np.array(found.get(key, np.nan), float) for key in ("edges", "density", "errors"))
        return cls("chains" if chains["mixed"] else "chains: not mixed", *map(np.nan_to_num, arrays))


def _draw(
    names: Sequence[str], laws: Laws, chains: Document | None, with_bias: bool, shape: tuple, figure: Any
) -> None:
    curves = [curve_of(each) for each in laws()]
    if with_bias and not (curves and curves[0].label == "ρ"):
        with_bias, shape = False, (-(-len(names) // 2), min(len(names), 2))
    panels = (figure.add_subplot(*shape, place) for place in count(1))
    for index, name in enumerate(names):
        bins, axes = _Bins.of(chains, name) if chains else None, next(panels)
        marginals = _panel(axes, name, curves, bins)
        axes.set(xlabel=name, ylabel="density" if with_bias or not index % shape[1] else "")
        if with_bias and 0 in marginals:
            _bias(bias := next(panels), curves, marginals, bins, axes.get_xlim())
            bias.set(xlabel=name, ylabel="density − ρ", xlim=axes.get_xlim())
    for axes in figure.axes:
        axes.locator_params(nbins=6)
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=3 if len(curves) + bool(chains) == 3 or shape[1] > 1 else 2,
    )


def abscissae(laws: Sequence[Any], ends: Sequence[float] = ()) -> Floats:
    """Where to draw these marginals: evenly, out to any `ends`, and more closely where they have mass."""
    spots = np.concatenate([ends, *(law.quantile(np.linspace(_TAIL, 1 - _TAIL, 300)) for law in laws)])
    return np.union1d(spots, np.linspace(spots.min(), spots.max(), 400))


def _panel(axes: Any, name: str, curves: Sequence[DrawnLaw], bins: _Bins | None) -> dict[int, Any]:
    """Returns the marginals that it could draw, by their curves' places."""
    ends, heights, marginals = [], [], {}
    if bins:
        axes.stairs(bins.density, bins.edges, fill=True, color="0.85", label=bins.label)
        shares = np.cumsum(bins.density * np.diff(bins.edges))
        first, last = np.searchsorted(shares, np.array([_TAIL, 1 - _TAIL]) * shares[-1])
        ends += [bins.edges[first], bins.edges[last + 1]]
        heights.append(bins.density.max())
    for index, curve in enumerate(curves):
        try:
            marginals[index] = marginal_law(curve.distribution, name)
        except AccuracyError:
            axes.plot([], [], " ", label=f"{curve.label} (too rough to draw)")
    setting = [index for index in marginals if curves[index].trusted] or list(marginals)
    if not (ends or setting):
        return marginals
    x = abscissae([marginals[index] for index in setting], ends)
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
    return marginals


def _bias(
    axes: Any, curves: Sequence[DrawnLaw], marginals: dict[int, Any], bins: _Bins | None, ends: tuple
) -> None:
    rho, x = marginals[0], np.linspace(ends[0], ends[1], 400)
    for index, marginal in marginals.items():
        axes.plot(x, marginal(x) - rho(x), **_style(curves[index], index))
    if bins:
        # A bin holds the density's mean over its width, and so must what is taken from it.
        with np.errstate(all="ignore"):
            excess = bins.density - np.diff(rho.cdf(bins.edges)) / np.diff(bins.edges)
        centres = (bins.edges[1:] + bins.edges[:-1]) / 2
        axes.errorbar(centres, excess, 2 * bins.errors, fmt="o", color="0.1", ms=2.5, lw=0.8)


def _style(curve: DrawnLaw, index: int) -> dict[str, Any]:
    if curve.label == "ρ":
        return {"color": "0.3", "linestyle": "--", "linewidth": 1.1}
    if not curve.trusted:
        return {"color": "#CC3311", "linestyle": ":"}
    return {"color": f"C{(0, 0, 2, 3, 4, 5)[index % 6]}" if isinstance(curve.distribution, Density) else "C2"}

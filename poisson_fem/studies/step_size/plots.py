"""The pictures of a step-size study: the terms, π^N over the chains' histogram, and the errors against η."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.rendering.description import Plot
from poisson_fem.rendering.text import clipped, series_name
from poisson_fem.studies.step_size.chains import Chains
from poisson_fem.studies.step_size.rates import Rate
from poisson_fem.studies.step_size.study import StepSizeStudy

_MOST_PANELS = 9
_ERRORS = (
    "Lines have the expected slope, and pass through the fitted points. Crosses are too near the floor to be "
    "fitted, and open points lie before the asymptotic range."
)


def _colour(order: int) -> str:
    return f"C{(order - 1) % 7}" if order else "0.3"


def page_plots(study: StepSizeStudy) -> list[Plot]:
    if not study.tv:
        return [_test_functions_plot(study)]
    dimension = study.problem.dimension
    height = 7.8 if dimension == 3 else 3.0 * (1 + study.order // 3)
    plots = [
        Plot(
            "ρ and its corrections μₖ",
            lambda f: study.solution.describe().plots[0].draw(f),
            size=(9.0, height),
        )
    ]
    if study.chains:
        run = study.chains[0]
        caption = "Marginal densities, averaged over each bin, and their differences from ρ. Bars are ±2 s.e."
        draw = partial(_histograms, study, run)
        plots.append(
            Plot(f"The chains at η = {run.eta:g}", draw, caption, (9.0, 3.4 if dimension == 1 else 5.6))
        )
    if len(study.etas):
        plots += [
            Plot("Errors in total variation", lambda f: _distances(f.subplots(), study), _ERRORS, (6.5, 4.2)),
            _test_functions_plot(study),
        ]
    return plots


def _test_functions_plot(study: StepSizeStudy) -> Plot:
    rows = -(-min(len(study.test_functions), _MOST_PANELS) // _columns(study))
    return Plot("Errors of test functions", partial(_test_functions, study), _ERRORS, (9.0, 3.3 * rows))


def summary_plots(study: StepSizeStudy) -> list[Plot]:
    """The whole study in one row of panels, as far as it has chains and rates."""
    count = 2 * bool(study.chains) + bool(len(study.etas)) if study.tv else 0

    def draw(figure: Any) -> None:
        panels = figure.subplots(1, count, squeeze=False)[0]
        if study.chains:
            run = study.chains[0]
            shown = abs(run.series_masses[-1] - run.series_masses[0]).sum(axis=1).argmax()
            _marginal(panels[0], panels[1], study, run, int(shown))
            panels[0].set_title(f"SGLD at η = {run.eta:g}")
            panels[1].set_title("Its bias, and the series")
            _legends(panels[0], panels[1])
        if len(study.etas):
            _distances(panels[-1], study)
            panels[-1].set_title("Errors and fitted rates")

    return [Plot("Step-size study", draw, size=(1.6 + 3.3 * count, 3.7))] if count else page_plots(study)


def _histograms(study: StepSizeStudy, run: Chains, figure: Any) -> None:
    dimension = study.problem.dimension
    above, below = figure.subplots(*((1, 2) if dimension == 1 else (2, dimension))).reshape(2, -1)
    for place in range(dimension):
        _marginal(above[place], below[place], study, run, place)
    _legends(above[0], below[0])


def _legends(*panels: Any) -> None:
    for axes in panels:
        low, high = axes.get_ylim()
        axes.set_ylim(low, high + 0.22 * (high - low))
        axes.legend(loc="upper center", ncols=3, columnspacing=1.0, handlelength=1.5, borderaxespad=0.1)


def _marginal(whole: Any, bias: Any, study: StepSizeStudy, run: Chains, place: int) -> None:
    edges, label = run.edges[place], "chains" if run.mixed else "chains, not mixed"
    width, centres = edges[1] - edges[0], (edges[1:] + edges[:-1]) / 2
    chains, series = run.histogram[place] / width, run.series_masses[:, place] / width

    def curve(axes: Any, values: Floats, **style: Any) -> None:
        from scipy.interpolate import CubicSpline

        x = np.linspace(centres[0], centres[-1], 400)
        axes.plot(x, CubicSpline(centres, values)(x), **style)

    whole.stairs(chains, edges, fill=True, color="0.85", label=label)
    curve(whole, series[0], color=_colour(0), linestyle="--", linewidth=1.1, label="ρ")
    bias.axhline(0, color=_colour(0), linestyle="--", linewidth=0.8)
    if study.order:
        curve(whole, series[-1], color=_colour(study.order), label=series_name(study.order))
    for order in range(1, study.order + 1):
        curve(bias, series[order] - series[0], color=_colour(order), linewidth=1.2, label=series_name(order))
    if run.exact_masses is not None:
        exact = run.exact_masses[place] / width - series[0]
        curve(bias, exact, color="0.82", linewidth=4.5, zorder=1, label="exact law")
    errors = 2 * run.histogram_errors[place] / width
    bias.errorbar(centres, chains - series[0], errors, fmt="o", color="0.1", ms=2, lw=0.7, label=label)
    for axes, quantity in ((whole, "density"), (bias, "density − ρ")):
        axes.set(xlabel=study.problem.parameter_space.labels[place], ylabel=quantity, xlim=edges[[0, -1]])
        axes.locator_params(nbins=6)


def _distances(axes: Any, study: StepSizeStudy) -> None:
    _errors(axes, study.etas, study.tv)
    binned = "" if study.referee == "exact law" else "binned "
    axes.set_ylabel(f"{binned}total variation from the {study.referee}")


def _columns(study: StepSizeStudy) -> int:
    count = len(study.test_functions)
    return 2 if count in (1, 2, 4) else 3


def _test_functions(study: StepSizeStudy, figure: Any) -> None:
    shown, columns = list(study.test_functions.items())[:_MOST_PANELS], _columns(study)
    for place, (label, rates) in enumerate(shown):
        axes = figure.add_subplot(-(-len(shown) // columns), columns, place + 1)
        _errors(axes, study.etas, rates)
        axes.set(title=clipped(label, 30), ylabel="" if place % columns else "error of the mean")


def _errors(axes: Any, etas: Floats, rates: Sequence[Rate]) -> None:
    from matplotlib.ticker import FixedLocator, LogLocator, NullFormatter

    seen = np.isfinite(rates[0].errors)
    floors = np.maximum(rates[0].floors, 1e-300)
    lowest = min([floors[seen].min(initial=1.0)] + [r.errors[r.used].min(initial=1.0) for r in rates]) / 10
    for order, rate in enumerate(rates):
        colour, errors = _colour(order), np.maximum(rate.errors, 1e-300)
        slope = f"{rate.slope:.2f}" if np.isfinite(rate.slope) else "–"
        early, mark = ~rate.used & ~rate.at_floor, partial(axes.plot, color=colour, ms=4)
        mark(etas[rate.used], errors[rate.used], "o", label=f"{series_name(order)}: {slope}")
        mark(etas[early], errors[early], "o", markerfacecolor="none")
        mark(etas[rate.at_floor], errors[rate.at_floor], "x")
        if rate.used.any():
            constant = np.exp(np.log(errors[rate.used] / etas[rate.used] ** rate.expected).mean())
            axes.plot(
                etas[seen], constant * etas[seen] ** rate.expected, color=colour, linewidth=0.9, zorder=1
            )
    axes.fill_between(etas[seen], lowest, floors[seen], color="0.92", linewidth=0, zorder=0, label="floor")
    axes.set(xscale="log", yscale="log", xlabel="step size η")
    low, high = np.log10([lowest, 2 * np.nanmax([floors, *(rate.errors for rate in rates)], initial=lowest)])
    legend_rows = -(-(len(rates) + 1) // 3)
    axes.set_ylim(lowest, 10 ** (high + 0.07 * legend_rows * (high - low)))
    span = etas[seen].max(initial=0) / etas[seen].min(initial=np.inf)
    ticks = (
        FixedLocator(list(etas), nbins=4) if span < 6 else LogLocator(subs=(1, 2, 5) if span < 50 else (1,))
    )
    axes.xaxis.set_major_locator(ticks)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.legend(
        loc="upper left",
        ncols=3,
        fontsize=8,
        columnspacing=0.8,
        handlelength=1.0,
        handletextpad=0.3,
        borderaxespad=0.1,
    )

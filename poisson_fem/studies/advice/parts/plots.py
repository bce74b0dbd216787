"""Bias against step size, each parameter's bias, and the intervals of a few."""

import math
from functools import partial
from typing import Any

import numpy as np

from poisson_fem.rendering.description import Plot
from poisson_fem.rendering.text import clipped, number
from poisson_fem.studies.advice.advise import Advice
from poisson_fem.studies.advice.lyapunov import lyapunov_excess
from poisson_fem.studies.advice.parts.ranking import FEW, MOST_ROWS, Parameter, worst_first
from poisson_fem.studies.advice.series_targets import SeriesTargets
from poisson_fem.studies.advice.step_bias import IN_RANGE, StepBias
from poisson_fem.studies.advice.targets import BiasTargets, Goals

_MOST_NAMED = 40  # parameters whose names fit along an axis


def advice_plots(advice: Advice) -> list[Plot]:
    caption = "The series is drawn where it is in its range, with a forecast of its error as a band."
    if advice.method == "polynomial":
        caption = "The worst bias with its bar, at each step that was confirmed."
    crossing = Plot("Bias against step size", partial(_draw_crossing, advice), caption, (7.0, 3.8))
    if advice.problem.dimension <= FEW:
        return [crossing]
    return [_parameters_plot(advice, advice.goals.sd_tolerance), crossing]


def step_plots(result: StepBias) -> list[Plot]:
    if result.problem.dimension > FEW:
        return [_parameters_plot(result, result.sd_tolerance)]
    return [Plot(f"Intervals at η = {result.eta:.4g}", partial(_draw_intervals, result), size=(7, 2.8))]


def excess_axis(goals: Goals) -> tuple[float, str]:
    """What to multiply a share of the tolerance by, and what it then is."""
    if any(map(math.isfinite, goals.bias_tolerances)):
        return 1.0, "|bias| / tolerance"
    return 100 * goals.sd_tolerance, "|bias| of standard deviation (%)"


def _parameters_plot(result: Advice | StepBias, tolerance: float) -> Plot:
    parameters, caption = worst_first(result), "Each bias with its bar, and the worst parameters first."
    if (count := len(parameters)) > _MOST_NAMED:
        caption += f" On the left are the first {MOST_ROWS} by name, and on the right all {count}."
    draw = partial(_draw_parameters, parameters, 100 * tolerance)
    return Plot(f"Each parameter's bias at η = {result.eta:.4g}", draw, caption, (9.0, 5.2))


def _draw_parameters(parameters: list[Parameter], tolerance: float, figure: Any) -> None:
    views = [parameters] if len(parameters) <= _MOST_NAMED else [parameters[:MOST_ROWS], parameters]
    grid = figure.subplots(
        2, len(views), sharex="col", sharey="row", squeeze=False, width_ratios=[1, 2.2][: len(views)]
    )
    for panels, view in zip(grid.T, views, strict=True):
        places, is_named = np.arange(1, len(view) + 1), len(view) <= _MOST_NAMED
        size, width = (4, 1.2) if is_named else (2, 0.5)
        for axes, kind in zip(panels, ("sd", "mean"), strict=True):
            biases, errors, shortcuts = np.array([each.percent(kind) for each in view]).T
            axes.axhline(0, color="0.8", linewidth=0.8)
            axes.errorbar(places, biases, errors, fmt="o", color="C0", ms=size, lw=width, label="bias")
            if kind == "sd" and np.isfinite(shortcuts).any():
                axes.plot(
                    places, shortcuts, "x", color="C1", ms=size + 1, mew=width, label="Lyapunov estimate"
                )
            if math.isfinite(tolerance):
                for sign in (1, -1) if kind == "mean" else np.unique(np.where(biases < 0, -1, 1)):
                    axes.axhline(sign * tolerance, color="C7", lw=0.8, ls="--", label="tolerance on the sd")
        if is_named:
            panels[1].set_xticks(places, [clipped(each.name, 14) for each in view], rotation=90)
        else:
            panels[1].set(xlabel=f"all {len(view)} parameters, worst first", xlim=(0, len(view) + 1))
    grid[0, 0].set_ylabel("bias of the sd (%)")
    grid[1, 0].set_ylabel("bias of the mean (% of the sd)")
    handles, labels = grid[0, 0].get_legend_handles_labels()
    legend = dict(zip(labels, handles, strict=True))
    figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=3)


def _draw_crossing(advice: Advice, figure: Any) -> None:
    is_series, axes = advice.method != "polynomial", figure.subplots()
    targets = (SeriesTargets if is_series else BiasTargets)(advice.solution, advice.goals)
    scale, name = excess_axis(advice.goals)
    shortcut = advice.lyapunov_eta or advice.eta
    etas = np.geomspace(min(advice.eta / 10, shortcut / 2), min(10 * advice.eta, targets.ceiling), 80)
    units = np.ones(len(targets.labels))
    units[targets.sds] = [advice.biases[label].unbiased for label in targets.labels[targets.sds]]
    found, doubts = (
        targets.shares(np.array([getattr(each, key) for each in advice.biases.values()]) / units)
        for key in ("bias", "error")
    )
    if isinstance(targets, SeriesTargets):
        _draw_series(axes, targets, etas, np.argsort(-found), scale)
    elif advice.lyapunov_eta is not None:
        shares = np.vectorize(lyapunov_excess(targets))(etas)
        axes.plot(etas, scale * shares, color="C1", label="the linearized chain")
    axes.axhline(scale, color="C7", linewidth=0.8, label="tolerance")
    label = f"η = {number(advice.eta, 3)}, confirmed by {advice.confirmed_by}"
    bar = scale * doubts[found.argmax()]
    axes.errorbar(advice.eta, scale * found.max(), bar, fmt="o", color="black", label=label)
    if len(others := advice.trials[abs(advice.trials[:, 0] / advice.eta - 1) > 0.02]):
        steps, shares, errors = (others * [1, scale, scale]).T
        axes.errorbar(steps, shares, errors, fmt=".", color="black", lw=0.8, label="other steps confirmed")
    if advice.lyapunov_eta is not None:
        axes.plot(shortcut, scale, "D", color="C7", fillstyle="none", markersize=9, label="Lyapunov estimate")
    if advice.stability_limit.eta < 12 * advice.eta:
        axes.axvline(advice.stability_limit.eta, color="C7", linestyle=":", label="stability limit")
    axes.set(xscale="log", yscale="log", xlabel="step size η", ylabel=name, ylim=(scale / 50, scale * 20))
    axes.legend(loc="upper left")


def _draw_series(axes: Any, targets: SeriesTargets, etas: Any, order: Any, scale: float) -> None:
    readings = [targets.series(eta) for eta in etas]
    shares = np.array([targets.shares(each.biases) for each in readings])
    doubts = np.array([targets.shares(each.errors) for each in readings])
    shares[doubts > 3 * IN_RANGE * np.maximum(shares, 1)] = np.nan
    for colour, index in enumerate(order[: min(np.isfinite(targets.tolerances).sum(), 6)]):
        middle, doubt = scale * shares[:, index], scale * doubts[:, index]
        axes.plot(etas, middle, color=f"C{colour}", label=clipped(targets.labels[index], 30))
        axes.fill_between(etas, middle - doubt, middle + doubt, color=f"C{colour}", alpha=0.2, linewidth=0)


def _draw_intervals(result: StepBias, figure: Any) -> None:
    names = result.problem.parameters
    for axes, name in zip(figure.subplots(len(names), squeeze=False)[:, 0], names, strict=True):
        rows = [result.biases[f"{kind} of {name}"] for kind in ("2.5%", "mean", "97.5%")]
        for height, colour in ((1, "C7"), (0, "C0")):
            low, mean, high = (each.unbiased + (1 - height) * each.bias for each in rows)
            axes.errorbar(
                mean, height, xerr=[[abs(mean - low)], [abs(high - mean)]], fmt="o", color=colour, capsize=4
            )
        axes.set(xlabel=f"{name}: mean and central 95% interval", ylim=(-0.7, 1.7))
        axes.set_yticks([0, 1], ["chain", "ρ"])

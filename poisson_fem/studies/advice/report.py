"""Step-size advice, and the bias of a given step."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from poisson_fem.rendering.description import Note, Plot, Report, Table
from poisson_fem.rendering.text import clipped, measured, number, problem_facts
from poisson_fem.result import attributes
from poisson_fem.studies.advice.advise import SEARCH, STABILITY, Advice
from poisson_fem.studies.advice.series_targets import SeriesTargets
from poisson_fem.studies.advice.step_bias import IN_RANGE, StepBias
from poisson_fem.studies.advice.targets import Goals


def tolerance_text(goals: Goals) -> str:
    parts = [f"{100 * goals.sd_tolerance:g}% on each standard deviation"] * math.isfinite(goals.sd_tolerance)
    pairs = zip(goals.observables, goals.bias_tolerances, strict=True)
    return clipped(
        ", ".join(parts + [f"{each:g} on {label}" for label, each in pairs if math.isfinite(each)]), 300
    )


def describe(advice: Advice) -> Report:
    is_reached = advice.limited_by not in (STABILITY, SEARCH)
    shortcut = "none"
    if advice.lyapunov_eta is not None:
        shortcut = (
            f"η = {number(advice.lyapunov_eta, 3)}, {advice.lyapunov_eta / advice.eta:.2f} times the advice"
        )
    facts = [
        ("tolerance", tolerance_text(advice.goals)),
        (
            "largest step",
            f"η = {measured(advice.eta, advice.eta_error) if is_reached else number(advice.eta)}",
        ),
        ("limited by", clipped(advice.limited_by)),
        ("confirmed by", advice.confirmed_by),
        ("Lyapunov estimate", shortcut),
        ("stability limit", f"η = {number(advice.stability_limit.eta)}"),
        ("burn-in", f"{count(advice.burn_in)} steps of each chain"),
        (
            "chain length",
            f"{count(advice.steps)} steps in all, for standard errors of a fifth of the tolerance",
        ),
        ("cost", f"{count(advice.gradient_evaluations)} gradients of single rows, with one chain"),
    ]
    warning = Note(
        "No bias reaches its tolerance up to this step, the largest that was confirmed.", warning=True
    )
    caption = "The series is drawn where it is in its range, with a forecast of its error as a band."
    return Report(
        "Step-size advice",
        [*problem_facts(advice.problem), *facts],
        _tables(advice),
        [] if is_reached else [warning],
        [Plot("Bias against step size", lambda figure: _draw_crossing(figure, advice), caption, (7.0, 3.8))],
    )


def describe_step(result: StepBias) -> Report:
    facts = [
        ("step", f"η = {result.eta:.6g}"),
        ("stability limit", f"η = {number(result.stability_limit.eta)}"),
    ]
    return Report(
        "The bias of a step",
        [*problem_facts(result.problem), *facts],
        _tables(result),
        plots=[
            Plot(
                f"Intervals at η = {result.eta:.4g}",
                lambda figure: _draw_intervals(figure, result),
                size=(7, 2.8),
            )
        ],
    )


def count(value: float) -> str:
    return f"{value:,.0f}" if value < 1e7 else number(value, 2)


def _tables(result: Advice | StepBias) -> list[Table]:
    eta = result.eta
    rows = [
        [
            each.library,
            f"{each.keyword} = {number(each.step)}",
            number(each.temperature, 6),
            f"−{each.scale:g}·F",
        ]
        for each in result.libraries.values()
    ]
    columns = ["library", "step", "temperature", "log density"]
    caption = "F is the mean of the loss over the rows, so −n·F is the log posterior."
    tables = [Table(f"η = {eta:.4g} in other libraries", columns, rows, caption)] if rows else []
    rows = [
        [
            clipped(label),
            number(each.unbiased, 6),
            measured(each.bias, each.error),
            number(None) if math.isnan(each.relative) else f"{round(100 * each.relative, 2) + 0.0:+.2f}%",
            each.source,
        ]
        for label, each in result.biases.items()
    ]
    caption = (
        "The chain's stationary value is that under ρ plus the bias. Chains' bars are four standard errors."
    )
    columns = ["quantity", "under ρ", "bias", "of the sd", "source"]
    return [*tables, Table(f"Bias at η = {eta:.4g}", columns, rows, caption)]


def excess_axis(goals: Goals) -> tuple[float, str]:
    """What to multiply a share of the tolerance by, and what it then is."""
    if any(map(math.isfinite, goals.bias_tolerances)):
        return 1.0, "|bias| / tolerance"
    return 100 * goals.sd_tolerance, "|bias| of standard deviation (%)"


def _draw_crossing(figure: Any, advice: Advice) -> None:
    targets, axes = SeriesTargets(advice.solution, advice.goals), figure.subplots()
    scale, name = excess_axis(advice.goals)
    shortcut = advice.lyapunov_eta or advice.eta
    etas = np.geomspace(min(advice.eta / 10, shortcut / 2), min(10 * advice.eta, targets.ceiling), 80)
    readings = [targets.series(eta) for eta in etas]
    shares = np.array([targets.shares(each.biases) for each in readings])
    doubts = np.array([targets.shares(each.errors) for each in readings])
    shares[doubts > 3 * IN_RANGE * np.maximum(shares, 1)] = np.nan
    units = np.ones(len(targets.labels))
    units[targets.sds] = targets.unbiased[targets.sds]
    found = targets.shares(np.array([each.bias for each in advice.biases.values()]) / units)
    for colour, index in enumerate(np.argsort(-found)[: min(np.isfinite(targets.tolerances).sum(), 6)]):
        middle, doubt = scale * shares[:, index], scale * doubts[:, index]
        axes.plot(etas, middle, color=f"C{colour}", label=clipped(targets.labels[index], 30))
        axes.fill_between(etas, middle - doubt, middle + doubt, color=f"C{colour}", alpha=0.2, linewidth=0)
    axes.axhline(scale, color="C7", linewidth=0.8, label="tolerance")
    label = f"η = {number(advice.eta, 3)}, confirmed by {advice.confirmed_by}"
    axes.plot(advice.eta, scale * found.max(), "o", color="black", label=label)
    if len(others := advice.trials[abs(advice.trials[:, 0] / advice.eta - 1) > 0.02]):
        axes.plot(others[:, 0], scale * others[:, 1], ".", color="black", label="other steps confirmed")
    if advice.lyapunov_eta is not None:
        axes.plot(shortcut, scale, "D", color="C7", fillstyle="none", markersize=9, label="Lyapunov estimate")
    if advice.stability_limit.eta < 12 * advice.eta:
        axes.axvline(advice.stability_limit.eta, color="C7", linestyle=":", label="stability limit")
    axes.set(xscale="log", yscale="log", xlabel="step size η", ylabel=name, ylim=(scale / 50, scale * 20))
    axes.legend(loc="upper left")


def _draw_intervals(figure: Any, result: StepBias) -> None:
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


def document(advice: Advice) -> dict[str, Any]:
    evidence = attributes(advice, "eta_error", "limited_by", "confirmed_by", "confirmed_at", "lyapunov_eta")
    run = attributes(advice, "burn_in", "steps", "gradient_evaluations")
    return {"notes": [], **document_step(advice), **evidence, **run}


def document_step(result: Advice | StepBias) -> dict[str, Any]:
    return {
        "eta": result.eta,
        "stability_limit": result.stability_limit.eta,
        "libraries": {units: asdict(each) for units, each in result.libraries.items()},
        "biases": {label: asdict(each) for label, each in result.biases.items()},
    }

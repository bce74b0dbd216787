"""The transient's table, and its picture: the mean against the steps, its corrections, and its decay."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from poisson_fem.errors import Error
from poisson_fem.options import TransientOptions
from poisson_fem.rendering.description import Note, Plot, Report, Table
from poisson_fem.rendering.text import clipped, measured, mu, number, problem_facts, raised
from poisson_fem.result import attributes
from poisson_fem.solvers.transient.terms import transient_terms
from poisson_fem.studies.transient.transient import Transient

_MOST_ROWS = 40
_RELAXATIONS = 8.0  # that the picture spans at least


def _term(m: int) -> str:
    return {0: "", 1: "η"}.get(m, raised("η", m)) + mu(m).replace("μ", "v")


def describe(result: Transient) -> Report:
    label, problem = clipped(result.observable.label), result.problem
    facts = [
        ("start", problem.parameter_space.describe(result.problem.points([result.start])[0], digits=6)),
        ("stationary limit", measured(result.limit, result.limit_error)),
        (
            "decay rate",
            f"{number(result.decay_rate)}, against the spectral gap {number(result.spectral_gap)}",
        ),
    ]
    mean, error, solver_error = result.mean, result.error, result.solver_error
    shown = np.unique(np.linspace(0, len(result.steps) - 1, _MOST_ROWS).round().astype(int)).tolist()
    rows = [
        [
            f"{result.steps[j]:,}",
            measured(mean[j], error[j]),
            *(number(result.eta**m * term, 6 if m == 0 else 3) for m, term in enumerate(result.terms[:, j])),
            number(solver_error[j], 2),
        ]
        for j in shown
    ]
    columns = ["steps", "mean", *map(_term, range(result.order + 1)), "solver"]
    caption = "The bar is measured against the chain's own law. The solver's part is also shown alone."
    notes = [Note(f"The table shows {len(shown)} of {len(mean):,} step counts.")] * (len(shown) < len(mean))
    if not np.isfinite(error).all():
        unbounded = (
            "An infinite bar says that the chain's mean is infinite, or rests on events too rare to measure. "
            "Fewer steps, a smaller step, or an observable that grows more slowly may give a finite one."
        )
        notes.append(Note(unbounded, warning=True))
    return Report(
        f"Transient of {label} at η = {result.eta:g}, to order {result.order}",
        [*problem_facts(problem), *facts],
        [Table(f"E[{label}] after k steps", columns, rows, caption)],
        notes,
        [Plot("From the start to the stationary law", partial(_draw, result), size=(10.5, 3.3))],
    )


def _curve(result: Transient) -> Transient:
    """The same prediction at many steps, or only at those asked for if that is refused."""
    last = max(int(result.steps.max()), 10)
    settled = _RELAXATIONS / (result.eta * result.spectral_gap) if result.spectral_gap > 0 else last
    grids = np.geomspace(1, max(last, settled), 80), np.linspace(1, settled, 40)
    steps = np.unique(np.concatenate(grids).round().clip(1, TransientOptions.steps.most))
    with suppress(Error):
        problem, phi, times = result.problem, result.observable, result.eta * steps
        terms, errors, _ = transient_terms(
            problem, phi, problem.points([result.start])[0], times, result.order, result.tol
        )
        unmeasured = np.full(len(steps), np.inf)
        return replace(result, steps=steps, terms=terms, term_errors=errors, truncation_error=unmeasured)
    return result


def _draw(result: Transient, figure: Any) -> None:
    curve, label = _curve(result), clipped(result.observable.label, 24)
    order = np.argsort(curve.steps)
    steps, mean = curve.steps[order], curve.mean[order]
    means, *corrections, decay = figure.subplots(1, 2 + (result.order > 0))

    means.axhline(result.limit, color="0.6", linewidth=0.8, label="stationary limit")
    means.plot(steps, curve.terms[0, order], "--", color="0.3", label="diffusion")
    means.plot(steps, mean, color="C0", label=f"order {result.order}")
    asked = (result.steps > 0) & np.isfinite(result.error)
    means.errorbar(result.steps[asked], result.mean[asked], result.error[asked], fmt="o", color="C0", ms=4)
    means.set(xscale="log", xlabel="steps k", ylabel=f"E[{label}]", title="The mean")
    means.legend()

    for panel in corrections:
        for m in range(1, result.order + 1):
            panel.plot(steps, result.eta**m * curve.terms[m, order], color=f"C{m % 8}", label=_term(m))
        panel.axhline(0, color="0.6", linewidth=0.8)
        panel.set(xscale="log", xlabel="steps k", title="Its corrections")
        panel.legend()

    distances = abs(mean - result.limit)
    clear = distances > 10 * curve.solver_error[order] + result.tol * distances.max()
    times, distances = result.eta * steps[clear], distances[clear]
    if len(times):
        decay.semilogy(times, distances, color="C0", label="|mean − limit|")
        if np.isfinite(result.spectral_gap):
            line = 2 * distances.max() * np.exp(-np.minimum(result.spectral_gap * times, 100))
            decay.semilogy(times, line, ":", color="0.3", label=f"spectral gap {result.spectral_gap:.3g}")
        decay.legend()
    decay.set(xlabel="time t = kη", title="Its decay")


def document(result: Transient) -> dict[str, Any]:
    return {
        "observable": result.observable.label,
        **attributes(result, "start", "eta", "order", "tol", "steps", "mean", "error", "solver_error"),
        **attributes(result, "truncation_error", "terms", "term_errors", "limit", "limit_error"),
        **attributes(result, "decay_rate", "spectral_gap", "spectral_gap_error"),
    }

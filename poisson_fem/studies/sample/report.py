"""What a run of chains found, and its histograms under the solver's densities."""

from typing import Any

import numpy as np

from poisson_fem.chains.run import Histogram, Run
from poisson_fem.distribution import Distribution
from poisson_fem.errors import Error
from poisson_fem.rendering.description import Note, Report, Table
from poisson_fem.rendering.marginals import marginals_plot
from poisson_fem.rendering.text import clipped, measured, problem_facts
from poisson_fem.result import attributes
from poisson_fem.validation.binned import Binned


def describe(run: Run) -> Report:
    facts = [
        ("step", f"η = {run.eta:g}"),
        (
            "run",
            f"{run.chains:,} chains of {run.steps:,} steps after {run.burn_in:,} of burn-in, seed {run.seed}",
        ),
        ("mixed", "yes" if run.mixed else "NO"),
    ]
    rows = [
        [
            clipped(label),
            measured(mean, run.stderr[label]),
            f"{run.r_hat[label]:.3f}",
            f"{run.ess[label]:,.0f}",
        ]
        for label, mean in run.mean.items()
    ]
    caption = "These are the chain's own means, so they include its step-size bias."
    warning = (
        "The chains have NOT mixed, so the means with an infinite error may be off by any amount. "
        f"{run.mixing_note}"
    )
    title = f"The chains' histograms at η = {run.eta:g}"
    return Report(
        "SGLD chains",
        [*problem_facts(run.problem), *facts],
        [Table("Means", ["φ", "mean ± standard error", "R-hat", "effective samples"], rows, caption)],
        [] if run.mixed else [Note(warning, warning=True)],
        [
            marginals_plot(
                title, run.problem.parameters, lambda: _predictions(run), document(run), with_bias=True
            )
        ],
    )


def _predictions(run: Run) -> list[Distribution]:
    """ρ and π², for a problem that the solver takes."""
    from poisson_fem.laws.density import Density
    from poisson_fem.solvers.choice import tabulating_solver

    for order in (2, 0):
        try:
            solution = tabulating_solver(run.problem).solve(order)
        except Error:
            continue
        return [Density(solution, run.eta, each) for each in sorted({0, order})]
    return []


def _histogram(histogram: Histogram) -> dict[str, Any]:
    """The standard errors of its density come from the scatter of the groups of chains, if there are two."""
    (edges,), errors = histogram.edges, np.full(len(histogram.density), np.nan)
    if len(histogram.counts) > 1:
        with np.errstate(all="ignore"):
            errors = Binned([histogram]).errors[0, :-1] / np.diff(edges)
    return {"edges": edges, "density": histogram.density, "errors": errors}


def document(run: Run) -> dict[str, Any]:
    return {
        **attributes(run, "eta", "chains", "steps", "burn_in", "seed"),
        **attributes(run, "mean", "stderr", "r_hat", "ess", "mixed", "relaxation_steps"),
        "histograms": {name: _histogram(each) for name, each in run.marginals.items()},
        "notes": [] if run.mixed else [run.mixing_note],
    }

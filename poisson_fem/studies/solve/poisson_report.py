"""The polynomials' solution of the Poisson equation, and the asymptotic variance that it gives."""

from typing import Any

from poisson_fem.rendering.description import Note, Plot, Report
from poisson_fem.rendering.text import clipped, measured, number, problem_facts
from poisson_fem.result import attributes
from poisson_fem.solvers.polynomial.poisson import PolynomialPoissonSolution

_ROUGH = 0.25  # a relative error


def describe_polynomial(u: PolynomialPoissonSolution) -> Report:
    def draw(figure: Any) -> None:
        points = u.spectrum.gibbs.cloud.points[:, :16].reshape(-1, u.problem.dimension)
        axes = figure.subplots()
        axes.plot(u.observable(points), u.unconstrained(points), ".", markersize=3)
        axes.set(xlabel=clipped(u.observable.label), ylabel="u")

    rough = (
        "σ² is rough, and is given from below. Its bar allows for all that the polynomials miss of φ to "
        "relax at the slowest rate."
    )
    notes = [Note(rough, warning=True)] * (u.asymptotic_variance_error > _ROUGH * u.asymptotic_variance)
    facts = [
        ("ρ(φ)", measured(u.mean, u.mean_error)),
        ("asymptotic variance", measured(u.asymptotic_variance, u.asymptotic_variance_error)),
        ("relative error of u", number(u.error_estimate, 2)),
    ]
    title = f"Poisson equation L u = φ − ρ(φ) for φ = {clipped(u.observable.label)}"
    return Report(
        title, [*problem_facts(u.problem), *facts], [], notes, [Plot("u against φ", draw, "At draws of ρ.")]
    )


def document_polynomial(u: PolynomialPoissonSolution) -> dict[str, float]:
    return attributes(u, "asymptotic_variance", "asymptotic_variance_error")

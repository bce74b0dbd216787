"""The chain's stationary law at one step size, as the series or the exact law has it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from poisson_fem.errors import AccuracyError, Error
from poisson_fem.exact.law import ExactLaw
from poisson_fem.laws.density import Density
from poisson_fem.laws.quantiles import Marginal
from poisson_fem.rendering.description import Note, Plot, Report, Table
from poisson_fem.rendering.marginals import FAITHFUL, abscissae, marginals_plot
from poisson_fem.rendering.text import clipped, first_moments, measured, number, problem_facts, raised
from poisson_fem.result import attributes
from poisson_fem.stability.limit import stability_limit
from poisson_fem.studies.solve.report import estimate_notes, found_or_noted


def describe(density: Density, observables: Sequence[str] | None = None) -> Report:
    observables = first_moments(density.problem) if observables is None else observables
    name, error = raised("π", density.order), density.truncation_error
    facts = [
        ("step", f"η = {density.eta:g}"),
        ("stability limit", f"η = {number(stability_limit(density.problem).eta)}"),
        ("truncation error", f"{number(error, 2)} in total variation"),
        ("negative mass", number(density.negative_mass, 2)),
    ]
    rows = [[clipped(formula), *_moment(density, formula)] for formula in observables]
    caption = "The last two bars bound the distance from the chain's own stationary mean."
    warning = (
        f"At η = {density.eta:g}, {name} is not to be trusted as a density: its truncation error is "
        f"{number(error, 2)}. Moments hold within their own bars, and "
        "quantiles come from another source."
    )
    laws = [replace(density, order=order) for order in sorted({0, density.order})]
    return Report(
        f"The density {name}",
        [*problem_facts(density.problem), *facts],
        [Table(f"Moments at η = {density.eta:g}", ["φ", "under ρ", f"under {name}", "bias"], rows, caption)],
        estimate_notes(density.solution) + [Note(warning, warning=True)] * (error > FAITHFUL),
        [marginals_plot(f"{name} at η = {density.eta:g}", density.problem.parameters, lambda: laws)],
    )


def _moment(density: Density, formula: str) -> list[str]:
    try:
        values, errors, _ = density.solution.integrals(formula)
    except AccuracyError:
        return [number(None)] * 3
    mean, bar = density.expect(formula), density.expect_error(formula)
    unbiased = measured(values[0], None if errors is None else errors[0])
    return [unbiased, measured(mean, bar), measured(mean - values[0], bar)]


def document(
    density: Density, observables: Sequence[str] | None = None, intervals: bool = True
) -> dict[str, Any]:
    found = moments_and_intervals(density, observables, intervals)
    return found | attributes(density, "truncation_error", "negative_mass", "in_range")


def moments_and_intervals(density: Any, observables: Sequence[str] | None, intervals: bool) -> dict[str, Any]:
    """From either solver. An interval that has no good source is left out, and `notes` says why."""
    problem, ends = density.problem, {}
    means, notes = found_or_noted(
        lambda formula: (density.expect(phi := problem.observable(formula)), density.expect_error(phi)),
        observables,
        first_moments(problem),
    )
    for name in problem.parameters if intervals else ():
        try:
            each = density.interval(name)
        except Error as refusal:
            notes.append(str(refusal))
        else:
            ends[name] = {"ends": each.tolist(), "errors": each.error.tolist(), "source": each.source}
    return {
        "eta": density.eta,
        "stability_limit": stability_limit(problem).eta,
        "mean": {formula: mean for formula, (mean, _) in means.items()},
        "mean_errors": {formula: error for formula, (_, error) in means.items()},
        **({"intervals": ends} if intervals else {}),
        "notes": notes,
    }


def intervals_table(intervals: Mapping[str, Mapping[str, Any]]) -> Table:
    """From the entries of a solve's document."""
    return Table(
        "Central 95% intervals of the chain's stationary law",
        ["parameter", "2.5%", "97.5%", "source"],
        [
            [name, *map(measured, each["ends"], each["errors"]), each["source"]]
            for name, each in intervals.items()
        ],
    )


def describe_law(law: ExactLaw) -> Report:
    rows = []
    for formula in first_moments(law.problem):
        try:
            rows.append([clipped(formula), measured(*law.mean_and_error(formula))])
        except AccuracyError:
            rows.append([clipped(formula), number(None)])
    facts = [
        ("step", f"η = {law.eta:g}"),
        ("error", f"{number(law.truncation_error, 2)} in total variation"),
        ("escapes per step", number(law.escape_rate, 2)),
    ]
    return Report(
        "The chain's exact stationary law",
        [*problem_facts(law.problem), *facts],
        [Table("Moments", ["φ", "mean"], rows)],
        plots=[marginals_plot(f"The exact law at η = {law.eta:g}", law.problem.parameters, lambda: [law])],
    )


def document_law(law: ExactLaw) -> dict[str, Any]:
    return {"eta": law.eta, "truncation_error": law.truncation_error, "escape_rate": law.escape_rate}


def document_marginal(marginal: Marginal) -> dict[str, Any]:
    return {"name": marginal.name, "source": marginal.source, "error": marginal.error}


def describe_marginal(marginal: Marginal) -> Report:
    def draw(figure: Any) -> None:
        x, axes = abscissae([marginal.law]), figure.subplots()
        axes.plot(x, marginal(x))
        axes.set(xlabel=marginal.name, ylabel="density", ylim=0, title=f"from the {marginal.source}, {error}")

    error = f"probabilities within {number(marginal.error, 2)}"
    title = f"The marginal of {marginal.name}"
    return Report(
        title, [("source", marginal.source), ("error", error)], plots=[Plot(title, draw, size=(6.5, 3.4))]
    )

"""A polynomial solution, and its chain at one step. Tables show the worst parameters; documents have all.

Each report is drawn from its document, so that showing a finished job runs no chain again.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from poisson_fem.laws.parameter_biases import ParameterBias, parameter_biases
from poisson_fem.laws.polynomial_density import PolynomialDensity
from poisson_fem.problem.language.declarations import quoted
from poisson_fem.problem.problem import Problem
from poisson_fem.rendering.description import Note, Plot, Report, Table
from poisson_fem.rendering.text import (
    clipped,
    first_moments,
    measured_in_document,
    number,
    problem_facts,
    smoothing_facts,
)
from poisson_fem.result import attributes
from poisson_fem.solvers.polynomial.solution import PolynomialSolution
from poisson_fem.studies.solve.density_report import intervals_table, moments_and_intervals
from poisson_fem.studies.solve.report import (
    coefficients_document,
    coefficients_table,
    gap_document,
    smoothing_document,
    terms_table,
)

Document = Mapping[str, Any]

_SHOWN, _LABELLED, _NOTES = 12, 40, 4  # parameters in a table, and along a plot's axis; notes of one kind


def document(solution: PolynomialSolution, observables: Sequence[str] | None = None) -> dict[str, Any]:
    found, gap = _expansion(solution, observables), gap_document(solution)
    return found | gap | {"notes": found["notes"] + gap["notes"]}


def _expansion(solution: PolynomialSolution, observables: Sequence[str] | None) -> dict[str, Any]:
    found, (entries, notes) = coefficients_document(solution, observables), _by_parameter(solution, None)
    return {
        "method": "polynomial",
        **solution.settings._asdict(),
        **attributes(solution, "draws", "norms", "error_estimate"),
        **found,
        "by_parameter": entries,
        **smoothing_document(solution),
        "notes": list(dict.fromkeys(found["notes"] + notes)),
    }


def document_density(
    density: PolynomialDensity, observables: Sequence[str] | None = None, *, intervals: bool = True
) -> dict[str, Any]:
    entries, notes = _by_parameter(density.solution, density.eta)
    found = moments_and_intervals(density, observables, intervals)
    return found | {"by_parameter": entries, "notes": list(dict.fromkeys(notes + found["notes"]))}


def _by_parameter(solution: PolynomialSolution, eta: float | None) -> tuple[dict[str, Any], list[str]]:
    def entry(each: ParameterBias) -> dict[str, float]:
        return {
            key + suffix: value
            for key, bar in each._asdict().items()
            for suffix, value in zip(("", "_error"), bar, strict=True)
        }

    found, notes = parameter_biases(solution, eta)
    return {name: entry(each) for name, each in found.items()}, notes


def describe(solution: PolynomialSolution) -> Report:
    return report_of(solution.problem, _expansion(solution, None))


def describe_density(density: PolynomialDensity) -> Report:
    return density_report_of(density.problem, document_density(density, []))


def report_of(problem: Problem, found: Document) -> Report:
    """From a solution's document."""
    order, shares = found["order"], _Shares(found["by_parameter"])
    solve = f"polynomials on {found['draws']:,} draws of ρ, tol {found['tol']:g}, seed {found['seed']}"
    title = "Bias for each unit of η, to first order" if order else "Each parameter under ρ"
    formulas = _shown_formulas(problem, found, list(found["coefficients"]))
    gap = ("spectral gap", measured_in_document(found.get("spectral_gap"), found.get("spectral_gap_error")))
    return Report(
        f"Step-size expansion to order {order}",
        [
            *problem_facts(problem),
            ("solve", solve),
            *[gap] * ("spectral_gap" in found),
            *smoothing_facts(found),
        ],
        [
            shares.table(title, number, with_biases=order > 0),
            coefficients_table(found, formulas),
            *[terms_table(found["norms"], found["error_estimate"])] * (order > 0),
        ],
        _notes(found["notes"]),
        [shares.plot(title, 1.0, "per unit of η")] * (order > 0),
    )


def density_report_of(problem: Problem, found: Document) -> Report:
    """From a density's document."""
    eta, shares = found["eta"], _Shares(found["by_parameter"])
    title, limit = f"Bias at η = {eta:g}", found["stability_limit"]
    means = [
        [clipped(formula), measured_in_document(found["mean"][formula], found["mean_errors"][formula])]
        for formula in _shown_formulas(problem, found, list(found["mean"]))
    ]
    ends = {name: found["intervals"][name] for name in shares.names[:_SHOWN] if name in found["intervals"]}
    tables = [
        shares.table(title, lambda share, digits: f"{number(100 * share, digits)}%"),
        Table(f"The chain's means at η = {eta:g}", ["φ", "mean"], means),
        intervals_table(ends),
    ]
    return Report(
        f"The chain's stationary law at η = {eta:g}",
        [
            *problem_facts(problem),
            ("step", f"η = {eta:g}"),
            ("stability limit", f"η = {number(limit or math.inf)}"),
        ],
        [table for table in tables if table.rows],
        _notes(found["notes"]),
        [shares.plot(title, 100.0, "%")],
    )


def _shown_formulas(problem: Problem, found: Document, formulas: list[str]) -> list[str]:
    """All that were asked for. Of many default ones, those of the worst parameters."""
    if len(formulas) <= 2 * _SHOWN or not set(formulas) <= set(first_moments(problem)):
        return formulas
    worst = _Shares(found["by_parameter"]).names[: _SHOWN // 2]
    return [formula for name in worst for formula in (name, f"{quoted(name)}**2") if formula in formulas]


def _notes(texts: Sequence[str]) -> list[Note]:
    rest = [f"The JSON document has {len(texts) - _NOTES} more notes."] * (len(texts) > _NOTES)
    return [Note(text) for text in [*texts[:_NOTES], *rest]]


class _Shares:
    """The biases in each mean and sd as shares of that sd, of shape (parameters, 2), with the worst first."""

    def __init__(self, entries: Mapping[str, Document]) -> None:
        def column(*keys: str) -> Any:
            return np.array([[entry[key] for key in keys] for entry in entries.values()], float)

        sd, doubt = column("sd"), column("sd_error")
        values = column("mean_bias", "sd_bias") / sd
        with np.errstate(invalid="ignore"):
            errors = (column("mean_bias_error", "sd_bias_error") + abs(values) * doubt) / (sd - doubt)
        order = np.argsort(-np.nan_to_num(abs(values), nan=np.inf).max(axis=1), kind="stable")
        self.names = np.array(list(entries))[order].tolist()
        self._entries, self._values, self._errors = entries, values[order], errors[order]

    def table(self, title: str, written: Callable[[float, int], str], with_biases: bool = True) -> Table:
        keys = ["mean", "sd", "mean_bias", "sd_bias"][: 4 if with_biases else 2]
        rows = [
            [
                clipped(name),
                *(
                    measured_in_document(self._entries[name][key], self._entries[name][f"{key}_error"])
                    for key in keys
                ),
                *[written(max(values, key=abs), 2)] * with_biases,
            ]
            for name, values in zip(self.names[:_SHOWN], self._values, strict=False)
        ]
        columns = ["parameter", "mean under ρ", "sd under ρ", "bias in mean", "bias in sd", "larger, over sd"]
        caption = "The worst come first. " * with_biases
        if (rest := len(self.names) - _SHOWN) > 0:
            caption += f"The JSON document has the other {rest}."
            if (
                with_biases
                and np.isfinite(most := (abs(self._values) + self._errors)[_SHOWN:].max(axis=0)).all()
            ):
                caption += (
                    f" Bars included, their biases over the sd are at most {written(most[0], 2)} in the mean "
                    f"and {written(most[1], 2)} in the sd."
                )
        return Table(title, columns[: len(rows[0])], rows, caption.strip())

    def plot(self, title: str, scale: float, unit: str) -> Plot:
        def draw(figure: Any) -> None:
            places, is_labelled = np.arange(1, len(self.names) + 1), len(self.names) <= _LABELLED
            panels = figure.subplots(2, sharex=True)
            for k, (axes, what) in enumerate(zip(panels, ("mean", "sd"), strict=True)):
                known = np.isfinite(self._values[:, k] + self._errors[:, k])
                values, errors = (scale * each[known, k] for each in (self._values, self._errors))
                axes.axhline(0, color="C7", linewidth=0.6)
                axes.errorbar(
                    places[known],
                    values,
                    errors,
                    fmt="o",
                    color=f"C{k}",
                    markersize=2 + 2 * is_labelled,
                    lw=0.8,
                )
                axes.set(ylabel=f"bias in {what} / sd\n({unit})")
            figure.suptitle(title)
            if is_labelled:
                panels[1].set_xticks(places, [clipped(name, 14) for name in self.names], rotation=60)
            else:
                panels[1].set(xlabel="parameters, the worst first")

        return Plot(title, draw, "A bias with no finite bar is not drawn.", (9.0, 4.6))

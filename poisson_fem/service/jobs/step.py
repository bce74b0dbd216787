"""What the page's slider shows: a saved solution at one step, beside chains that ran at that step."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from poisson_fem.errors import InputError
from poisson_fem.laws.density import Density
from poisson_fem.rendering.description import Plot, Report, Table
from poisson_fem.rendering.marginals import marginals_plot
from poisson_fem.rendering.text import measured_in_document, number, rounded_down, series_name
from poisson_fem.service.jobs.evaluation import SolutionReader
from poisson_fem.service.jobs.views import view
from poisson_fem.service.shapes import Query
from poisson_fem.studies.solve.density_report import describe

Document = Mapping[str, Any]


class StepView:
    """`chains` is the result of a `sample`. It says nothing of any step but its own, so is left out there."""

    def __init__(self, reader: object, eta: float, order: int | None, chains: Document | None) -> None:
        if not isinstance(reader, SolutionReader):
            raise InputError("Only a solve on a mesh has densities. Use evaluate for its means.", "id")
        self._reader, self._query = reader, Query.checked({"eta": eta, "order": order})
        self._density = reader.solution.density(eta, order)
        self._chains = chains if chains and chains["eta"] == eta else None

    def answer(self, observables: list[str]) -> dict[str, Any]:
        """That of `evaluate`, with the chains' means and the view of both."""
        found = self._reader.answer(self._query, observables)
        (table,) = (whole := describe(self._density, observables)).tables
        if self._chains:
            found["chains"] = {key: value for key, value in self._chains.items() if key != "histograms"}
            table = _with_chains(table, observables, self._chains)
        notes = whole.notes[: self._density.solution.error_estimate is None]
        report = Report(whole.title, [], [table], notes, [self.plot], _verdict(self._density, found))
        return found | {"view": view(report, self._density.problem)}

    @property
    def plot(self) -> Plot:
        density = self._density
        laws = [replace(density, order=0), density] if density.order else [density]
        title = f"{series_name(density.order)} at η = {density.eta:g}"
        return marginals_plot(title, density.problem.parameters, lambda: laws, self._chains, with_bias=True)


def _verdict(density: Density, found: Document) -> str:
    name, distance = series_name(density.order), number(density.truncation_error, 2)
    trusted, limit = found["trusted_eta"], found["stability_limit"]
    reach = f"It is trusted up to η = {rounded_down(trusted, 3):g}." if trusted else "No step is trusted."
    if density.in_range:
        unstable = f" The chain is unstable past η = {number(limit, 3)}." * math.isfinite(limit)
        return (
            f"Trusted. {name} is within {distance} of the chain's law in total variation. {reach}{unstable}"
        )
    error = f"off by {distance} in total variation" if density.truncation_error < 1 else "wholly wrong"
    negative = f", and has negative mass {number(density.negative_mass, 2)}" * (density.negative_mass > 1e-6)
    return f"Not trusted as a density. {name} may be {error}{negative}. {reach} Means carry their own errors."


def _with_chains(table: Table, observables: list[str], chains: Document) -> Table:
    def cell(formula: str) -> str:
        return measured_in_document(chains["mean"].get(formula), chains["stderr"].get(formula))

    return Table(
        table.title,
        [*table.columns, "chains ± s.e." if chains["mixed"] else "chains, not mixed"],
        [[*row, cell(formula)] for row, formula in zip(table.rows, observables, strict=True)],
        "The bars of the series and its bias bound the distance from the chain's own stationary mean.",
    )

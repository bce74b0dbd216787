"""The task `debias`: subtract the step's bias from means over draws in a file."""

from pathlib import Path
from typing import Any

import poisson_fem as pf
from poisson_fem.errors import blaming
from poisson_fem.options import DebiasOptions
from poisson_fem.rendering.description import Report
from poisson_fem.studies.options import Options
from poisson_fem.studies.task import Context, Outcome, Task, observed


def _step_and_chains(problem: "pf.Problem", options: Options) -> tuple[float, Any]:
    from poisson_fem.problem.data.files import read_table
    from poisson_fem.studies.debias.draws import as_chains

    if options.cost:
        from poisson_fem.studies.debias.cost import require_a_mesh

        require_a_mesh(problem, "cost", "debias without the cost")
    eta = pf.eta_from(problem, options.step, options.units, options.temperature)
    with blaming("draws"):
        given = options.draws
        table = read_table(given).expecting(set(problem.parameters)) if isinstance(given, Path) else given
        return eta, as_chains(problem, table)


@Task.of("debias", DebiasOptions, inputs=_step_and_chains)
def task(problem: "pf.Problem", options: Options, _: Context) -> Outcome:
    """Subtract the step size's bias from means over your own draws."""
    from poisson_fem.solvers.choice import takes_series
    from poisson_fem.studies.debias.debias import debias_all
    from poisson_fem.studies.debias.report import describe_all, document_all

    eta, chains = _step_and_chains(problem, options)
    formulas = observed(problem, options.observe)
    order = options.order if takes_series(problem) else 0
    solution = pf.solve(problem, order, tol=options.tol, seed=options.seed, effort=options.effort)
    results = debias_all(solution, chains, formulas, eta)
    costs = {formula: pf.debiasing_cost(problem, formula) for formula in formulas if options.cost}
    document = document_all(results)
    if costs:
        document["cost"] = {label: each.to_document() for label, each in costs.items()}

    def report() -> Report:
        return sum((each.describe() for each in costs.values()), describe_all(results))

    return Outcome(document, report)

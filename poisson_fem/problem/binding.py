"""A model meets its table: n becomes a number, and the distributions' conditions are checked and dropped."""

from typing import TYPE_CHECKING, Any

from poisson_fem.arrays import Floats
from poisson_fem.errors import Error
from poisson_fem.problem.bounds.kinks import refuse_jumps
from poisson_fem.problem.bounds.pieces import with_hinges
from poisson_fem.problem.bounds.supports import without_conditions
from poisson_fem.problem.data.rows import checked_signs, gradients_differ
from poisson_fem.problem.evaluation import Evaluator
from poisson_fem.problem.findings import Findings
from poisson_fem.problem.language import algebra
from poisson_fem.problem.language.gamma_ratios import without_cancelling_gammas
from poisson_fem.problem.language.model import Model, observables_of
from poisson_fem.problem.language.smoothing import smoothed
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.parameters import ParameterSpace
from sgld_kernels.expression import graph

if TYPE_CHECKING:
    from poisson_fem.problem.problem import Problem


def bind(problem: "Problem", model: Model, table: Floats) -> None:
    """Give a new problem its table and its loss, before any smoothing and without the bounds' Jacobian."""
    loss = Evaluator(_loss_on(model, table), model.space.dimension, model.columns, table)
    vars(problem).update(
        parameter_space=model.space,
        parameters=model.space.names,
        dimension=model.space.dimension,
        column_names=model.columns,
        table=table,
        rows=len(table),
        root=loss.root,
        _kinked_root=loss.root,
        findings=Findings(),
        _model=model,
        _evaluator=loss,
        _signs=checked_signs(loss),
        _rows_differ=gradients_differ(loss),
    )


def finish_loss(problem: "Problem", beta: float, smoothing: float | None) -> None:
    """f is smoothed. It loses log|dx/du| over β, so that x has the density exp(−βF) for the stated F."""
    vars(problem).update(stated_root=smoothed(problem._kinked_root, smoothing))
    share = algebra.multiply(algebra.number(-1 / beta), problem.parameter_space.log_jacobian)
    if (root := algebra.add(problem.stated_root, share)) is not problem.root:
        vars(problem).update(root=root, _evaluator=problem._evaluator.of(root))


def _loss_on(model: Model, table: Floats) -> graph.Node:
    field = next(iter(model.sources))
    try:
        root = algebra.substitute(model.root, graph.ROWS, algebra.number(len(table)))
        root = without_cancelling_gammas(root)
    except Error as error:
        raise error.after(f"In {field}, with n = {len(table)}:", field) from None
    root = without_conditions(root, model.space, model.columns, table, field)
    root = with_hinges(root, model.space.dimension, model.columns, table)
    refuse_jumps(root, model.space.names, field)
    return root


def observables_in(spec: Any, space: ParameterSpace, rows: int) -> list[Observable]:
    count = algebra.number(rows)
    return [
        Observable(label, without_conditions(algebra.substitute(root, graph.ROWS, count), space), space.names)
        for label, root in observables_of(spec, space)
    ]

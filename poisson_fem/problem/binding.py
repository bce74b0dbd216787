"""A model meets its table: n becomes a number, and the distributions' conditions are checked and dropped."""

from typing import Any

from poisson_fem.arrays import Floats
from poisson_fem.errors import Error
from poisson_fem.problem.bounds.kinks import refuse_jumps
from poisson_fem.problem.bounds.pieces import with_hinges
from poisson_fem.problem.bounds.supports import without_conditions
from poisson_fem.problem.language import algebra
from poisson_fem.problem.language.gamma_ratios import without_cancelling_gammas
from poisson_fem.problem.language.model import Model, observables_of
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.parameters import ParameterSpace
from sgld_kernels.expression import graph


def loss_on(model: Model, table: Floats) -> graph.Node:
    """f, before any smoothing and without the bounds' Jacobian."""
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

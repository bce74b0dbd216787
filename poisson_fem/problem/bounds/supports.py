"""The conditions of a loss's distributions, checked against the rows and the parameters' bounds.

A condition on the data alone is tested in each row. One that holds a parameter is proved by intervals. If
that fails where the formula would go on giving numbers, as −x does for exponential(x, 1), it is refused.
"""

from collections.abc import Iterator, Sequence
from math import inf

import numpy as np

from poisson_fem.arrays import EPSILON, Floats, slices
from poisson_fem.errors import InputError
from poisson_fem.problem.arguments import listed
from poisson_fem.problem.bounds.intervals import ranges
from poisson_fem.problem.evaluation import NO_DATA, Evaluator
from poisson_fem.problem.language import algebra, documents
from poisson_fem.problem.language.declarations import Declaration
from poisson_fem.problem.parameters import ParameterSpace
from sgld_kernels.expression.arrays import by_row
from sgld_kernels.expression.distributions import CONDITIONS, Condition
from sgld_kernels.expression.graph import ZERO, Node, columns_in, parameters_in, walk

_BLOCK = 2**14  # rows
_PROBES = np.array([-0.7, 0.4, 1.3])


def without_conditions(
    root: Node,
    space: ParameterSpace,
    columns: Sequence[str] = (),
    table: Floats = NO_DATA,
    field: str = "observable",
) -> Node:
    terms = [node for node in walk(root) if node.op == "require"]
    if not terms:
        return root
    unproved, variables = [], set(space.nodes)
    for term in terms:
        margin, condition = term.args[0], CONDITIONS.get(term.args[1].value)
        if condition is None:
            raise documents.damaged("it has a distribution that this program does not know")
        if not margin.has_parameter:
            _check_rows(margin, condition, columns, table)
        elif condition.relation == "whole":
            raise InputError(
                f"{condition.call} needs {condition.text}, so that cannot depend on "
                f"{listed(space.names[i] for i in parameters_in(margin))}. Check the order of its arguments.",
                field,
            )
        elif not _is_proved(margin, columns, table):
            is_plain = not margin.has_column and not variables.isdisjoint(_summands(margin))
            if condition.is_silent or is_plain:
                unproved.append((margin, condition))
    if unproved:
        raise _unbounded(unproved, space, columns, table, field)
    return algebra.replaced(root, dict.fromkeys(terms, ZERO))


def _summands(margin: Node) -> list[Node]:
    """The margin, and what it is but for its sign and a constant."""
    inner = margin
    if margin.op == "add" and any(arg.op == "number" for arg in margin.args):
        inner = margin.args[margin.args[0].op == "number"]
    return [margin, inner, algebra.negate(inner)]


def _check_rows(margin: Node, condition: Condition, columns: Sequence[str], table: Floats) -> None:
    values = by_row(margin, columns, table if margin.has_column else NO_DATA)
    # What is not finite is left to the check that names the operation.
    values = np.where(np.isfinite(values), values, 1.0)
    fails = {"whole": values % 1 != 0, ">": values <= 0, "≥": values < 0}[condition.relation]
    if fails.any():
        row, count = int(fails.argmax()), int(fails.sum())
        names, cells = _own_columns(margin, columns, table[row : row + 1])
        where = listed(f"{name} = {value:.12g}" for name, value in zip(names, cells[0], strict=True))
        raise InputError(
            f"{condition.call} needs {condition.text}, which fails in row {row + 1} of the data, "
            f"where {where}{f', and in {count - 1:,} more' * (count > 1)}. "
            "Correct or remove such rows, or use another distribution.",
            "data",
        )


def _own_columns(node: Node, columns: Sequence[str], table: Floats) -> tuple[list[str], Floats]:
    names = columns_in(node)
    return names, table[: len(table) if names else 1, [columns.index(name) for name in names]]


def _is_proved(margin: Node, columns: Sequence[str], table: Floats) -> bool:
    """A parameter never reaches its bounds, so the margin's own bound may be zero, but for rounding."""
    names, table = _own_columns(margin, columns, table)
    slack = 4 * EPSILON * max(abs(node.value) if node.op == "number" else 0 for node in walk(margin))
    return all(
        (ranges(margin, dict(zip(names, table[rows].T, strict=True)))[0] >= -slack).all()
        for rows in slices(len(table), _BLOCK)
    )


def _unbounded(
    unproved: list[tuple[Node, Condition]],
    space: ParameterSpace,
    columns: Sequence[str],
    table: Floats,
    field: str,
) -> InputError:
    margin, condition = unproved[0]
    places = parameters_in(margin)
    cause = (
        f"{condition.call} needs {condition.text}, and the bounds of "
        f"{listed(space.names[i] for i in places)} do not ensure that."
    )
    owner = space.entries[places[0]]
    found: list[tuple[float, float]] = []
    for other, _ in unproved:
        if len(inside := parameters_in(other)) == 1 and space.entries[inside[0]] is owner:
            found += _edges(other, space.nodes[inside[0]], space.dimension, columns, table)
    low, high = max([owner.low, *(a for a, _ in found)]), min([owner.high, *(b for _, b in found)])
    if len(places) == 1 and found and low < high:
        return InputError(
            f'{cause} Declare it as "{Declaration(owner.name, owner.shape, low, high)}" in parameters.',
            "parameters",
        )
    return InputError(
        f'{cause} Check the order of its arguments, declare bounds such as "x > 0" in parameters, or write '
        "the argument with exp or sigmoid.",
        field,
    )


def _edges(
    margin: Node, variable: Node, dimension: int, columns: Sequence[str], table: Floats
) -> Iterator[tuple[float, float]]:
    """The variable's interval in which all rows' margins are positive, if they are linear in it."""
    points = np.outer(_PROBES, np.ones(dimension))
    at = Evaluator(variable, dimension).row_losses(points)
    values = Evaluator(margin, dimension, *_own_columns(margin, columns, table)).row_losses(points)
    slopes = np.diff(values, axis=0) / np.diff(at, axis=0)
    if np.allclose(slopes[0], slopes[1], rtol=1e-9, atol=0) and slopes.all():
        edges = at[0] - values[0] / slopes[0]
        low, high = edges[slopes[0] > 0].max(initial=-inf), edges[slopes[0] < 0].min(initial=inf)
        yield _rounded(low, 1), _rounded(high, -1)


def _rounded(edge: float, inwards: int) -> float:
    """Without the probes' rounding errors, and never outside by more than those."""
    short = float(f"{round(edge, 13):.12g}") + 0.0
    if abs(edge) == inf or abs(short - edge) <= 1e-14 * max(1, abs(edge)):
        return short
    return float(f"{edge + inwards * 1e-11 * abs(edge):.12g}")

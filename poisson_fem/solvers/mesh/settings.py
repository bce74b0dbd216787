"""The solver's defaults and limits, by dimension, and the checks of users' choices against them."""

from math import ceil, comb, log, log10
from typing import Any

from poisson_fem.errors import InputError, LimitError
from poisson_fem.fem.adaptivity.adapt import LOOSEST_TOL, Goal
from poisson_fem.options import CUT, MEMORY_LIMIT, ORDER, TOL, SolveOptions
from poisson_fem.problem.arguments import positive, shown, whole

DEFAULT_TOL = {1: 1e-6, 2: 1e-4, 3: 1e-2}
MOST_ORDER = {1: ORDER.most, 2: 5, 3: 3}
MOST_DEGREE = {1: SolveOptions.degree.most, 2: 16, 3: 8}
HIGHEST_CUT = CUT.most
# On a line μ_k' = J_k whatever the weight, so there it does no harm that ρ underflows in a barrier.
HIGHEST_PASS = {1: 20_000.0, 2: HIGHEST_CUT, 3: HIGHEST_CUT}


def checked_order(order: Any, dimension: int) -> int:
    order = whole(order, "order", 0)
    if order > MOST_ORDER[dimension]:
        raise LimitError(
            f"order is {shown(order)}, and the limit in {dimension}-D is {MOST_ORDER[dimension]}. "
            "Ask for a lower order.",
            field="order",
        )
    return order


def checked_degree(degree: Any, dimension: int) -> int:
    return whole(degree, "degree", 1, MOST_DEGREE[dimension])


def checked_tol(tol: Any, dimension: int) -> float:
    tol = DEFAULT_TOL[dimension] if tol is None else positive(tol, "tol")
    if tol > TOL.most:
        raise InputError(
            f"tol is {tol:g}, but errors above {TOL.most} cannot be estimated. Ask for {TOL.most} or less.",
            "tol",
        )
    return tol


def goal_for(
    dimension: int,
    order: int,
    tol: float,
    degree: Any = None,
    memory_limit: Any = MEMORY_LIMIT,
    *,
    uniform: bool = False,
    is_aim: bool = False,
) -> Goal:
    """A `tol` that the user did not ask for `is_aim`: past 1-D it gives way to the memory limit."""
    is_degree_free = degree is None
    if is_degree_free:
        digits = max(log10(DEFAULT_TOL[dimension] / tol), 0.0)
        usual, most = {1: (12 + order // 2, 18), 2: (8 + 2 * (order > 2), 14), 3: (4 + (order > 1), 8)}[
            dimension
        ]
        degree = min(usual + ceil(0.75 * digits - 0.1), most)
    degree = checked_degree(degree, dimension)
    # The flux tables, the derivatives of the earlier μ_k, and the solver's own arrays.
    arrays = 2 * (dimension + 1) * comb(order + dimension, dimension + 1) + 6 * order + 12 * dimension
    if dimension == 3:  # where they are measured
        arrays = 6 * comb(order + 3, 4) + 28
    memory, worst = 1e9 * positive(memory_limit, "memory_limit"), LOOSEST_TOL * (is_aim and dimension > 1)
    trunk = min(degree + 2, MOST_DEGREE[3]) if dimension == 3 and is_degree_free and not uniform else 0
    return Goal(tol, degree, memory, arrays, uniform, is_degree_free, worst=worst, trunk_degree=trunk)


def usual_cut(dimension: int, order: int, tol: float) -> float:
    """Enough for light tails, where μ_k grows like a power of U. A wide margin is cheap in low dimensions."""
    return log(1 / tol) + {1: 40 + 5 * order, 2: 10 + 5 * order, 3: 5 + 4 * order}[dimension]


def checked_cut(cut: Any, least: float) -> float:
    cut = least if cut is None else positive(cut, "cut")
    if cut > HIGHEST_CUT:
        raise LimitError(
            f"cut is {cut:g}, and the limit is {HIGHEST_CUT:g}, near which ρ underflows. Lower it.", "cut"
        )
    return max(cut, least)

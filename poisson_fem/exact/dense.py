"""A dense solve to double precision, from factors in single precision where those are good enough.

They take half the time. Iterative refinement shows whether they will do: in a direction that they get wrong,
such as the weights of two wells, its corrections stop shrinking before they reach the rounding error.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lu_factor, lu_solve

from poisson_fem.arrays import EPSILON, Floats

_LEAST_FOR_SINGLE = 1200
_CONTRACTION = 0.05
# Single precision's error is 5e8 times as large. Near 1, its factors would understate the rounding itself.
_MOST_ROUNDING = 2e-12
# The least entries are rounding errors, whose products would underflow in single precision, which is slow.
_LIFT = 2.0**40


class DenseSolution(NamedTuple):
    """`rounding` is the 1-norm of the solution's response to errors of rounding's size, with random signs."""

    solution: Floats
    rounding: float
    factors: tuple[Floats, Floats]

    def response(self, right: Floats) -> Floats:
        """To another right-hand side, within a few percent."""
        return _response(self.factors, right)


def solved(matrix: Floats, right: Floats) -> DenseSolution:
    """For a matrix whose entries are at most 1."""
    if len(matrix) >= _LEAST_FOR_SINGLE:
        found, change = _refined(matrix, right, np.float32)
        if change <= found.rounding <= _MOST_ROUNDING * np.abs(found.solution).sum():
            return found
    return _refined(matrix, right, np.float64)[0]


def _refined(matrix: Floats, right: Floats, precision: type) -> tuple[DenseSolution, float]:
    """The solution by iterative refinement, and the size of its last correction."""
    lifted = np.multiply(matrix, _LIFT, dtype=precision, order="F")
    factors = lu_factor(lifted, overwrite_a=True, check_finite=False)
    solution = _response(factors, right)
    before, change = np.inf, np.abs(solution).sum()
    while change < _CONTRACTION * before:
        solution += (correction := _response(factors, right - matrix @ solution))
        before, change = change, np.abs(correction).sum()
        if precision is np.float64:
            break
    blocks = np.array_split(np.arange(len(matrix)), 1 + len(matrix) // 64)
    sizes = sum(np.abs(matrix[:, each[0] : each[-1] + 1]) @ np.abs(solution[each]) for each in blocks)
    errors = EPSILON * sizes * np.random.default_rng(0).standard_normal((len(matrix), 4)).T
    rounding = float(np.abs(_response(factors, errors.T)).sum(axis=0).max())
    return DenseSolution(solution, rounding, factors), float(change)


def _response(factors: tuple[Floats, Floats], right: Floats) -> Floats:
    scale = (np.abs(right).max() or 1.0) / _LIFT
    unit = lu_solve(factors, (right / scale).astype(factors[0].dtype), check_finite=False)
    return unit.astype(float) * (scale * _LIFT)

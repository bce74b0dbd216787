"""A walk on a line with Metropolis's moves has the stationary law exp(−U), by detailed balance."""

import numpy as np
import pytest

from poisson_fem.exact import dense

POINTS = 1300


@pytest.mark.parametrize(("barrier", "precision"), [(1, np.float32), (16, np.float64), (26, np.float64)])
def test_single_precision_is_used_only_where_it_loses_nothing(barrier, precision):
    x = np.linspace(-1.5, 1.5, POINTS)
    levels = barrier * (x**2 - 1) ** 2 + x / 3
    moves = np.exp(-50 * (x[:, None] - x) ** 2 - np.maximum(levels[:, None] - levels, 0)) / POINTS
    moves *= abs(x[:, None] - x) < 0.2
    matrix = moves - np.diag(moves.sum(axis=0))
    peak = levels.argmin()
    matrix[peak] = 1
    solved = dense.solved(matrix / abs(matrix).max(axis=1, keepdims=True), 1.0 * (np.arange(POINTS) == peak))
    assert solved.factors[0].dtype == precision
    error = abs(solved.solution - np.exp(-levels) / np.exp(-levels).sum()).sum()
    assert error <= 6 * solved.rounding
    assert error < 1e-13 * np.exp(barrier)

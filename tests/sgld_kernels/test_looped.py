"""Chains whose gradient is compiled as loops, against the code that is written out and against NumPy."""

import numpy as np
import pytest
from scipy import special

from poisson_fem.chains.sample import ensemble_for
from sgld_kernels.chain import ensemble, program
from sgld_kernels.chain.ensemble import Ensemble
from sgld_kernels.expression.graph import column, parameter
from sgld_kernels.expression.predictors import linked
from sgld_kernels.expression.table import F
from tests.random_losses import random_problem

COLD = 1e300


def test_shifts_and_factors_around_a_sum_make_no_second_predictor():
    a, b, s, u, y = parameter(0), parameter(1), parameter(2), column("u"), column("y")
    t = a + b * u
    leaves, by_row, shared = linked(F.softplus(2 * t + u) - y * t + s * s)
    assert [each.indices for each in leaves] == [(0, 1), (2,)]
    assert by_row.has_column and shared.has_parameter and not shared.has_column


@pytest.mark.parametrize(
    ("seed", "dimension", "keys"),
    [
        (0, 6, {}),
        (1, 9, {"batch_size": 5}),
        (2, 14, {"batch_size": 70, "replace": False}),
        (3, 7, {"scheme": "heun"}),
        (4, 5, {"scheme": "implicit-euler"}),
    ],
)
def test_loops_take_the_steps_of_the_written_code(seed, dimension, keys, monkeypatch):
    problem = random_problem(seed, rows=75, dimension=dimension, **keys)
    starts = np.random.default_rng(seed).normal(size=(11, dimension))
    monkeypatch.setattr(ensemble, "_program", program.ChainProgram)
    paths = []
    for many in (1, 100):
        monkeypatch.setattr(program, "_MANY_PARAMETERS", many)
        paths.append(ensemble_for(problem, 1e-4, starts, 0, []).advance([3], thin=1).draws)
    np.testing.assert_allclose(*paths, rtol=0, atol=1e-11)


@pytest.mark.parametrize(("d", "size"), [(20, 19), (70, 5)])
def test_a_label_joins_the_design_and_a_gaussian_prior_is_a_rate(d, size):
    """With the same sign on a row's label and its features, all rows are alike, and give the closed form."""
    rng = np.random.default_rng(0)
    row, rates, starts = rng.normal(size=d), rng.uniform(size=d), rng.normal(size=(11, d)) / 5
    x, names, signs = list(map(parameter, range(d))), [f"u{i}" for i in range(d)], rng.choice([-1, 1], 9000)
    loss = F.softplus(column("y") * sum(a * column(name) for a, name in zip(x, names, strict=True)))
    loss += sum(a**2 * (rate / 2) for a, rate in zip(x, rates, strict=True)) + x[0] * x[1]
    plan = program.ChainProgram(loss, (), d, False, program.favours_loops(d, size)).looped
    assert not plan.link_features and len(plan.plain) == 2
    keys = {"columns": ["y", *names], "table": np.outer(signs, [1, *row]), "batch_size": size}
    moved = Ensemble(loss, starts, eta=1, beta=COLD, seed=0, **keys).advance([1], thin=1).draws[:, 0]
    expected = special.expit(starts @ row)[:, None] * row + rates * starts
    expected[:, :2] += starts[:, [1, 0]]
    np.testing.assert_allclose(starts - moved, expected, atol=1e-13)


@pytest.mark.parametrize("seed", [5, 6, 7])
def test_a_long_link_gives_the_mean_of_the_rows_gradients(seed):
    problem = random_problem(seed, rows=37, dimension=60)
    starts = np.random.default_rng(seed).normal(size=(3, 60))
    keys = {"columns": problem.column_names, "table": problem.table}
    moved = Ensemble(problem.root, starts, eta=1, beta=COLD, seed=0, **keys).advance([1], thin=1).draws[:, 0]
    np.testing.assert_allclose(starts - moved, problem.row_gradients(starts).mean(axis=1), atol=1e-10)


@pytest.mark.parametrize("size", [1, 11])
def test_a_wide_regression_at_any_lane_width(size):
    """Its rows are alike, so any batch gives the closed form. Its arrays are too large for the stack."""
    d, rng = 1100, np.random.default_rng(0)
    row, start, names = rng.normal(size=d), rng.normal(size=d) / 30, [f"u{i}" for i in range(d)]
    x = list(map(parameter, range(d)))
    loss = F.softplus(sum(a * column(name) for a, name in zip(x, names, strict=True))) + sum(a**4 for a in x)
    keys = {
        "columns": names,
        "table": np.tile(row, (20, 1)),
        "batch_size": size,
        "observables": [a * a for a in x],
    }
    single, several = (
        Ensemble(loss, np.tile(start, (chains, 1)), eta=1, beta=COLD, seed=0, **keys).advance([1], thin=1)
        for chains in (1, 3)
    )
    expected = start - special.expit(row @ start) * row - 4 * start**3
    np.testing.assert_allclose(single.snapshots[1, :, 0], [*expected, *expected**2], atol=1e-13)
    assert (single.draws == several.draws).all()

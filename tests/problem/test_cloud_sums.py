"""The sums through linear predictors, against each row's own gradient by the reverse sweep of the graph."""

import numpy as np
import pytest

import poisson_fem as pf
from poisson_fem.problem.cloud_sums import cloud_sums
from tests.random_losses import random_problem


def assert_sums_agree(problem, points, tolerance=1e-11):
    sums, flat = cloud_sums(problem), points.reshape(-1, problem.dimension)
    rows = problem.row_gradients(flat)
    mean, size = rows.mean(axis=1), abs(rows).max() + 1e-300
    apart = (rows - mean[:, None]).reshape(len(points), -1, problem.dimension)
    losses, gradients = sums.losses_and_gradients(flat)
    grouped, scatter = sums.gradients_and_scatter(points)
    assert losses == pytest.approx(problem.row_losses(flat).mean(axis=1), rel=tolerance, abs=tolerance)
    for each in (gradients, sums.gradients(flat), grouped.reshape(flat.shape)):
        assert abs(each - mean).max() <= tolerance * size
    assert abs(scatter - apart.swapaxes(1, 2) @ apart / apart.shape[1]).max() <= tolerance * size**2


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs(seed):
    problem = random_problem(seed, rows=[1, 7, 40][seed % 3])
    assert_sums_agree(problem, np.random.default_rng(seed).normal(size=(2, 5, problem.dimension)))


@pytest.mark.parametrize(("rows", "points"), [(9001, 3), (11, 2100)])
def test_work_in_several_pieces(rows, points):
    problem = random_problem(4, rows=rows)
    assert_sums_agree(problem, np.random.default_rng(0).normal(size=(2, points, problem.dimension)))


def test_a_strong_prior_cancels_no_digit_of_the_scatter():
    y = np.random.default_rng(0).normal(size=50)
    problem = pf.Problem(["m"], "(y - m)**2/2 + 1e14*m**2", data={"y": y}, beta=1)
    _, scatter = cloud_sums(problem).gradients_and_scatter(np.full((1, 1, 1), 1e3))
    assert scatter.item() == pytest.approx(y.var(), rel=1e-11)

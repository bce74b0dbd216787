"""The sums through linear predictors, against each row's own gradient by the reverse sweep of the graph."""

import numba
import numpy as np
import pytest

import poisson_fem as pf
from poisson_fem.problem import cloud_sums as module
from poisson_fem.problem import evaluation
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


def test_a_slope_that_the_rows_share_cancels_no_digit_of_the_scatter():
    """At one of the two points they share most of it."""
    y = np.random.default_rng(0).normal(size=50)
    problem = pf.Problem(["m"], "(y - m)**2/2", data={"y": y}, beta=1)
    _, scatter = cloud_sums(problem).gradients_and_scatter(np.array([[[0.5], [1e6]]]))
    assert scatter.item() == pytest.approx(y.var(), rel=1e-9)


@pytest.mark.parametrize(("seed", "dimension"), [(1, 3), (2, 7), (3, 11), (5, 40)])
def test_compiled_links(seed, dimension, monkeypatch):
    monkeypatch.setattr(module, "_COMPILED_WORK", 0)
    monkeypatch.setattr(module, "_BLOCK", 1000)
    problem = random_problem(seed, rows=601, dimension=dimension)
    assert_sums_agree(problem, np.random.default_rng(seed).normal(size=(2, 21, dimension)))


@pytest.mark.parametrize(("rows", "points"), [(9001, 20), (50, 3000)])
def test_threads_change_no_bit(rows, points, monkeypatch):
    problem = random_problem(2, rows=rows, dimension=7)
    cloud = np.random.default_rng(0).normal(size=(2, points, 7))
    monkeypatch.setattr(module, "_THREAD_WORK", 0)
    found = []
    for threads in (1, 3):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        found.append(cloud_sums(problem).gradients_and_scatter(cloud))
    for one, three in zip(*found, strict=True):
        np.testing.assert_array_equal(one, three)


@pytest.mark.parametrize("seed", range(30))
def test_hessians_through_the_designs_are_those_of_the_plain_sweep(seed, monkeypatch):
    problem = random_problem(seed, rows=17_000 if seed == 0 else [1, 9][seed % 2], dimension=5 + seed % 7)
    points = np.random.default_rng(seed).normal(size=(3, problem.dimension))
    hessians, losses = problem.mean_hessian(points), problem.mean_loss(points)
    monkeypatch.setattr(evaluation, "_FEW_PARAMETERS", 100)
    assert abs(hessians - problem.mean_hessian(points)).max() < 1e-12 * abs(hessians).max()
    assert losses == pytest.approx(problem.mean_loss(points), rel=1e-12)


def test_uncentred_data_keep_their_accuracy():
    """The reference is the same regression on centred years. The Hessian has a condition of 1e17."""
    rng = np.random.default_rng(0)
    year, u, noise = 2e4 + rng.normal(size=300), rng.normal(size=300), rng.normal(size=300)
    data = {"year": year, "u": u, "y": year - 2e4 + noise}
    problem = pf.Problem(["a", "b", "c"], "(y - a - b*year - c*u)**2/2", data=data, beta=1)
    gradients, scatter = cloud_sums(problem).gradients_and_scatter(np.array([[[-2e4, 1.0, 0.0]]]))
    centring = np.array([[1, 0, 0], [-2e4, 1, 0], [0, 0, 1]])
    rows = -noise * np.array([np.ones(300), year - 2e4, u])
    np.testing.assert_allclose(centring @ gradients[0, 0], rows.mean(axis=1), atol=1e-10)
    np.testing.assert_allclose(centring @ scatter[0] @ centring.T, np.cov(rows, bias=True), atol=1e-6)


def test_an_undefined_point_is_nan_and_spoils_no_other():
    problem = pf.Problem(["a", "b", "c"], "a - log(a + b*u + c*u**2)", data={"u": [1, 2]}, beta=1)
    losses, gradients = cloud_sums(problem).losses_and_gradients(np.array([[-1.0, 0, 0], [1, 0, 0]]))
    assert np.isnan([losses[0], *gradients[0]]).all()
    assert [losses[1], *gradients[1]] == [1, 0, -1.5, -2.5]

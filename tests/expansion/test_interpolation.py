"""Interpolated sums, against the direct ones that a few points at a time get."""

import numba
import numpy as np
import pytest

from poisson_fem.expansion.coefficients import Coefficients
from poisson_fem.expansion.potential import LossPotential
from poisson_fem.expansion.row_sums.condensed import Condensed
from poisson_fem.expansion.row_sums.interpolation import Interpolated, Sums
from poisson_fem.landscape.potential import Frame
from poisson_fem.problem.problem import Problem


def logistic(dimension, rows):
    random = np.random.default_rng(0)
    data = dict(zip("uvw", random.uniform(-2, 2, (3, rows)), strict=True))
    line = " + ".join(["a*u", "b*v", "c*w"][:dimension])
    problem = Problem(list("abc"[:dimension]), log_likelihood=f"-softplus({line})", data=data, batch_size=8)
    return problem, Frame(np.zeros(dimension), np.eye(dimension), np.full(dimension, (3 / rows) ** 0.5))


def scattered(count, dimension, reach):
    return np.random.default_rng(count).uniform(-1, 1, (count, dimension)) * reach


class Counted:
    """A function that is said to be costly."""

    def __init__(self, function, dimension, sentinel=lambda points: points.T[:1]):
        self.points, self.function = 0, function
        sums = Sums(self.direct, 1e6, np.ones(1), [1])
        self.interpolated = Interpolated(sums, sentinel, np.ones(dimension), 1e-10, 0.1)

    def direct(self, points):
        self.points += len(points)
        return self.function(*points.T)[None]

    def check(self, points):
        with np.errstate(all="ignore"):
            expected = self.function(*points.T)
            np.testing.assert_allclose(self.interpolated(points)[0], expected, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize(("dimension", "order", "accuracy"), [(1, 6, 1e-11), (2, 2, 1e-9), (3, 2, 1e-6)])
def test_flux_and_generator_are_within_their_bound(dimension, order, accuracy):
    problem, frame = logistic(dimension, 1000)
    points = scattered(8000, dimension, 5 * frame.widths)
    coefficients, direct = (Coefficients(problem, order, frame, accuracy) for _ in range(2))
    for call in (lambda c, at: [c.flux(at).gradient, *c.flux(at).terms], Coefficients.generator):
        bulk = call(direct, scattered(50, dimension, frame.widths))
        for found, exact, size in zip(
            call(coefficients, points), call(direct, points[:100]), bulk, strict=True
        ):
            assert (
                0 < np.abs(found[..., :100] - exact).max() <= coefficients.relative_error * np.abs(size).max()
            )
    assert direct.relative_error == 0
    assert coefficients.relative_error <= 10 * accuracy


@pytest.mark.parametrize(
    ("loss", "is_condensed"),
    [
        ("softplus(a + b*u) - y*(a + b*u)", True),
        ("(y + u/2 - a - b*v)**2/2", True),  # two features with many values
        ("softplus(a + b*u) - y*(a + b*u) + sin(300*u + a)/1e9", False),
    ],
)
def test_a_condensed_table_keeps_the_bound(monkeypatch, loss, is_condensed):
    random, served = np.random.default_rng(0), []
    u, v = random.gamma(2, 0.3, (2, 3000))
    data = {"u": u, "v": v, "y": 1.0 * (random.random(3000) < 0.5)}
    problem = Problem(["a", "b"], log_likelihood=f"-({loss})", data=data, batch_size=8)
    frame, call = Frame(np.zeros(2), np.eye(2), np.full(2, 0.04)), Condensed.__call__
    monkeypatch.setattr(Condensed, "__call__", lambda *given: served.append(call(*given)) or served[-1])
    points = scattered(4000, 2, 6 * frame.widths)
    coefficients, direct = (Coefficients(problem, 2, frame, 1e-9) for _ in range(2))
    bulk = direct.flux(scattered(50, 2, frame.widths)).terms
    found, exact = coefficients.flux(points).terms, direct.flux(points[:100]).terms
    assert {values is not None for values in served} == {is_condensed}
    for term, truth, size in zip(found, exact, bulk, strict=True):
        assert 0 < np.abs(term[..., :100] - truth).max() <= coefficients.relative_error * np.abs(size).max()
    assert direct.relative_error == 0 and coefficients.relative_error <= 1e-8


@pytest.mark.parametrize("height", [0, 1e-3])
def test_a_spike_that_one_row_meets_at_one_point_is_not_condensed_away(height):
    table, points = np.linspace(0, 1, 2001)[None], np.array([[-1.0], [0.3], [2.0]])

    def loss(x, at):
        return np.exp(x * at) + height * np.exp(-1e10 * (x - at) ** 2)

    def weighted(grid, at):
        return np.tile((loss(grid[0], at) * grid[1]).mean(axis=1), (2, 1))

    exact = loss(table, points).mean(axis=1)[None]
    found = Condensed(table, weighted, lambda _: exact, 1e-10)(points, np.array([1e-11]))
    assert found is None if height else found == pytest.approx(exact, abs=1e-11)


def test_potential_over_a_growing_region():
    problem, frame = logistic(2, 3000)
    potential, direct = LossPotential(problem, frame, 1e-9), LossPotential(problem)
    for reach in (2, 2.2, 5, 12):
        points = scattered(4000, 2, reach * frame.widths)
        assert 0 < np.abs(potential(points)[:200] - direct(points[:200])).max() <= potential.relative_error
    for degree, (found, exact) in enumerate(
        zip(potential.derivatives(points), direct.derivatives(points[:200]), strict=True)
    ):
        assert (
            np.abs(found[:200] - exact).max() * frame.widths[0] ** degree <= potential.relative_error <= 1e-9
        )


def test_a_narrow_well_between_the_nodes_is_not_lost():
    z = np.random.default_rng(0).normal(size=20_000)
    problem = Problem(["x"], "(x - z)**2/2 - z**2*exp(-(x - 1.2345)**2*1e6)", data={"z": z}, beta=1)
    points = np.linspace(-5, 5, 5001)[:, None]
    potential = LossPotential(problem, Frame.identity(1))
    near = np.abs(points[:, 0] - 1.2345) < 0.02
    assert potential(points)[near] == pytest.approx(problem.mean_loss(points[near]), abs=1e-10)
    assert potential.relative_error > 0


@pytest.mark.parametrize(
    "function",
    [lambda x, y: x * y, lambda x, y: np.sin(x) * np.sin(y), lambda x, y: np.log(1 + (x - y) ** 2 / 9)],
)
def test_a_patch_is_cheap_and_is_kept(function):
    counted = Counted(function, 2)
    counted.check(scattered(20_000, 2, 3))
    spent = counted.points
    counted.check(scattered(30_000, 2, 3.1))
    assert counted.points == spent < 2000


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: np.sqrt(2 + x) + y,
        lambda x, y: np.exp(40 * x) + y**2,
        lambda x, y: np.exp(400 * x * y),
        lambda x, y: np.abs(x - y),
        lambda x, y: np.tanh(300 * x) + y,
        lambda x, y: np.sin(300 * x * y),
    ],
)
def test_rough_functions_are_right_and_cost_little_more_than_direct_sums(function):
    counted = Counted(function, 2)
    counted.check(np.vstack([scattered(6000, 2, 3), [[np.nan, 0], [np.inf, 1]]]))
    assert counted.points < 1.6 * 6000


def test_a_hopeless_region_is_tried_once():
    counted = Counted(lambda x, y: np.sin(300 * x * y), 2)
    counted.check(scattered(3000, 2, 3))
    spent = counted.points
    counted.check(scattered(3001, 2, 3))
    assert counted.points == spent + 3001


def test_points_on_a_line_or_all_alike():
    counted = Counted(lambda x, y: np.cos(x + y), 2)
    counted.check(np.ones((1000, 2)))
    counted.check(scattered(3000, 2, np.array([3, 0])))
    assert counted.points < 500


def test_threads_change_no_digit(monkeypatch):
    problem, frame = logistic(2, 1000)
    points = scattered(3001, 2, 5 * frame.widths)
    results = []
    for threads in (1, 3):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        results.append(Coefficients(problem, 2, frame, 1e-9).flux(points).terms[1])
    np.testing.assert_array_equal(*results)

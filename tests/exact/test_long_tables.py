"""Interpolated sums over rows are held to the direct sums that they replace."""

import pickle

import numpy as np
import pytest

from poisson_fem.analysis import landscape_of
from poisson_fem.exact import long_tables
from poisson_fem.exact.lattice import Lattice
from poisson_fem.exact.law import exact_law
from poisson_fem.exact.step import Step
from poisson_fem.problem.problem import Problem
from poisson_fem.validation.distances import total_variation


def regression(prior="-(a**2 + b**2)/8", outlier=0.0, **keys):
    random = np.random.default_rng(0)
    u = random.uniform(-1, 2, long_tables.LONG)
    data = {"u": u, "y": random.poisson(np.exp(0.3 * u)) + outlier * (np.arange(len(u)) == 7)}
    likelihood = "y*(a + b*u) - exp(a + b*u)"
    return Problem(["a", "b"], log_likelihood=likelihood, log_prior=prior, data=data, **keys)


def on_a_lattice(problem, eta=0.01):
    frame = landscape_of(problem).frame
    step, lattice = (
        Step(problem, eta, frame),
        Lattice.covering(-7 * frame.widths, 7 * frame.widths, frame.widths / 2),
    )
    return step, lattice, long_tables.interpolated_step(step, lattice, 1e-8)


@pytest.mark.parametrize("keys", [{"batch_size": 200}, {"batch_size": 30, "replace": False}, {}])
def test_the_law_is_that_of_the_direct_sums(keys, monkeypatch):
    problem, covered = regression(**keys), []
    symbol = long_tables.InterpolatedStep.symbol
    monkeypatch.setattr(
        long_tables.InterpolatedStep, "symbol", lambda *given: covered.append(1) or symbol(*given)
    )
    quick = exact_law(problem, 0.005, tol=1e-6)
    assert covered
    monkeypatch.setattr(long_tables, "LONG", np.inf)
    assert total_variation(quick, exact_law(problem, 0.005, tol=1e-6)) < 1e-9


def test_the_implicit_step_is_that_of_the_direct_sums():
    problem = regression(scheme="implicit-euler")
    problem = problem.with_table(problem.table[:400])
    law, frame = exact_law(problem, 0.3), landscape_of(problem).frame
    assert 0 < law._step.interpolation_error < 1e-10
    points, volumes, density = law.quadrature()
    # The implicit step's own equation, in plain NumPy; and ∇F has mean zero under any stationary law.
    gradients = problem.mean_gradient(points)
    states = frame.to_local(points + 0.3 * gradients)
    np.testing.assert_allclose(states, law._stationary.lattice.points, atol=1e-12, rtol=0)
    np.testing.assert_allclose((volumes * density) @ gradients, 0, atol=1e-10)
    np.testing.assert_allclose(
        pickle.loads(pickle.dumps(law))(points[::9]), law(points[::9]), rtol=1e-9, atol=1e-9
    )


def test_a_ripple_between_the_nodes_is_summed_directly():
    step, lattice, smooth = on_a_lattice(regression())
    assert smooth.covers.mean() > 0.8
    place = len(lattice.points) // 2 + 3
    a, b = step.frame.to_user(lattice.points[place][None])[0]
    ripple = f"1e-7*exp(-((a - ({a + 1e-4}))**2 + (b - ({b}))**2)/2e-8)"
    rippled = Step(regression(f"{ripple} - (a**2 + b**2)/8"), step.eta, step.frame)
    covers = long_tables.interpolated_step(rippled, lattice, 1e-8).covers
    assert np.flatnonzero(covers != smooth.covers).tolist() == [place]


def test_a_row_that_throws_the_chain_out_is_left_to_the_direct_sums():
    assert on_a_lattice(regression(batch_size=200))[2] is not None
    step, lattice, quick = on_a_lattice(regression(outlier=3000.0, batch_size=200), eta=0.2)
    assert step.symbol(lattice.points[[len(lattice.points) // 2]], lattice)[1] > 0
    assert quick is None

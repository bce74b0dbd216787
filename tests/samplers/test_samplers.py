"""What each part of a sampler declares, against its tableau or against every batch written out."""

import itertools
import math

import numpy as np
import pytest
from pytest import approx

from poisson_fem.problem.problem import Problem
from poisson_fem.samplers.dynamics import DYNAMICS
from poisson_fem.samplers.gradients import WithoutReplacement, WithReplacement

ROWS = np.array([-3.0, -1.0, -1.0, 0.5, 4.5])  # with mean 0
each_dynamics = pytest.mark.parametrize("dynamics", DYNAMICS.values(), ids=DYNAMICS)


@each_dynamics
def test_a_move_on_a_quadratic_is_the_amplification(dynamics):
    eta, curvature, x, noise = 0.3, 2.5, np.array([[1.7]]), np.array([[-0.4]])

    def solve(target, h):
        return (target - h * curvature * x) / (1 + h * curvature)

    change, gain = dynamics.amplification(np.array([-eta * curvature]))
    assert dynamics.move(eta, x, noise, lambda y: curvature * y, solve) == approx(change * x + gain * noise)


@each_dynamics
def test_the_stability_interval_is_where_steps_stop_contracting(dynamics):
    u = np.geomspace(1e-3, 1e6, 2000)
    contracts = abs(1 + dynamics.amplification(-u)[0]) < 1
    assert (contracts == (u < dynamics.stability_interval)).all()
    assert (contracts == (dynamics.relaxation_steps(1.0, u) >= 1)).all()


@each_dynamics
def test_the_order_is_that_of_a_gaussians_variance(dynamics):
    steps = np.array([2e-3, 1e-3])
    change, gain = dynamics.amplification(-steps)
    bias = 2 * steps * gain**2 / -(change * (2 + change)) - 1
    assert math.log2(bias[0] / bias[1]) == approx(dynamics.order, abs=0.01)


@pytest.mark.parametrize("size", [1, 2, 4])
@pytest.mark.parametrize("kind", [WithReplacement, WithoutReplacement])
def test_an_estimator_agrees_with_every_batch_written_out(kind, size):
    draws = (
        itertools.product(ROWS, repeat=size)
        if kind is WithReplacement
        else itertools.combinations(ROWS, size)
    )
    estimator, means = kind(len(ROWS), size), np.mean(list(draws), axis=1)
    assert estimator.variance_factor * ROWS.var() == approx(means.var())
    long = kind(10**9, size * 10**8)
    second, third = long.cumulant_weights(3)
    assert long.cumulant_ratio == approx(third / second, rel=1e-6, abs=0)
    assert estimator.cumulant_weights(3) * [ROWS.var(), np.mean(ROWS**3)] == approx(
        [means.var(), np.mean(means**3)]
    )
    assert estimator.least_sum(ROWS[None]) == approx([size * means.min()])

    k = np.array([0.0, 0.3, 0.6])
    waves = np.expm1(-1j * np.outer(k, means)).mean(axis=1)
    assert estimator.characteristic(ROWS[None, :, None] / size, [k])[0] == approx(waves)
    values, copies = np.unique(ROWS, return_counts=True)
    shares, chances = estimator.batches(copies, 1000)
    assert np.expm1(-1j * np.outer(k, shares @ values)) @ chances == approx(waves)


@pytest.mark.parametrize(
    ("z", "keys", "is_noisy", "cost", "text"),
    [
        ([1, 2, 3], {}, False, 3, "full gradient, euler steps"),
        ([1, 2, 3], {"scheme": "heun"}, False, 6, "full gradient, heun steps"),
        ([1, 2, 3], {"batch_size": 3}, True, 3, "batches of 3, with replacement, euler steps"),
        (
            [1, 2, 3],
            {"batch_size": 3, "replace": False},
            False,
            3,
            "batches of 3, without replacement, euler steps",
        ),
        ([1, 1, 1], {"batch_size": 2}, False, 2, "batches of 2, with replacement, euler steps"),
    ],
)
def test_a_problems_sampler_follows_its_settings(z, keys, is_noisy, cost, text):
    sampler = Problem(["x"], "(x - z)**2", data={"z": z}, beta=1).changed(**keys).sampler
    assert (sampler.estimator.is_noisy, sampler.gradients_per_step, str(sampler)) == (is_noisy, cost, text)
    assert (sampler.estimator.variance_factor > 0) == is_noisy
